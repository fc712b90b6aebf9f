"""Each error message of the models, and input that is valid but awkward."""

from contextlib import suppress

import numpy as np
import pytest

from lgmix import (
    CovariancePatternMixture,
    FitError,
    GaussianMixture,
    GrowthMixture,
    InputError,
    KMeans,
    Panel,
)
from tests.models.samples import grid, growth

REGULAR, IRREGULAR = growth(n=60, gaps=False).panel, growth(n=60, irregular=True).panel
VALUES = growth(n=60, gaps=False).values
LONG = Panel.from_arrays(np.random.default_rng(0).normal(size=(3, 1001)))
ON_OCCASIONS = [KMeans(), KMeans(baseline_only=True), GaussianMixture(), CovariancePatternMixture()]


def fit(model=None, panel=REGULAR, n_classes=2, **options):
    panel = Panel.from_arrays(panel) if isinstance(panel, np.ndarray) else panel
    return (model or GrowthMixture()).fit(panel, n_classes, **options)


MESSAGES = {
    "`n_classes` must be a whole number.*use `select`": lambda: fit(n_classes=[1, 2]),
    "`n_classes` must be a whole number from 1": lambda: fit(n_classes=0),
    "below the number of subjects, 3": lambda: fit(panel=VALUES[:3], n_classes=3),
    "`n_classes` is empty": lambda: GrowthMixture().select(REGULAR, []),
    "`seed` must be": lambda: fit(seed=-1),
    "`starts` must be": lambda: fit(starts=0),
    "`min_share` must be a share": lambda: fit(min_share=5),
    "`criterion` cannot be 'bic'": lambda: KMeans().select(REGULAR, criterion="bic"),
    "Give the data as a Panel": lambda: fit(panel=REGULAR.frame),
    "Give the new subjects as a Panel": lambda: fit().predict(REGULAR.frame),
    "No candidate has 4 classes. See": lambda: GrowthMixture().select(REGULAR, [1, 2]).fit(4),
    "`covariance` cannot be 'VVV'. Choose from shared": lambda: GrowthMixture(covariance="VVV"),
    "`residual` cannot be": lambda: GrowthMixture(residual="free"),
    "takes one outcome": lambda: fit(panel=grid().panel),
    "in both `trajectory` and `common`": lambda: fit(GrowthMixture(common="time")),
    "collinear": lambda: fit(GrowthMixture("time + I(2 * time)")),
    "(?i)varies|differ": lambda: fit(GrowthMixture(membership="dose")),
    "cannot also be a covariate": lambda: fit(GrowthMixture(common="y")),
    "`mean` fits 'y' exactly": lambda: fit(CovariancePatternMixture("y")),
    "more than 100 terms": lambda: fit(GrowthMixture("bs(time, df=101)"), IRREGULAR),
    "common occasions.*visit's number": lambda: fit(GrowthMixture(residual="occasion"), IRREGULAR),
    "latent basis needs three occasions": lambda: fit(GrowthMixture(latent_basis=True), VALUES[:, :2]),
    "time itself as a term": lambda: fit(GrowthMixture("1", latent_basis=True)),
    "too few to tell 2 random effects": lambda: fit(panel=VALUES[:, :2]),
    "too few to tell 1 random effect": lambda: fit(GrowthMixture("1", "1"), VALUES[:, :1]),
    "is constant": lambda: fit(panel=np.full((9, 4), 0.1)),
    "fit it exactly": lambda: fit(panel=np.zeros((9, 1)) + np.arange(4)),
    "Remove the terms that hold that outcome": lambda: fit(CovariancePatternMixture("x"), exactly_x()),
    "time 0.5 is not one": lambda: fit(GrowthMixture(latent_basis=True)).curves([0.5]),
    "no column 'dsoe'|'dsoe'.*dose": lambda: fit(GrowthMixture(common="dose")).curves(dsoe=1),
    "numbers as time, not dates": lambda: fit().curves(["2012-01-01"]),
    "`times` as a list of finite numbers": lambda: fit().mixture([0, np.nan]),
    "`times` as a list": lambda: fit().curves(["soon"]),
    "'x' is constant within subjects": lambda: fit(GrowthMixture(common="x")).curves([0, 1], x=[0, 1]),
    "2 values for 3 times": lambda: fit(GrowthMixture(common="dose")).curves([0, 1, 2], dose=[0, 1]),
    "Give its values as `times`": lambda: fit().curves(time=1),
    "the common formula 'C\\(time\\):x', ": lambda: fit(GrowthMixture(common="C(time):x")).curves([9]),
    "the trajectory formula 'C\\(time\\)', ": lambda: fit(GrowthMixture("C(time)", common="x")).curves([9]),
    "`covariance` cannot be 'full'": lambda: GaussianMixture("full"),
    "`temporal` cannot be": lambda: CovariancePatternMixture(temporal=["GAR", "AR"]),
    "`order` cannot be 1.5": lambda: CovariancePatternMixture(order=1.5),
    "the order is at most 4": lambda: fit(CovariancePatternMixture(order=5)),
    "Occasions x outcomes exceeds": lambda: fit(GaussianMixture(), LONG),
    "time-varying terms exceeds": lambda: fit(CovariancePatternMixture("a + b"), many_covariates()),
    "not among the fitted occasions": lambda: fit(CovariancePatternMixture()).predict(IRREGULAR),
    "does not vary between subjects at time 0": lambda: fit(GaussianMixture(), VALUES - VALUES[:, :1]),
    "nothing to cluster": lambda: fit(KMeans(baseline_only=True), VALUES * [0, 1, 1, 1, 1]),
    "exactly on a curve of their own": lambda: fit(panel=VALUES[:, :1] + VALUES[:, 1:2] * np.arange(5)),
}


def exactly_x():
    return Panel.from_arrays(2 * VALUES, covariates={"x": VALUES})


def many_covariates():
    values, a, b = np.random.default_rng(0).normal(size=(3, 3, 600))
    return Panel.from_arrays(values, covariates={"a": a, "b": b})


@pytest.mark.parametrize("message", MESSAGES)
def test_messages(message):
    with pytest.raises(InputError, match=message):
        MESSAGES[message]()


@pytest.mark.parametrize("model", ON_OCCASIONS, ids=lambda model: type(model).__name__)
def test_irregular_times_point_to_the_growth_mixture(model):
    with pytest.raises(InputError, match=r"times are irregular.*GrowthMixture"):
        fit(model, IRREGULAR)


@pytest.mark.parametrize(("share", "cause"), [(0.4, "cannot each have"), (0.333, "left a class under")])
def test_an_impossible_min_share_is_named(share, cause):
    with pytest.raises(FitError, match=f"{cause} min_share={share}.*Lower `min_share`"):
        fit(n_classes=3, min_share=share)


AWKWARD = {
    "three subjects": VALUES[:3],
    "six subjects": VALUES[:6],
    "eight with gaps": growth(n=8).values,
    "duplicates": VALUES[:4].repeat(10, axis=0),
    "zeros and ones": (VALUES > 4) * 1.0,
    "constant baseline": VALUES - VALUES[:, :1],
    "one wild value": np.where(VALUES.max() == VALUES, 1e4, VALUES),
    "more occasions than subjects": np.random.default_rng(0).normal(size=(7, 12)),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize(
    "model",
    [
        *ON_OCCASIONS,
        GrowthMixture(),
        GrowthMixture(random=None),
        GrowthMixture(covariance="free", residual="class_occasion"),
        GrowthMixture(covariance="proportional", latent_basis=True),
    ],
    ids=lambda model: type(model).__name__,
)
def test_awkward_input_gives_a_whole_result_or_a_message(model, name):
    panel = Panel.from_arrays(AWKWARD[name])
    for n_classes in (2, min(panel.n_subjects - 1, 5)):
        found = None
        with suppress(InputError, FitError):
            found = model.fit(panel, n_classes)
        if found:
            assert np.isfinite(found.objective)
            np.testing.assert_allclose(found.posterior.sum(axis=1), 1)
            np.testing.assert_allclose(found.predict(panel), found.posterior, atol=1e-4)
            assert np.isfinite(found.fitted()["fitted"]).all()
            assert f"{n_classes} classes" in str(found.summary())


def test_a_growth_mixture_takes_a_constant_baseline():
    data = growth(n=60, gaps=False)._replace(values=AWKWARD["constant baseline"])
    found = fit(panel=data.panel)
    assert found.loglik == pytest.approx(data.oracle(found).loglik())
