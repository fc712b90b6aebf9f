import numpy as np
import pytest
from scipy import stats
from statsmodels.api import Logit, add_constant

import lgmix
from lgmix.study.population import Population, true_classes

LINES = [[0, 1], [4, -1]]
PSI = np.array([[0.5, 0.1], [0.1, 0.2]])


def test_samples_have_the_stated_moments_in_each_class():
    t = np.array([0, 1, 3, 4.0])
    coefficients, noise = [[0, 1, 0.5], [4, -1, 0]], [[1, 2, 3, 4], [0.5] * 4]
    population = Population(coefficients, times=t, shares=[0.7, 0.3], random=[PSI, 3 * PSI], residual=noise)
    panel = population.sample(100_000, 1)
    values, classes, z = panel.wide()[:, :, 0], true_classes(panel), np.column_stack([t**0, t])
    assert classes.mean() == pytest.approx(0.3, abs=0.005)
    for k, (a, b, c) in enumerate(coefficients):
        mean, covariance = a + b * t + c * t**2, (1 + 2 * k) * z @ PSI @ z.T + np.diag(noise[k])
        np.testing.assert_allclose(population.mixture().means[k], mean)
        np.testing.assert_allclose(population.mixture().covariances[k], covariance)
        np.testing.assert_allclose(values[classes == k].mean(axis=0), mean, atol=0.07)
        np.testing.assert_allclose(np.cov(values[classes == k].T), covariance, rtol=0.05)


@pytest.mark.parametrize("skew", [-1.0, 2.0])
def test_skewed_errors_keep_their_mean_and_variance(skew):
    population = Population([[3]], residual=2, skew=skew)
    values = population.sample(50_000).values.ravel()
    assert (values.mean(), values.var(), stats.skew(values)) == pytest.approx((3, 2, skew), abs=0.05)
    with pytest.raises(lgmix.InputError, match="no Gaussian mixture"):
        population.mixture()


@pytest.mark.parametrize("slope", [0.0, 1.0])
@pytest.mark.filterwarnings("error")
def test_dropout_is_final_and_follows_its_logit(slope):
    values = Population(LINES, random=PSI, dropout=0.2, dropout_slope=slope).sample(40_000).wide()[:, :, 0]
    complete = Population(LINES, random=PSI).sample(40_000).wide()[:, :, 0]
    seen = ~np.isnan(values)
    assert seen[:, 0].all() and (seen[:, 1:] <= seen[:, :-1]).all()
    assert (values == complete)[seen].all()
    standard, at_risk = stats.zscore(complete)[:, :-1], seen[:, :-1]
    logit = Logit(~seen[:, 1:][at_risk], add_constant(standard[at_risk])).fit(disp=False)
    assert logit.params == pytest.approx([np.log(0.2 / 0.8), slope], abs=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {"coefficients": LINES, "shares": [0.3, 0.7], "random": [PSI, 2 * PSI], "residual": [1, 0.5]},
        {"coefficients": [[0, 1, 0.3], [6, 0, -0.2]], "random": [[0.5]], "residual": [[1, 2, 1, 2, 1]]},
        {"coefficients": LINES, "random": PSI, "time_scores": [0, 1, 1.6, 1.9, 3]},
        {"coefficients": LINES, "random": PSI, "dropout": 0.15, "dropout_slope": 1},
    ],
)
def test_its_own_model_estimates_every_true_parameter(options):
    population = Population(**options)
    rows = lgmix.recovery(population.model.fit(population.sample(6000, 3), 2), population)
    assert len(rows) == (~population.params["component"].isin(["mean", "covariance"])).sum()
    assert [row["estimate"] for row in rows] == pytest.approx(
        [row["truth"] for row in rows], rel=0.1, abs=0.1
    )


def test_free_curves_serve_both_kinds_of_mixture():
    curves = [[0, 2, 0, 2, 0], [5, 5, 4, 4, 5]]
    population = Population(curves=curves, shares=[0.4, 0.6], random=PSI)
    panel = population.sample(3000)
    np.testing.assert_allclose(population.model.fit(panel, 2).mixture().means[::-1], curves, atol=0.2)
    rows = lgmix.recovery(lgmix.GaussianMixture("EEE").fit(panel, 2), population)
    assert len(rows) == 2 + 2 * 5 + 2 * 15
    assert [row["estimate"] for row in rows] == pytest.approx(
        [row["truth"] for row in rows], rel=0.15, abs=0.2
    )


def test_a_fit_becomes_the_truth():
    panel = Population(LINES, random=PSI, dropout=0.1).sample(300)
    fit = lgmix.GrowthMixture().fit(panel, 2)
    population = Population.from_fit(fit)
    assert population.params["truth"].tolist() == fit.params["estimate"].tolist()
    np.testing.assert_array_equal(population.mixture().means, fit.mixture().means)
    large = population.sample(6000)
    assert large.n_rows / 6000 == pytest.approx(panel.n_rows / 300, rel=0.03)
    assert (
        max(abs(row["deviation"]) for row in lgmix.recovery(population.model.fit(large, 2), population)) < 0.1
    )
    with pytest.raises(lgmix.InputError, match="describes no population"):
        Population.from_fit(lgmix.KMeans().fit(panel, 2))
    with pytest.raises(lgmix.InputError, match="give a Mixture"):
        Population.from_fit(lgmix.CovariancePatternMixture(order=1).fit(panel, 1)).mixture()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coefficients": [0, 1]}, "a row per class"),
        ({"coefficients": [[0, 1], [2]]}, "as numbers"),
        ({"coefficients": [[0, np.nan]]}, "finite"),
        ({"coefficients": [[0] * 6]}, "too many"),
        ({"curves": np.zeros((2, 5))}, "either"),
        ({"times": [0, 2, 1]}, "increasing"),
        ({"times": np.arange(5).astype("datetime64[Y]")}, "dates or durations"),
        ({"time_scores": [1, 2, 3, 4, 5]}, "begin 0, 1"),
        ({"shares": [0.5, 0.6]}, "sum to 1"),
        ({"random": [[1, 2], [2, 1]]}, "positive definite"),
        ({"random": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"residual": [1, 2, 3, 4, 5]}, r"\(1, 5\) by time"),
        ({"residual": 0}, "positive"),
        ({"dropout": 1}, "below 1"),
        ({"dropout_slope": 1}, "above 0"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(lgmix.InputError, match=message):
        Population(**{"coefficients": LINES, **options})


def test_a_sample_past_the_limit_is_refused():
    with pytest.raises(lgmix.InputError, match="whole number"):
        Population(LINES).sample(10**9)
