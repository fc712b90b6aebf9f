import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose, assert_array_equal

from lgmix import InputError, Panel
from lgmix.data.formula import Design, columns_used, orthonormal_basis, quote

pytestmark = pytest.mark.filterwarnings("error")

STANDARD = [
    "1",
    "age + I(age**2) + np.log(age)",
    "poly(age, 3)",
    "bs(age, df=5)",
    "bs(age, knots=[70, 80], degree=1)",
    "center(age) + scale(days)",
    "age * sex",
    "age:sex",
    "sex * C(site) * age",
    "sex + sex:C(site)",
    "(age + days):sex + age",
    "bs(age, df=4) * C(site)",
    "np.maximum(age - 75, 0) + np.minimum(age, 65) + `blood pressure`",
]


@pytest.fixture
def panel(visits):
    return Panel.from_long(visits, "id", "age", "score")


def learn(formula, data):
    return Design.learn(formula, data, role="trajectory")


@pytest.mark.parametrize("formula", STANDARD)
def test_agrees_with_formulaic(formula, panel, visits):
    design, expected = learn(formula, panel), model_matrix(formula, visits)
    assert design.names == tuple(expected.columns)
    assert_allclose(design.matrix(panel), expected, atol=1e-12)


@pytest.mark.parametrize("formula", [*STANDARD, "cr(age, df=4)", "C(site, reference=3) + I(sex == 'm')"])
def test_full_rank_and_the_same_alone_as_in_a_batch(formula, panel, visits):
    design = cloudpickle.loads(cloudpickle.dumps(learn(formula, panel)))
    matrix = design.matrix(panel)
    assert matrix.flags.c_contiguous
    assert np.linalg.matrix_rank(matrix) == len(design.names)
    assert_allclose(design.matrix(visits.iloc[[7]]), matrix[[7]], rtol=1e-13, atol=1e-15)


def test_piecewise_terms_and_integer_powers(panel, visits):
    design = learn("hinge(age, 75) + (age > 80) + I((age > 70) & (sex != 'f')) + I(days**5)", panel)
    age = visits["age"]
    expected = [np.maximum(age - 75, 0), age > 80, (age > 70) & (visits["sex"] == "m"), visits["days"] ** 5.0]
    assert_allclose(design.matrix(panel)[:, 1:], np.column_stack(expected))


@pytest.mark.parametrize(
    "name", ["blood pressure", "class", "a.b", "2020", "a`b", "C", "_0", "âge (ans)", "x^2"]
)
def test_any_column_name(name):
    table = pd.DataFrame({name: [1.0, 2.0], "z": 3.0})
    assert_array_equal(learn(name, table).matrix(table), [[1, 1], [1, 2]])
    formula = f"z + I({quote(name)}**2)"
    assert columns_used(formula, table) == ["z", name]
    assert_array_equal(learn(formula, table).matrix(table)[:, 2], [1, 4])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("agee", "no column 'agee'.*Did you mean 'age'"),
        ("I(age^2)", r"trajectory formula.*not a power.*I\(x\*\*2\)"),
        ("age + age**2", "not a power"),
        ("sex + age - days", r"Write I\(age - days\)"),
        ("age / 10", r"inside I\(\)"),
        ("0 + age", "intercept"),
        ("age - 1", "intercept"),
        ("score ~ age", "after the ~"),
        ("age + blood pressure", "backticks"),
        ("", "cannot be read"),
        (None, "text is needed"),
        ("I(age - age.mean())", r"center\(x\)"),
        ("I(age - np.median(age))", r"center\(x\)"),
        ("log(site - 1)", "not finite on 80 rows, first for subject 1"),
        ("I(9**9**9 * age)", "not finite"),
        ("log(sex)", "categories such as 'f'"),
        ("C(age) + C(days)", "limit of 200"),
        ("C(id) * C(site) * sex", "limit of 200"),
        ("*".join(f"I(age + {n})" for n in range(40)), "limit of 200"),
        ("bs(age, df=1e9)", "from 1 to 200"),
        ("bs(age, knots=[5])", "knots must lie between"),
        ("poly(site, 3)", "distinct values"),
        ("C(site, reference=9)", "Choose among"),
        ("I(sex == 'x')", "no row has 'x'"),
        ("I(3)", "uses no column"),
        ("I(" + "-" * 900 + "age)", "nested too deeply|cannot be read"),
        ("np.log(age, age)", "arguments"),
        ("np.log(age, out=age)", "arguments"),
        ("I(age * panel)", "no column 'panel'"),
        ("factor(site)", r"Write C\(x\)"),
        ("ns(age, df=3)", r"Write cr\("),
        ("pmax(age - 75, 0)", r"Write maximum\("),
        ("print(age)", "not available"),
        ("__import__('math')", "not available"),
        ("I(age[0])", "not available"),
    ],
)
def test_messages(formula, message, panel):
    with pytest.raises(InputError, match=message):
        learn(formula, panel).matrix(panel)


def test_levels_match_across_types_and_unseen_ones_are_refused(panel):
    design = learn("C(site)", panel)
    assert_array_equal(design.matrix(pd.DataFrame({"site": [3.0, "2"]})), [[1, 0, 1], [1, 1, 0]])
    with pytest.raises(InputError, match=r"level '4', unseen.*'1', '2', '3'"):
        design.matrix(pd.DataFrame({"site": [4]}))
    with pytest.raises(InputError, match="'site' is missing on 1 row"):
        design.matrix(pd.DataFrame({"site": [1, np.nan]}))


def test_categorical_order_sets_the_reference_and_unused_levels_are_left_out():
    table = pd.DataFrame({"dose": pd.Categorical(["high", "low"], categories=["none", "low", "high"])})
    assert learn("dose", table).names == ("Intercept", "dose[T.high]")


def test_numbers_with_text_do_not_become_a_factor():
    table = pd.DataFrame({"bmi": ["21.5", "30", "n/a"], "code": ["01", "02", "02"]})
    with pytest.raises(InputError, match=r"'bmi' holds numbers, but also the text 'n/a'.*C\(bmi\)"):
        learn("bmi", table)
    with pytest.raises(InputError, match="numbers as text"):
        learn("code", table)
    assert learn("C(code)", table).names == ("Intercept", "C(code)[T.02]")


def test_plain_formulas_need_neither_formulaic_nor_the_frame():
    code = """if True:
        import sys, lgmix
        from lgmix.data.formula import Design
        panel = lgmix.Panel.from_arrays([[1, 2]], covariates={"x": [1]})
        Design.learn("x + time + I(time**2)", panel, role="").matrix(panel)
        assert "formulaic" not in sys.modules and "frame" not in vars(panel)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("time", "degree", "tolerance"),
    [
        (np.arange(5.0), 1, 1e-14),
        (np.arange(2015.0, 2020), 2, 1e-8),
        (np.arange(2015.0, 2020), 3, 1e-5),
        (np.tile(np.arange(1990.0, 2020), 2000), 3, 1e-7),
        (np.linspace(24_000, 36_000, 50_000), 3, 1e-11),
    ],
)
def test_basis_gives_the_orthogonal_polynomials(time, degree, tolerance):
    matrix = np.vander(time, degree + 1, increasing=True)
    basis = orthonormal_basis(matrix, "abcd", "trajectory")
    q, r = np.linalg.qr(np.vander((time - time.mean()) / time.std(), degree + 1, increasing=True))
    assert_allclose(matrix @ basis, q * np.sign(r.diagonal()) * len(time) ** 0.5, atol=tolerance)
    assert_array_equal(basis, np.triu(basis))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("age + days + I(age / 10 - 6.5)", r"I\(age / 10 - 6.5\) is determined by age and"),
        ("age + days + site + I(age - days)", "determined by age, days and"),
        ("I(days / 3 + 1e6) + days", "days is determined by"),
        ("C(site) + site", r"site is determined by C\(site\)\[T.2\], C"),
        ("age + I(age * 0 + 0.1)", "constant"),
        ("age + hinge(age, 200)", "constant"),
    ],
)
@pytest.mark.parametrize("copies", [1, 300])
def test_collinear_terms_are_named(formula, message, copies, panel):
    design = learn(formula, panel)
    with pytest.raises(InputError, match=message):
        orthonormal_basis(np.tile(design.matrix(panel), (copies, 1)), design.names, "trajectory")


def test_fewer_rows_than_columns_is_collinear():
    with pytest.raises(InputError, match="collinear"):
        orthonormal_basis(np.vander([1.0, 2.0], 3, increasing=True), "abc", "trajectory")
