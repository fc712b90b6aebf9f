"""The E-step in both precisions, against conditional Gaussians in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from lgmix.kernels.lanes import padded
from lgmix.models.matrix_normal.problem import MatrixNormalProblem, Table, Terms
from lgmix.models.matrix_normal.structures import Form


def problem_and_point(n_classes, form, gaps, apart=1.0, n=900, t=5, p=2):
    rng = np.random.default_rng(0)
    classes = np.arange(n) % n_classes
    values = rng.normal(size=(n, t, p)).cumsum(axis=1) + apart * classes[:, None, None]
    if gaps == "dropout":
        values[np.arange(t) > rng.integers(t, size=(n, 1))] = np.nan
    if gaps == "scattered":
        values[:, 1:][rng.random((n, t - 1, p)) < 0.3] = np.nan
    table = Table(values, Terms(np.ones((n, 1)), np.zeros((t, t), np.int64), np.eye(t)))
    problem = MatrixNormalProblem(table, form)
    start = padded(np.eye(n_classes)[classes[table.subjects]].T)
    return values.reshape(n, -1), problem, problem.start(start[None], None, 2, 0.0).points[0]


def naive_step(values, found):
    """The log-likelihood, and each class's expected sum of v v'."""
    seen, (n, size) = ~np.isnan(values), values.shape
    joint, products = np.empty((len(found.weights), n)), np.empty((len(found.weights), n, size + 1, size + 1))
    for k, weight in enumerate(found.weights):
        mean = found.theta[k].ravel()
        covariance = np.linalg.inv(np.kron(found.phi.precisions[k], found.omega.precisions[k]))
        for pattern in np.unique(seen, axis=0):
            rows, known = (seen == pattern).all(axis=1), covariance[np.ix_(pattern, pattern)]
            gaps, slopes = (
                values[rows][:, pattern] - mean[pattern],
                np.linalg.solve(known, covariance[pattern]),
            )
            joint[k, rows] = np.log(weight) + multivariate_normal(cov=known).logpdf(gaps)
            vectors = np.column_stack([np.ones(len(gaps)), mean + gaps @ slopes])
            unknown = np.pad(covariance - covariance[:, pattern] @ slopes, (1, 0))
            products[k, rows] = vectors[:, :, None] * vectors[:, None] + unknown
    return logsumexp(joint, axis=0).sum(), np.einsum("kn,knab->kab", softmax(joint, axis=0), products)


@pytest.mark.parametrize("gaps", [None, "dropout", "scattered"])
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize(
    "form", [Form.named("VVV", "GAR", 1), Form.named("VVI", "GAR", 2), Form.named("EEE", "EGAR", 4)], ids=str
)
def test_a_step_is_exact_in_double_precision_and_within_the_tolerance_in_single(form, n_classes, gaps):
    values, problem, point = problem_and_point(n_classes, form, gaps)
    loglik, moments = naive_step(values, problem.parameters(point, n_classes))
    entries = problem.sample.entries
    expected = moments[:, entries.rows, entries.columns][:, : entries.n_own].ravel()
    double, single = (problem.step(point, n_classes, tolerance=tolerance) for tolerance in (0.0, 0.02))
    assert double[0] == pytest.approx(loglik, abs=1e-7)
    assert_allclose(double[1][: len(expected)], expected, rtol=1e-8, atol=1e-7)
    assert single[0] == pytest.approx(loglik, abs=0.02 / 4)
    assert (single[0] == double[0]) == bool(gaps)
    assert_allclose(single[1][: len(expected)], expected, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("apart", [3.0, 10.0, 30.0, 100.0, 1000.0])
@pytest.mark.parametrize("tolerance", [0.2, 0.02, 1e-3])
def test_distant_classes_never_cost_more_than_the_tolerance(apart, tolerance):
    _, problem, point = problem_and_point(3, Form.named("VVV", "GAR", 1), None, apart)
    exact = problem.step(point, 3)[0]
    assert problem.step(point, 3, tolerance=tolerance)[0] == pytest.approx(exact, abs=tolerance / 2)
