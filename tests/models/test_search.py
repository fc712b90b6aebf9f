"""What a fit may not depend on, and what it must tell the user."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigvalsh
from sklearn.mixture import GaussianMixture as SklearnMixture

from lgmix import CovariancePatternMixture, FitError, GaussianMixture, GrowthMixture, KMeans, Panel
from lgmix.models.flags import class_flags
from tests.models.samples import Visits, assert_maximum, grid, growth

MODELS = [
    GrowthMixture(),
    GrowthMixture(covariance="free", residual="class"),
    GaussianMixture("VEV"),
    CovariancePatternMixture("time"),
    KMeans(),
    KMeans(baseline_only=True),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
with_and_without_gaps = pytest.mark.parametrize("gaps", [False, True])


def refit(model, frame, n_classes, time="time", outcome="y"):
    return model.fit(Panel.from_long(frame, "id", time, outcome), n_classes)


@each_model
@with_and_without_gaps
def test_row_order_and_ids_do_not_matter(model, gaps):
    frame = growth(n=200, gaps=gaps).frame
    names = np.array([f"{number:04d}" for number in np.random.default_rng(0).permutation(200)])
    # A class too many gives several maxima, so only the same starts give the same fit.
    plain, other = refit(model, frame, 3), refit(model, frame.assign(id=names[frame["id"]])[::-1], 3)
    assert other.objective == pytest.approx(plain.objective, abs=1e-3)
    assert_allclose(other.posterior.loc[names], plain.posterior, atol=0.02)


@each_model
@with_and_without_gaps
@pytest.mark.parametrize(("unit", "origin"), [(1e12, 0), (1e-12, 0), (-3, 1e7)])
def test_the_outcomes_units_do_not_matter(model, gaps, unit, origin):
    frame = growth(n=200, gaps=gaps).frame
    plain, other = refit(model, frame, 2), refit(model, frame.assign(y=origin + unit * frame["y"]), 2)
    assert_allclose(other.posterior, plain.posterior, atol=1e-3)
    assert_allclose(other.loglik + len(frame) * np.log(abs(unit)), plain.loglik, atol=1e-3)
    assert_allclose((other.curves()["estimate"] - origin) / unit, plain.curves()["estimate"], atol=1e-3)
    assert_allclose(other.curves()["std_error"] / abs(unit), plain.curves()["std_error"], rtol=0.01)
    assert other.flags.keys() - {"unreplicated"} == plain.flags.keys() - {"unreplicated"}


@pytest.mark.parametrize("data", [growth(gaps=False), growth(irregular=True)], ids=["balanced", "irregular"])
@pytest.mark.parametrize(("unit", "origin"), [(1, 2015), (365.25, 25_000), (1e-6, 0), (3e7, 1.7e9)])
def test_the_units_of_time_do_not_matter_even_with_squares(data, unit, origin):
    curve, times = "time + I(time**2)", np.array([0.0, 1.5, 4.0])
    model = GrowthMixture(curve, curve)
    plain, other = (
        model.fit(data.panel, 2),
        refit(model, data.frame.eval(f"time = {origin} + {unit} * time"), 2),
    )
    assert other.loglik == pytest.approx(plain.loglik, abs=1e-3)
    columns = ["estimate", "std_error"]
    assert_allclose(other.curves(origin + unit * times)[columns], plain.curves(times)[columns], atol=2e-3)
    squares = [fit.params.query("term == 'I(time ** 2)'")[columns] for fit in (plain, other)]
    assert_allclose(squares[1] * unit**2, squares[0], atol=1e-3)


def test_dates_are_years_and_new_subjects_keep_the_origin():
    frame = growth(irregular=True).frame
    days = np.round(365.25 * frame["time"])
    dated = frame.assign(time=pd.Timestamp("2020-03-01") + pd.to_timedelta(days, "D"))
    fit, plain = (
        refit(GrowthMixture(), f, 2) for f in (dated, frame.assign(time=(days - days.min()) / 365.25))
    )
    pd.testing.assert_frame_equal(fit.params, plain.params, atol=1e-4)
    alone = Panel.from_long(dated[dated["id"] == 7], "id", "time", "y")
    assert_allclose(fit.predict(alone), fit.posterior.loc[[7]])


@pytest.mark.parametrize("latent_basis", [False, True])
def test_column_names_with_spaces(latent_basis):
    frame = growth().frame
    plain = refit(GrowthMixture(common="dose", membership="x", latent_basis=latent_basis), frame, 2)
    renamed = frame.rename(columns={"time": "study year", "y": "my score", "dose": "dose (mg)", "x": "x 1"})
    model = GrowthMixture(common="`dose (mg)`", membership="x 1", latent_basis=latent_basis)
    fit = refit(model, renamed, 2, "study year", "my score")
    assert_allclose(fit.params["estimate"], plain.params["estimate"], atol=1e-4)
    assert_allclose(fit.curves()["estimate"], plain.curves()["estimate"], atol=1e-4)
    pattern = refit(CovariancePatternMixture(), renamed, 2, "study year", "my score")
    assert pattern.loglik == pytest.approx(refit(CovariancePatternMixture(), frame, 2).loglik)


def test_a_factor_is_its_indicators():
    frame = growth(irregular=True).frame.assign(site=lambda f: np.array(list("abc"))[f["id"] % 3])
    frame = frame.assign(b=1.0 * (frame["site"] == "b"), c=1.0 * (frame["site"] == "c"))
    factor = refit(GrowthMixture(common="site + site:time", membership="site"), frame, 2)
    dummies = refit(GrowthMixture(common="b + c + b:time + c:time", membership="b + c"), frame, 2)
    columns = ["estimate", "std_error"]
    assert_allclose(factor.params[columns], dummies.params[columns], atol=1e-3)
    assert_allclose(factor.curves([1], site="c")[columns], dummies.curves([1], b=0, c=1)[columns], atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [GrowthMixture(), GrowthMixture(random=None), GaussianMixture(), CovariancePatternMixture(order=[1, 2])],
    ids=lambda model: type(model).__name__,
)
@with_and_without_gaps
def test_the_likelihood_never_falls_as_classes_are_added(model, gaps):
    table = model.select(growth(n=150, gaps=gaps).panel, range(1, 6)).table
    for _, rows in table.groupby([*model.options] or np.zeros(len(table))):
        assert not (rows["loglik"].dropna().diff() < -1e-3).any()


@each_model
def test_fit_and_select_agree(model):
    panel = growth(n=200).panel
    fit = model.fit(panel, 3)
    assert fit.objective == model.select(panel, range(2, 5)).fit(3).objective
    assert fit.labels.value_counts().sort_index().is_monotonic_decreasing
    assert fit.maxima["starts"].iloc[0] == fit.n_best


@pytest.mark.parametrize(
    "model",
    [
        GrowthMixture(covariance="free", residual="class"),
        GrowthMixture(covariance="proportional", residual="class_occasion"),
        GrowthMixture(random=None, residual="class"),
        GrowthMixture(random=None, residual="class_occasion"),
        GaussianMixture(),
        CovariancePatternMixture(),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("bound", [np.minimum, np.maximum], ids=["ceiling", "floor"])
@with_and_without_gaps
def test_a_class_of_tied_values_never_wins(model, bound, gaps):
    values = growth(n=200, gaps=gaps).values
    limit = np.nanquantile(values, 0.8 if bound is np.minimum else 0.2)
    values = bound(values, limit)
    values[:20] = limit
    best = model.select(Panel.from_arrays(values), range(1, 5)).best
    if isinstance(model, CovariancePatternMixture):
        variances = best.D.to_numpy()
    else:
        variances = np.linalg.eigvalsh(best.mixture().covariances)
    assert variances.min() > 1e-4


def with_a_narrow_class(tied):
    """A third of the subjects have little spread, around zero or mostly at it."""
    rng = np.random.default_rng(0)
    values = rng.normal(5, 1, (240, 4))
    values[:80] = rng.normal(0, 0.06, (80, 4)) * (rng.random((80, 4)) < (0.2 if tied else 1))
    return Panel.from_arrays(values)


@pytest.mark.parametrize(
    "model", [GaussianMixture("VVI"), CovariancePatternMixture()], ids=lambda model: type(model).__name__
)
@pytest.mark.parametrize("tied", [False, True])
def test_a_narrow_class_is_flagged_only_if_it_rests_on_ties(model, tied):
    fit = model.fit(with_a_narrow_class(tied), 2)
    assert fit.labels.value_counts().tolist() == [160, 80]
    assert ("tied" in fit.flags) == tied
    assert ("Class 2 rests on tied values: most of it has y = 0" in str(fit.summary())) == tied


def test_a_spike_on_ties_yields_to_the_best_other_candidate_which_gets_the_full_search():
    panel, model = with_a_narrow_class(tied=True), GaussianMixture(["EII", "VII"])
    choice = model.select(panel, [1, 2])
    assert (choice.best.model.covariance, choice.best.n_classes) == ("EII", 2)
    assert choice.best.search.n_starts >= GaussianMixture("EII").fit(panel, 2).search.n_starts
    assert "passed over as tied" in choice.notes[0]
    assert model.choose(panel, [1, 2]).loglik == pytest.approx(choice.best.loglik)


@pytest.mark.parametrize("model", [GaussianMixture("VVV"), CovariancePatternMixture("1"), KMeans()], ids=repr)
def test_dates_as_numbers_name_different_parameters(model):
    params = model.fit(Panel.from_arrays(growth(gaps=False).values, 20240101 + np.arange(5)), 2).params
    assert not params.duplicated(["component", "class", "term"]).any()


@pytest.mark.parametrize("seed", range(20, 30))
def test_many_clear_classes_are_all_found(seed):
    rng, ramp = np.random.default_rng(seed), np.linspace(0, 1, 8)[:, None]
    classes = rng.choice(6, 800, p=rng.dirichlet(np.full(6, 2.0)) * 0.85 + 0.025)
    values = 2 * (rng.normal(size=(6, 1, 4)) + rng.normal(size=(6, 1, 4)) * ramp)[classes]
    values += 0.5 * (rng.normal(size=(800, 1, 4)) + rng.normal(size=(800, 1, 4)) * ramp)
    values += rng.normal(0, 0.7, values.shape)
    fit = CovariancePatternMixture("time").fit(Panel.from_arrays(values), 6)
    assert len(set(pd.crosstab(classes, fit.assigned).idxmax(axis=1))) == 6


@pytest.mark.parametrize(
    ("count", "spread", "flagged"), [(9, 0.03, True), (9, 1.0, False), (40, 0.03, False)]
)
def test_a_flat_class_is_spurious_only_if_it_has_few_subjects(count, spread, flagged):
    values = np.random.default_rng(0).normal(size=(200, 5))
    values[:count] = 30 + values[:count] * [1, 1, 1, 1, spread]
    values = values @ np.linalg.qr(values[-5:])[0]
    choice = GaussianMixture(["EEE", "VVV"]).select(Panel.from_arrays(values), [2])
    fit = choice.fit(2, covariance="VVV")
    first, second = fit.mixture().covariances
    assert fit.estimates.narrowness(1, 0) == pytest.approx(eigvalsh(second, first)[0])
    assert ("spurious" in fit.flags) == flagged
    assert any("passed over as spurious" in note for note in choice.notes) == flagged


def test_collapse_is_a_row_of_the_table_and_an_error_of_the_fit():
    panel = growth(n=12, gaps=False).panel
    choice = GaussianMixture("VVV").select(panel, [1, 4])
    assert choice.best.n_classes == 1
    assert choice.table["flags"].iloc[1] == "collapsed"
    with pytest.raises(FitError, match=r"every start collapsed.*Fit fewer classes"):
        GaussianMixture("VVV").fit(panel, 4)


@pytest.mark.parametrize("model", [GrowthMixture(), GaussianMixture("EEE")], ids=["growth", "gaussian"])
@with_and_without_gaps
def test_an_outliers_class_is_flagged_and_min_share_avoids_it(model, gaps):
    values = growth(n=200, gaps=gaps).values.copy()
    values[0] = 10 + 12 * np.arange(5)
    panel = Panel.from_arrays(values)
    fit, floored = model.fit(panel, 2), model.fit(panel, 2, min_share=0.1)
    assert "tiny" in fit.flags
    assert fit.labels.value_counts()[2] == 1
    assert floored.posterior.mean().min() >= 0.1
    assert floored.loglik < fit.loglik
    assert floored.maxima["loglik"].iloc[0] == pytest.approx(fit.loglik, abs=0.01)


def test_flags_name_what_is_wrong_with_a_class():
    first = np.random.default_rng(0).uniform(0.01, 0.99, (1000, 1))
    rare = np.where(np.arange(1000) < 7, 0.9, 1e-9)[:, None]
    assert class_flags(np.c_[first, 1 - first]) == {}
    assert "Class 3" in class_flags(np.c_[first, 1 - first, first**2 * 1e-5])["empty"]
    assert "Class 3" in class_flags(np.c_[np.c_[first, 1 - first] * (1 - rare), rare])["tiny"]
    assert "2 and 3" in class_flags(np.c_[first, (1 - first) * [0.4, 0.6]])["duplicate"]
    assert GrowthMixture().fit(growth().panel, 2).flags == {}


def test_a_negative_residual_variance_is_held_at_zero_and_flagged():
    rng = np.random.default_rng(0)
    level, noise = rng.normal(size=(300, 1)), rng.normal(size=(300, 4))
    noise[:, 0] = -0.3 * level[:, 0]  # Its variance is under its covariances with the later visits.
    data = Visits(level + noise, np.arange(4.0), {})
    fit = GrowthMixture(random="1", residual="occasion").fit(data.panel, 1)
    assert fit.converged
    assert "a residual variance is 0" in fit.flags["boundary"]
    assert fit.loglik == pytest.approx(data.oracle(fit).loglik(), abs=1e-3)
    assert data.oracle(fit).admissible()
    assert fit.params.query("component == 'trajectory'")["std_error"].between(0.01, 0.2).all()


def test_a_covariate_that_separates_the_classes_gets_no_standard_error_and_a_note():
    data = growth()
    labels = GrowthMixture().fit(data.panel, 2).labels.to_numpy()[:, None]
    fit = GrowthMixture(membership="z").fit(data._replace(covariates={"z": labels}).panel, 2)
    assert fit.params.query("component == 'membership'")["std_error"].isna().all()
    assert fit.params.query("component == 'trajectory'")["std_error"].notna().all()
    assert "no standard error" in fit.summary().notes[-1]


@with_and_without_gaps
def test_a_large_growth_panel_ends_at_a_maximum_of_all_its_subjects(gaps):
    data = growth(n=20_500, gaps=gaps, times=(0, 1, 2))
    fit = GrowthMixture().fit(data.panel, 2)
    assert_maximum(fit, data.oracle(fit))
    assert_allclose(fit.params.query("component == 'trajectory'")["estimate"], [2, 0.5, 7, -1.5], atol=0.15)
    assert fit.n_best > 1


def test_a_large_gappy_panel_ends_at_a_maximum_of_all_its_subjects():
    data = grid(n=20_500, t=3, p=1, gaps="cells")
    choice = GaussianMixture(["EII", "VVI", "VVV"]).select(data.panel, [1, 2])
    assert (choice.best.n_classes, choice.best.model.covariance) == (2, "VVV")
    assert_maximum(choice.best, data.oracle(choice.best))


@each_model
def test_threads_do_not_change_the_result(model, monkeypatch):
    monkeypatch.setattr("lgmix.kernels.threads._WORTH_THREADS", 0)
    fits = []
    for threads in ("1", "2"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        fit = model.fit(growth(n=200).panel, 3)
        fits.append((fit.params, fit.posterior, fit.maxima))
    for one, two in zip(*fits, strict=True):
        pd.testing.assert_frame_equal(one, two, check_exact=True)


@pytest.mark.parametrize("gaps", [None, "both"])
def test_steps_in_parts_give_the_same_fit(gaps, monkeypatch):
    panel, model = grid(n=4200, t=3, p=2, gaps=gaps).panel, CovariancePatternMixture("dose", "EGAR", 1, "EEE")
    whole = model.fit(panel, 2)
    errors = whole.params["std_error"]
    monkeypatch.setattr("lgmix.kernels.threads._WORK_OF_TWO_PARTS", 1)
    monkeypatch.setattr("lgmix.kernels.threads._WORTH_THREADS", 0)
    fits = []
    for threads in ("1", "2"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        fits.append(model.fit(panel, 2))
    assert fits[0].loglik == fits[1].loglik == pytest.approx(whole.loglik, abs=1e-5)
    assert_allclose(fits[1].posterior, whole.posterior, atol=1e-4)
    assert_allclose(fits[1].params["std_error"], errors, rtol=1e-3)


def test_an_occasion_that_few_of_many_subjects_reach_is_fitted():
    data = grid(n=60_000, t=4, p=1)
    values = data.values.copy()
    values[15:, 3] = np.nan
    data = data._replace(values=values)
    fit = GaussianMixture("EEE").fit(data.panel, 2)
    assert fit.converged
    assert_maximum(fit, data.oracle(fit))


@pytest.mark.parametrize("model", [GaussianMixture("EEE"), GrowthMixture()], ids=["Gaussian", "growth"])
@pytest.mark.parametrize("distance", [30, 150])
def test_distant_classes_survive_the_move_from_the_sample_to_the_whole_panel(model, distance):
    rng, classes = np.random.default_rng(0), np.arange(30_000) % 3
    lines = rng.normal(size=(30_000, 2)) + distance * np.eye(3)[classes, :2]
    fit = model.fit(Panel.from_arrays(lines @ [[1] * 4, range(4)] + rng.normal(size=(30_000, 4))), 3)
    assert pd.crosstab(classes, fit.assigned).max().tolist() == [10_000] * 3


@pytest.mark.parametrize("seed", range(4))
def test_a_faint_class_beats_one_that_fits_the_samples_noise(seed, monkeypatch):
    monkeypatch.setattr("lgmix.models.search.SAMPLE_SIZE", 1000)
    rng, classes = np.random.default_rng(seed), np.arange(15_000) % 3
    means = np.outer([0, 2.6, 12], np.ones(8) / np.sqrt(8))
    values = means[classes] + rng.normal(size=(15_000, 8))
    from_truth = SklearnMixture(3, means_init=means, tol=1e-5, random_state=0).fit(values)
    fit = GaussianMixture("VVV").fit(Panel.from_arrays(values), 3)
    assert fit.loglik > from_truth.score(values) * len(values) - 1
