"""Gaussian and covariance pattern mixtures against a naive parameterisation of each structure."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from lgmix import CovariancePatternMixture, GaussianMixture, Panel
from tests import naive
from tests.models.samples import PATTERNS, STRUCTURES, assert_maximum, grid, stacked

MEAN = "time + x + dose"


def test_the_density_is_scipys_matrix_normal():
    data = grid(t=4)
    fit = CovariancePatternMixture(MEAN, order=2).fit(data.panel, 2)
    terms, joint = data.oracle(fit).terms, []
    for k, share in enumerate(fit.params.query("component == 'weight'")["estimate"], 1):
        density = stats.matrix_normal(rowcov=fit.Phi.loc[k], colcov=fit.Omega.loc[k])
        joint.append(np.log(share) + density.logpdf(data.values - terms @ fit.Theta.loc[k].to_numpy()))
        assert_allclose(fit.U.loc[k] @ fit.Phi.loc[k] @ fit.U.loc[k].T, np.diag(fit.D.loc[k]), atol=1e-10)
        assert np.linalg.det(fit.Omega.loc[k]) == pytest.approx(1)
    assert fit.loglik == pytest.approx(special.logsumexp(joint, axis=0).sum(), abs=1e-6)


@pytest.mark.parametrize("gaps", [None, "cells"])
@pytest.mark.parametrize("covariance", STRUCTURES)
def test_each_gaussian_structure_holds_at_a_maximum(covariance, gaps):
    data = grid(t=2, p=2, gaps=gaps)
    fit = GaussianMixture(covariance).fit(data.panel, 2)
    oracle = data.oracle(fit)
    assert_allclose(oracle.moments(np.zeros(oracle.size))[2], fit.mixture().covariances, atol=1e-7)
    assert_maximum(fit, oracle)
    assert_allclose(fit.predict(data.panel), fit.posterior, atol=1e-8)


@pytest.mark.parametrize("temporal", PATTERNS)
@pytest.mark.parametrize("covariance", STRUCTURES)
def test_each_pattern_holds_at_a_maximum(covariance, temporal):
    turn = STRUCTURES.index(covariance) + PATTERNS.index(temporal)
    data = grid(n=80, gaps=[None, "both"][turn // 2 % 2])
    fit = CovariancePatternMixture("dose", temporal, turn % 3, covariance).fit(data.panel, 2)
    oracle = data.oracle(fit)
    phi, omega = oracle.matrices(np.zeros(oracle.size))[2:]
    assert_allclose(phi, stacked(fit.Phi), atol=1e-7)
    assert_allclose(omega, stacked(fit.Omega), atol=1e-7)
    assert_maximum(fit, oracle)


@pytest.mark.parametrize(
    ("model", "n", "gaps"),
    [
        (CovariancePatternMixture(MEAN), 530, "both"),
        (CovariancePatternMixture(MEAN, "EGAR", 2, "EEE"), 530, None),
        (CovariancePatternMixture(MEAN, "EGARI", 1, "EEI"), 530, "cells"),
        (CovariancePatternMixture(None, "GAR", 1, "VVI"), 530, "occasions"),
        (GaussianMixture("VVI"), 1100, "both"),
        (GaussianMixture("EII"), 1100, None),
    ],
    ids=str,
)
def test_gaps_and_covariates_in_larger_panels(model, n, gaps):
    data = grid(n, t=4, p=2, gaps=gaps)
    fit = model.fit(data.panel, 2)
    assert_maximum(fit, data.oracle(fit))
    assert_allclose(fit.predict(data.panel), fit.posterior, atol=1e-8)
    for subject in (0, np.isnan(data.values).sum(axis=(1, 2)).argmax()):
        assert_allclose(fit.predict(data.panel.take([subject])), fit.posterior.iloc[[subject]], atol=1e-8)


@pytest.mark.parametrize("gaps", [None, "cells"])
@pytest.mark.parametrize(("temporal", "covariance"), [("GAR", "VVV"), ("EGAR", "EEE"), ("EGAR", "VEE")])
def test_one_outcome_at_full_order_is_a_gaussian_mixture(temporal, covariance, gaps):
    panel = grid(n=300, t=4, p=1, gaps=gaps).panel
    pattern = CovariancePatternMixture(None, temporal, 3, covariance).fit(panel, 2)
    gaussian = GaussianMixture(covariance).fit(panel, 2)
    assert (pattern.loglik, pattern.n_params) == pytest.approx((gaussian.loglik, gaussian.n_params), abs=1e-4)
    columns = ["estimate", "std_error"]
    assert_allclose(pattern.curves()[columns], gaussian.curves()[columns], atol=2e-3)


@pytest.mark.parametrize(
    ("theirs", "ours"), {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}.items()
)
def test_scikit_learn_finds_the_same_gaussian_mixture(theirs, ours):
    from sklearn.mixture import GaussianMixture as Peer

    data = grid(t=2, p=2)
    points = data.values.reshape(150, -1)
    peer = Peer(2, covariance_type=theirs, tol=1e-10, max_iter=2000, reg_covar=0, random_state=0).fit(points)
    assert GaussianMixture(ours).fit(data.panel, 2).bic == pytest.approx(peer.bic(points), abs=1e-3)


def generic(temporal, order, covariance, k, t, p):
    """The family at a random point, which is the same distribution for families that are the same."""
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(k, p, p))
    matrices = (np.ones(k), np.zeros((k, 1, p)), rng.normal(size=(k, t, t)), rng.uniform(1, 2, (k, t)))
    blank = (np.zeros((1, t, p)), np.ones((1, t, 1)))
    return naive.MatrixNormal(*blank, covariance, temporal, order, *matrices, roots @ roots.mT + np.eye(p))


@pytest.mark.parametrize(("k", "t", "p"), [(1, 3, 3), (2, 3, 3), (3, 2, 2), (2, 3, 1), (2, 1, 3)])
def test_parameter_counts_are_ranks_and_no_family_is_fitted_twice(k, t, p):
    panel = grid(n=200, t=t, p=p).panel
    table = CovariancePatternMixture("1", PATTERNS, range(t), STRUCTURES).select(panel, [k]).table
    listed = table.set_index(["temporal", "order", "covariance"])["n_params"]
    for options, count in listed.items():
        assert np.linalg.matrix_rank(generic(*options, k, t, p).tangents(), tol=1e-6) == count, options
    # Fitted alone, each combination has the likelihood and count of exactly one listed candidate.
    everything = list(itertools.product(PATTERNS, range(t), STRUCTURES))
    fits = {options: CovariancePatternMixture("1", *options).fit(panel, min(k, 2)) for options in everything}
    for options, fit in fits.items():
        twins = [
            other
            for other in listed.index
            if fits[other].n_params == fit.n_params and abs(fits[other].loglik - fit.loglik) < 2e-5
        ]
        assert len(twins) == 1, (options, twins)


@pytest.mark.parametrize("k", [1, 3])
def test_gaussian_parameter_counts_are_ranks(k):
    for row in GaussianMixture().select(grid(t=4, p=1).panel, [k]).table.itertuples():
        tangents = generic("EGARI", 0, row.covariance, k, 1, 4).tangents()
        assert np.linalg.matrix_rank(tangents, tol=1e-6) == row.n_params


@pytest.mark.parametrize(
    ("model", "gaps"),
    [
        (CovariancePatternMixture("x + dose"), None),
        (CovariancePatternMixture("time + dose", "GARI", 2, "EEV"), "both"),
        (CovariancePatternMixture("dose", "EGAR", 1, "EEE"), None),
        (CovariancePatternMixture(None, "EGARI", 1, "VVI"), "occasions"),
        (GaussianMixture("VEE"), "cells"),
        (GaussianMixture("EEI"), None),
    ],
    ids=str,
)
def test_standard_errors_match_a_numerical_hessian(model, gaps):
    data = grid(n=100, p=2 if hasattr(model, "mean") else 1, gaps=gaps)
    fit = model.fit(data.panel, 2)
    assert_standard_errors(fit, data)


def assert_standard_errors(fit, data):
    oracle, rows = data.oracle(fit), fit.params.query("component in ('weight', 'Theta', 'mean')")

    def quantities(move):
        return np.concatenate([part.ravel() for part in oracle.matrices(move)[:2]])

    assert_allclose(rows["estimate"], quantities(np.zeros(oracle.size)), atol=1e-4)
    assert_allclose(rows["std_error"], oracle.standard_errors(quantities), rtol=0.01)


@pytest.mark.parametrize(
    "model", [CovariancePatternMixture("dose", covariance="VII"), GaussianMixture("EII")], ids=str
)
def test_standard_errors_hold_for_a_narrow_outcome_with_gaps_in_spherical_classes(model):
    data = grid(n=100, p=2, gaps="both")
    data = data._replace(values=data.values * [1, 0.003])
    assert_standard_errors(model.fit(data.panel, 2), data)


def overlapping(seed, dropout):
    rng, times = np.random.default_rng(seed), np.arange(5)
    rising = rng.random(300) < 0.35
    values = 0.7 * rng.normal(size=(300, 1)) + np.outer(0.7 * rising + rng.normal(0, 0.1, 300), times)
    values += rng.normal(0, 0.6, values.shape)
    values[:, 1:][(rng.random((300, 4)) < dropout).cumsum(axis=1) > 0] = np.nan
    return grid(n=300, t=5, p=1)._replace(values=values[:, :, None])


@pytest.mark.parametrize(
    ("covariance", "dropout", "seed"), [("VVE", 0, 0), *(("VVV", 0.4, n) for n in (2, 6, 8, 9, 10))]
)
def test_standard_errors_hold_where_em_is_slow_and_maxima_are_many(covariance, dropout, seed):
    data = overlapping(seed, dropout)
    assert_standard_errors(GaussianMixture(covariance).fit(data.panel, 2), data)


def test_a_class_that_dropout_leaves_on_a_plane_is_spurious():
    fit = GaussianMixture("VVV").fit(overlapping(0, 0.4).panel, 2)
    assert np.linalg.eigvalsh(fit.mixture().covariances).min() < 1e-3
    assert "spurious" in fit.flags


@pytest.mark.parametrize("covariance", ["EEE", "VVV"])
@pytest.mark.parametrize("gaps", [None, "cells"])
def test_standard_errors_hold_where_many_subjects_classes_are_certain(covariance, gaps):
    data = grid(n=120, t=3, p=1, gaps=gaps)
    data = data._replace(values=data.values + 30.0 * (np.arange(120) % 3 == 0)[:, None, None])
    fit = GaussianMixture(covariance).fit(data.panel, 3 if covariance == "EEE" else 2)
    assert (fit.probabilities.max(axis=1) > 1 - 1e-9).mean() > 0.3
    assert_standard_errors(fit, data)


@pytest.mark.parametrize("model", [CovariancePatternMixture(), GaussianMixture("VVV")], ids=str)
def test_curves_fitted_values_and_simulated_moments(model):
    data = grid(p=2)
    fit = model.fit(data.panel, 2)
    oracle = data.oracle(fit)
    weights, means, covariances = map(np.array, oracle.moments(np.zeros(oracle.size)))
    assert_allclose(fit.curves()["estimate"], means[:, 0].ravel())
    assert_allclose(fit.fitted()["fitted"], means[fit.labels - 1, 0].ravel())
    new = fit.simulate(1, n_subjects=20_000)
    classes, values = new.column("true_class")[new.offsets[:-1]] - 1, new.wide().reshape(20_000, -1)
    assert classes.mean() == pytest.approx(weights[1], abs=0.015)
    for k in range(2):
        standard = np.linalg.solve(np.linalg.cholesky(covariances[k]), (values[classes == k] - means[k, 0]).T)
        assert_allclose(standard.mean(axis=1), 0, atol=0.05)
        assert_allclose(np.cov(standard), np.eye(6), atol=0.07)


def test_selection_recovers_classes_and_order():
    choice = CovariancePatternMixture(MEAN, order=[0, 1, 2, 3]).select(grid(n=400, t=4).panel, [1, 2, 3])
    assert (choice.best.n_classes, choice.best.model.order) == (2, 1)
    assert choice.best.bic == choice.table["bic"].min()


@pytest.mark.parametrize("model", [CovariancePatternMixture(), GaussianMixture("VVV")], ids=str)
def test_each_outcome_may_have_its_own_units(model):
    values, units = grid(p=2, gaps="cells").values, np.array([1e5, 1e-4])
    plain, scaled = (model.fit(Panel.from_arrays(v), 2) for v in (values, values * units))
    shift = np.isfinite(values).sum(axis=(0, 1)) @ np.log(units)
    assert scaled.loglik + shift == pytest.approx(plain.loglik, abs=1e-3)
    assert_allclose(scaled.curves()["std_error"] / np.tile(units, 6), plain.curves()["std_error"], rtol=0.01)
