"""The growth mixture against the naive likelihood of its own parameter table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from analyses.interval_coverage import coverage
from lgmix import GrowthMixture, InputError, Panel
from lgmix.kernels import threads
from lgmix.models.growth import general, hessian
from lgmix.models.search import Search, Settings
from tests import naive
from tests.models.samples import assert_maximum, growth

QUADRATIC = "time + I(time**2)"
UNEVEN = (2, 3.5, 4, 6, 7)
CASES = {
    **{
        f"{covariance}-{residual}": (
            GrowthMixture(covariance=covariance, residual=residual),
            growth(irregular="occasion" not in residual),
        )
        for covariance in ("shared", "proportional", "free")
        for residual in ("shared", "class", "occasion", "class_occasion")
    },
    "balanced": (GrowthMixture(), growth(gaps=False)),
    "covariates": (GrowthMixture(common="dose", membership="x"), growth(irregular=True)),
    "class-specific covariate": (GrowthMixture("time + dose", "1"), growth(irregular=True)),
    "random term without a mean": (GrowthMixture("1", "time"), growth(irregular=True)),
    "lcga": (GrowthMixture(QUADRATIC, None, residual="class"), growth(irregular=True)),
    "lcga by occasion": (GrowthMixture(random=None, residual="occasion"), growth()),
    "piecewise": (GrowthMixture("time + hinge(time, 2)"), growth(irregular=True)),
    "latent basis": (GrowthMixture(latent_basis=True), growth(times=UNEVEN)),
    "latent basis with all options": (
        GrowthMixture(common="dose", membership="x", covariance="free", residual="class", latent_basis=True),
        growth(),
    ),
    "latent basis, random intercept": (GrowthMixture(random="1", latent_basis=True), growth(times=UNEVEN)),
    "latent basis, lcga": (GrowthMixture(random=None, latent_basis=True), growth(times=UNEVEN)),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    model, data = CASES[request.param]
    fit = model.fit(data.panel, 2)
    terms = {"I(time ** 2)": data.times**2, "hinge(time, 2)": np.maximum(data.times - 2, 0)}
    return fit, data, data.oracle(fit, **terms)


def test_the_naive_density_is_scipys_marginal():
    data = growth(n=30)
    covariance = 0.5 + np.diag(np.arange(1.0, 6))
    expected = [
        stats.multivariate_normal(np.ones(seen.sum()), covariance[np.ix_(seen, seen)]).logpdf(row[seen])
        for row, seen in zip(data.values, ~np.isnan(data.values), strict=True)
    ]
    assert (np.isfinite(data.values).sum(axis=1) == 1).any()
    assert_allclose(naive.log_normal(data.values, 1.0, covariance), expected)


def test_the_naive_gradient_notices_a_twentieth_of_a_standard_error():
    data = growth()
    fit = GrowthMixture().fit(data.panel, 2)
    oracle = data.oracle(fit)
    oracle.estimates = (
        oracle.estimates + 0.05 * (fit.params["std_error"] * (fit.params.index == 3)).to_numpy()
    )
    assert oracle.steepest() > 0.04


def test_the_fit_is_a_maximum_of_the_naive_likelihood(case):
    fit, _, oracle = case
    assert_maximum(fit, oracle)
    assert oracle.admissible()
    assert_allclose(oracle.table(np.zeros(oracle.size)), fit.params["estimate"], atol=1e-8)
    assert fit.n_params == oracle.size
    assert fit.bic == pytest.approx(-2 * fit.loglik + oracle.size * np.log(300))


def test_standard_errors_match_a_numerical_hessian(case):
    fit, _, oracle = case
    table = fit.params
    assert_allclose(table["std_error"], oracle.standard_errors(oracle.table), rtol=5e-3)
    assert ((table["conf_low"] < table["estimate"]) & (table["estimate"] < table["conf_high"])).all()
    assert (table.query("component in ('weight', 'residual')")["conf_low"] > 0).all()


def test_random_effects_and_fitted_values(case):
    fit, data, oracle = case
    effects, fitted = oracle.predictions()
    assert_allclose(fit.random_effects(), effects, atol=1e-7)
    assert_allclose(fit.fitted()["fitted"], fitted, atol=1e-7)
    assert_allclose(fit.fitted()["residual"], data.frame["y"] - fitted, atol=1e-7)


@pytest.mark.parametrize("narrow", [0, 1])
def test_a_proportional_class_without_random_effects_leaves_the_other_whole(narrow):
    rng, times = np.random.default_rng(1), np.arange(5)
    wide = (rng.random((200, 1)) < 0.3) != narrow
    noise = rng.normal(0, 0.6, (200, 5))
    own = 4 + rng.normal(size=(200, 1)) + rng.normal(0.5, 0.3, (200, 1)) * times
    panel = Panel.from_arrays(wide * own + noise - 0.5 * ~wide * noise.mean(axis=1, keepdims=True))
    fit = GrowthMixture(covariance="proportional").fit(panel, 2)
    found = fit.estimates.parameters
    # Now and then a climb takes that scale all the way to 0.
    found = replace(found, factors=found.factors * (np.arange(2) != narrow)[:, None, None])
    zero = replace(fit, estimates=replace(fit.estimates, parameters=found))
    assert_allclose(zero.predict(panel), fit.posterior, atol=1e-4)
    assert_allclose(zero.random_effects(), fit.random_effects(), atol=1e-4)
    rows = fit.params["class"].ne(narrow + 1).fillna(True)
    columns = ["estimate", "std_error"]
    assert_allclose(zero.params[rows][columns], fit.params[rows][columns], rtol=1e-3, equal_nan=False)


def test_averaged_random_effects_have_mean_zero_at_the_maximum():
    # That is the score equation of the class means. Three classes for two overlap, so modal effects miss it.
    fit = GrowthMixture().fit(growth(gaps=False).panel, 3)
    assert_allclose(fit.random_effects(averaged=True).mean(), 0, atol=1e-5)
    assert fit.random_effects().mean().abs().max() > 1e-4


def test_a_subject_is_predicted_alone_as_in_a_batch(case):
    fit, data, _ = case
    assert_allclose(fit.predict(data.panel), fit.posterior, atol=1e-9)
    visits = data.frame.groupby("id").size()
    for subject in (visits.idxmin(), visits.idxmax()):
        alone = Panel.from_long(data.frame[data.frame["id"] == subject], "id", "time", "y")
        assert_allclose(fit.predict(alone), fit.posterior.loc[[subject]], atol=1e-9)


def test_simulated_data_have_the_fitted_moments(case):
    fit, data, oracle = case
    weights, means, covariances = map(np.array, oracle.moments(np.zeros(oracle.size)))
    seen, subjects = ~np.isnan(data.values), np.arange(len(data.values))
    covariances = np.where(seen[:, :, None] & seen[:, None, :], covariances, np.eye(5))
    whitening, standard, surprises = np.linalg.inv(np.linalg.cholesky(covariances)), [], []
    for seed in range(20):
        new, values = fit.simulate(seed), np.zeros(seen.shape)
        values[seen], k = new.values[:, 0], new.column("true_class")[new.offsets[:-1]] - 1
        residuals = (values - means[k, subjects]) * seen
        standard.append(np.einsum("iab,ib->ia", whitening[k, subjects], residuals))
        surprises.append(np.c_[np.ones(len(k)), data.covariates["x"]] * (k - weights[:, 1])[:, None])
    standard, pairs = np.concatenate(standard), 20 * (seen.T.astype(float) @ seen)
    assert abs(standard.sum(axis=0) / np.sqrt(np.diag(pairs))).max() < 4.5
    assert abs((standard.T @ standard / pairs - np.eye(5)) * np.sqrt(pairs / (1 + np.eye(5)))).max() < 4.5
    assert abs(stats.ttest_1samp(np.concatenate(surprises), 0).statistic).max() < 4.5


@pytest.mark.parametrize(
    "options", [{}, {"latent_basis": True}, {"covariance": "free", "residual": "occasion"}]
)
def test_curves_bands_and_mixture(options):
    data = growth(n=200, times=UNEVEN)
    fit = GrowthMixture(**options).fit(data.panel, 2)
    oracle, curves, mixture = data.oracle(fit), fit.curves(), fit.mixture()
    weights, means, covariances = map(np.array, oracle.moments(np.zeros(oracle.size)))
    errors = oracle.standard_errors(lambda move: np.array(oracle.moments(move)[1])[:, 0])
    assert_allclose(curves["estimate"], means[:, 0].ravel())
    assert_allclose(curves["conf_high"] - curves["estimate"], 1.96 * errors, rtol=5e-3)
    assert_allclose(mixture.weights, weights[0], atol=1e-4)
    assert_allclose(mixture.means, means[:, 0])
    assert_allclose(mixture.covariances, covariances[:, 0])


def test_curves_take_covariates_and_default_to_their_median():
    data = growth(irregular=True)
    fit = GrowthMixture(common="x").fit(data.panel, 2)
    lines = fit.params.query("component == 'trajectory'")["estimate"].to_numpy().reshape(2, 2)
    effect = fit.params.query("component == 'common'")["estimate"].item()
    at_zero = (lines @ [[1, 1], [0.5, 3]]).ravel()
    assert_allclose(fit.curves([0.5, 3], x=2.0)["estimate"], at_zero + 2 * effect)
    assert_allclose(
        fit.curves([0.5, 3])["estimate"], at_zero + np.sort(data.covariates["x"][:, 0])[149] * effect
    )


def test_curves_pair_a_varying_covariate_with_the_times():
    fit = GrowthMixture(common="dose").fit(growth().panel, 1)
    singly = [fit.curves(time, dose=dose)["estimate"].item() for time, dose in ((0, 5), (1, -2))]
    for doses in ([5, -2], pd.Series([5.0, -2.0], index=[1, 0])):
        assert_allclose(fit.curves([0, 1], dose=doses)["estimate"], singly)


def test_dates_and_durations_become_times_as_in_a_table():
    data, dates = growth(gaps=False), pd.date_range("2010-01-01", periods=5, freq="YS")
    days = dates - dates[0]
    fit = GrowthMixture(latent_basis=True).fit(Panel.from_arrays(data.values, dates), 2)
    assert fit.panel.time_origin == dates[0]
    assert_allclose(fit.panel.occasions, days.days / 365.25)
    for given in (dates, list(dates.date), list(dates.astype(str)), dates.tz_localize("UTC")):
        pd.testing.assert_frame_equal(fit.curves(given), fit.curves())
    assert_allclose(fit.mixture(dates[2]).means, fit.mixture().means[:, 2:3])
    with pytest.raises(InputError, match=r"since 2010-01-01\. Durations"):
        fit.curves(list(days))
    fit = GrowthMixture().fit(Panel.from_arrays(data.values, days), 2)
    pd.testing.assert_frame_equal(fit.curves(days), fit.curves(days.days))
    pd.testing.assert_frame_equal(fit.curves(days), fit.curves())


def test_a_spline_is_the_truncated_power_basis():
    data = growth(irregular=True)
    spline = GrowthMixture("bs(time, knots=[2], degree=2)").fit(data.panel, 2)
    powers = GrowthMixture(QUADRATIC + " + I(hinge(time, 2)**2)").fit(data.panel, 2)
    terms = {"I(time ** 2)": data.times**2, "I(hinge(time, 2) ** 2)": np.maximum(data.times - 2, 0) ** 2}
    assert_maximum(powers, data.oracle(powers, **terms))
    assert (spline.loglik, spline.n_params) == pytest.approx((powers.loglik, powers.n_params), abs=1e-4)
    pd.testing.assert_frame_equal(spline.curves(), powers.curves(), atol=1e-3)


def test_one_class_is_statsmodels_mixed_model():
    import statsmodels.formula.api as smf

    data = growth(n=150, irregular=True)
    theirs = smf.mixedlm("y ~ time + dose", data.frame, groups="id", re_formula="time").fit(reml=False)
    fit = GrowthMixture(common="dose").fit(data.panel, 1)
    psi = theirs.cov_re.to_numpy()[np.tril_indices(2)]
    assert fit.loglik == pytest.approx(theirs.llf, abs=1e-3)
    assert_allclose(fit.params["estimate"][1:], [*theirs.fe_params, *psi, theirs.scale], rtol=5e-3, atol=1e-4)
    assert_allclose(fit.params["std_error"][1:4], theirs.bse_fe, rtol=5e-3)
    assert_allclose(fit.random_effects(), pd.DataFrame(theirs.random_effects).T, atol=0.01)


@pytest.mark.parametrize(("slope_sd", "seed", "singular"), [(0.5, 0, False), (0.0, 2, True), (0.0, 3, True)])
def test_the_balanced_and_general_routes_agree(slope_sd, seed, singular):
    data = growth(gaps=False, slope_sd=slope_sd, seed=seed)
    fast = GrowthMixture().fit(data.panel, 2)
    # The same random effects under another name do not qualify for the fast route.
    general = GrowthMixture(random="I(1 * time)").fit(data.panel, 2)
    assert fast.loglik == pytest.approx(general.loglik, abs=1e-4)
    assert fast.loglik == pytest.approx(data.oracle(fast).loglik(), abs=1e-6)
    assert data.oracle(fast).admissible()
    assert ("boundary" in fast.flags) == ("boundary" in general.flags) == singular
    assert_allclose(fast.params["estimate"], general.params["estimate"], atol=1e-3)
    assert_allclose(fast.params["std_error"], general.params["std_error"], rtol=0.02, atol=1e-4)


@pytest.mark.parametrize("name", ["free-class_occasion", "covariates", "latent basis with all options"])
def test_a_fit_in_parts_is_the_whole_fit_on_any_number_of_threads(name, monkeypatch):
    model, panel = CASES[name][0], growth(n=1100).panel
    whole = model.fit(panel, 2)
    expected = whole.params, whole.random_effects()
    monkeypatch.setattr("lgmix.kernels.threads._WORK_OF_TWO_PARTS", 1)
    monkeypatch.setattr(general, "ROWS_AT_ONCE", 500)
    monkeypatch.setattr(hessian, "_SUBJECTS_AT_ONCE", 100)
    monkeypatch.setattr(threads, "_WORTH_THREADS", 0)
    results = []
    for count in ("1", "3"):
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        fit = model.fit(panel, 2)
        assert fit.loglik == pytest.approx(whole.loglik, abs=1e-5)
        results.append((fit.params, fit.random_effects()))
    for one, three, undivided in zip(*results, expected, strict=True):
        pd.testing.assert_frame_equal(one, three, check_exact=True)
        pd.testing.assert_frame_equal(one, undivided, atol=1e-3)


@pytest.mark.parametrize("random", ["1", "time"])
def test_fits_converge_as_an_occasions_variance_goes_to_zero(random):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        level, noise = rng.normal(size=(300, 1)), rng.normal(size=(300, 5))
        noise[:, 0] = -0.3 * level[:, 0]
        fit = GrowthMixture(random=random, residual="occasion").fit(Panel.from_arrays(level + noise), 1)
        assert fit.converged


def test_a_variance_that_is_zero_in_the_sample_leaves_the_boundary_on_the_whole_panel(monkeypatch):
    model, on_boundary = GrowthMixture(residual="occasion"), 0
    rng = np.random.default_rng(0)
    values = rng.normal(size=(5000, 1)) + rng.normal(size=(5000, 1)) * 0.3 * np.arange(-2, 3)
    panel = Panel.from_arrays(values + rng.normal(size=(5000, 5)) * [0.3, 1, 1, 1, 1])
    whole = model.fit(panel, 1)
    monkeypatch.setattr("lgmix.models.search.SAMPLE_SIZE", 100)
    for seed in range(10):
        search = Search(model._variants(panel)[0].problem, Settings(seed))
        search.solve([1])
        on_boundary += search.arena.solutions[1].point.min() < -8
        assert model.fit(panel, 1, seed).loglik == pytest.approx(whole.loglik, abs=1e-4)
    assert on_boundary
    assert not whole.flags


def test_a_class_on_a_floor_is_flagged_and_one_that_is_only_narrow_is_not():
    rng, model = np.random.default_rng(0), GrowthMixture(random=None, residual="class")
    values = 1 + 2 * rng.normal(size=(400, 1)) + rng.normal(size=(400, 1)) * 0.3 * np.arange(5)
    values = np.maximum(values + rng.normal(size=(400, 5)), 0)
    assert "Class 2 rests on tied values" in model.fit(Panel.from_arrays(values), 2).flags["tied"]
    assert not model.fit(Panel.from_arrays(values + rng.normal(0, 0.1, values.shape)), 2).flags


def test_occasions_that_agree_in_six_digits_have_their_own_names():
    frame = growth().frame.eval("time = time + 20240101")
    fit = GrowthMixture(residual="occasion").fit(Panel.from_long(frame, "id", "time", "y"), 1)
    assert list(fit.params["term"][-5:]) == [f"variance[2024010{day}]" for day in range(1, 6)]


@pytest.mark.parametrize("residual", ["occasion", "class_occasion"])
def test_an_odd_number_of_classes_with_variances_and_scores_by_occasion(residual):
    data = growth(n=600)
    data = data._replace(values=data.values + 15 * (np.arange(600) < 200)[:, None] * (data.values[:, :1] < 4))
    fit = GrowthMixture(covariance="free", residual=residual, latent_basis=True).fit(data.panel, 3)
    assert_maximum(fit, data.oracle(fit))


@pytest.mark.parametrize("name", ["covariates", "latent basis with all options"])
def test_scouts_that_hold_the_common_terms_report_the_full_likelihood(name, monkeypatch):
    model, data = CASES[name]
    plain = model.fit(data.panel, 2)
    monkeypatch.setattr(general, "_MANY_COMMON", 1)
    assert model.fit(data.panel, 2).loglik == pytest.approx(plain.loglik, abs=1e-5)
    problem = model._variants(data.panel)[0].problem
    search = Search(problem, Settings())
    search.solve([1])
    parent = search.solutions[1]
    shares = np.random.default_rng(0).random(parent.posterior.shape)
    runs = problem.start(np.concatenate([shares, 1 - shares])[None] * parent.posterior, parent, 10, 0.0)
    assert runs.objectives[0] == pytest.approx(problem.evaluate(runs.points[0], 2)[0], abs=1e-7)


def test_remembered_designs_are_not_shared_between_different_visits():
    model = GrowthMixture("poly(time, 2)")
    for data in (growth(gaps=False), growth(gaps=False, n=200), growth(gaps=False, times=UNEVEN)):
        fit = model.fit(data.panel, 1)
        assert_allclose(fit.curves()["estimate"], fit.curves(data.panel.occasions)["estimate"])
        assert fit.loglik == pytest.approx(GrowthMixture(QUADRATIC).fit(data.panel, 1).loglik, abs=1e-4)


def test_intervals_cover_in_a_short_run_of_the_coverage_study():
    table = coverage(replications=80)
    assert table["failed"].sum() == 0
    assert table["coverage"].mean() == pytest.approx(0.95, abs=0.04)
