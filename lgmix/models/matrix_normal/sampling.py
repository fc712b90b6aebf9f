"""Standard errors of a matrix-normal mixture's weights and means."""

import numpy as np

from lgmix.inference.response import Response
from lgmix.kernels.blas import serial_blas
from lgmix.kernels.covariance import EQUAL, IDENTITY
from lgmix.kernels.jit import Floats
from lgmix.models.matrix_normal.estimates import MatrixNormalEstimates
from lgmix.models.matrix_normal.problem import NO_TILT, MatrixNormalProblem
from lgmix.models.search import FINAL, MAX_STEPS

_TILT = 1e-5  # per subject


def _peak(estimates: MatrixNormalEstimates, problem: MatrixNormalProblem) -> Floats:
    """The point of EM at the estimates. Starting from their posterior alone can lead to another maximum."""
    n_classes, (point, fixed) = len(estimates.weights), estimates.point(problem)
    shape, orientation = problem.form.shape, problem.form.orientation
    if orientation not in (IDENTITY, shape):  # The M-step then turns the axes on from where they are.
        # Unequal weights, so that no two of the common axes tie.
        pooled = np.tensordot(np.sqrt(2.0 + np.arange(n_classes)), estimates.omega, 1)
        axes = np.linalg.eigh(pooled if orientation == EQUAL else estimates.omega)[1].mT[..., ::-1, :]
        fixed.omega.axes[:] = axes
        fixed.omega.axis_precisions[:] = (axes @ fixed.omega.precisions * axes).sum(axis=2)
    return problem.climb(problem.step(point, n_classes)[1][None], n_classes, MAX_STEPS, FINAL).points[0]


@serial_blas()
def sampling_covariances(
    estimates: MatrixNormalEstimates, problem: MatrixNormalProblem, posterior: Floats
) -> tuple[Floats, Floats]:
    """The variances of the log weights (K,), and the covariances of Theta's columns (K, p, q, q).

    Adding e x (a parameter) to the log-likelihood moves its maximum by e x that parameter's column
    of the inverse observed information. The EM step gives that move under any covariance structure.
    """
    n_classes, q, p = estimates.theta.shape
    peak = _peak(estimates, problem)
    front = len(peak) - problem.tail_size(n_classes)
    sizes = problem.typical_sizes(peak, n_classes)
    spreads = problem.split(sizes[front:], n_classes).theta
    moving = problem.in_doubt(posterior[problem.table.subjects].T)

    # Under a diagonal or banded structure most of the tail is zero, and stays so.
    marks, point = peak.copy(), np.zeros_like(peak)
    marks[:front] = problem.split(marks[front:], n_classes).theta[:] = 1.0
    live, axes = np.flatnonzero(marks), problem.split(point[front:], n_classes).omega.axes

    def step(scaled: Floats, tilt: Floats = NO_TILT) -> Floats:
        point[live] = scaled * sizes[live]
        # EM would never undo a push that skews the axes, and the solver would take that for a slow mode.
        axes[:] = 1.5 * axes - 0.5 * axes @ axes.mT @ axes
        return moving.step(point, n_classes, tilt)[1][live] / sizes[live]

    centre, moves = peak[live] / sizes[live], np.empty((n_classes, 1 + q * p, 1 + q * p))
    response, move = Response(step, centre), np.zeros_like(peak)
    for k, place in np.ndindex(n_classes, 1 + q * p):
        tilt, size = np.zeros(moves.shape[:2]), _TILT * estimates.weights[k] * problem.n_subjects
        size /= spreads[k].flat[place - 1] if place else 1.0
        tilt[k, place] = size
        move[live] = response.to(step(centre, tilt) - response.image) * sizes[live] / size
        moved = problem.split(move[front:], n_classes)
        moves[k, place] = np.r_[moved.weights[k] / estimates.weights[k], moved.theta[k].ravel()]
    blocks = np.einsum("kaibi->kiab", moves[:, 1:, 1:].reshape(n_classes, q, p, q, p))
    return moves[:, 0, 0], (blocks + blocks.mT) / 2
