"""Matrix-normal parameters: between the user's units and the kernel's, and their standard errors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lgmix.inference.response import Response
from lgmix.kernels.blas import serial_blas
from lgmix.kernels.jit import Floats, Ints
from lgmix.kernels.lanes import padded
from lgmix.models.matrix_normal.problem import NO_TILT, MatrixNormalProblem
from lgmix.models.search import FINAL, MAX_STEPS

_TILT = 1e-5  # per subject


@dataclass(frozen=True, eq=False)
class Units:
    """The kernel sees the terms X @ basis, and the outcomes (Y - X @ basis @ offset) / scale."""

    basis: Floats  # (q, q)
    offset: Floats  # (q, p)
    scale: float


@dataclass(frozen=True, eq=False)
class MatrixNormalEstimates:
    """In the kernel's units."""

    units: Units
    weights: Floats  # (K,)
    theta: Floats  # (K, q, p)
    unit_lower: Floats  # (K, T, T)
    innovations: Floats  # (K, T)
    omega: Floats  # (K, p, p)

    @classmethod
    def at(
        cls, problem: MatrixNormalProblem, point: Floats, classes: Ints, units: Units
    ) -> MatrixNormalEstimates:
        found = problem.parameters(point, len(classes))
        lower, innovations = found.phi.unit_lower, found.phi.innovations
        omega = np.linalg.inv(found.omega.precisions).astype(float)
        omega = (omega + omega.mT) / 2  # Inverting a nearly singular matrix leaves it lopsided.
        if lower.shape[1] == 1:
            lower, innovations = np.ones_like(lower), np.ones_like(innovations)
        return cls(
            units, *(array[classes] for array in (found.weights, found.theta, lower, innovations, omega))
        )

    @property
    def user_theta(self) -> Floats:
        return self.units.basis @ (self.units.offset + self.units.scale * self.theta)

    @property
    def phi_factors(self) -> Floats:
        """Lower Cholesky factors of Phi."""
        return np.linalg.inv(self.unit_lower) * np.sqrt(self.innovations)[:, None, :]

    @cached_property
    def conditional_variances(self) -> Floats:
        """(K, T, p): of each cell, given the subject's others."""
        over_time = np.einsum("kst,ks->kt", self.unit_lower**2, 1 / self.innovations)
        return 1 / (over_time[:, :, None] * np.einsum("kii->ki", np.linalg.inv(self.omega))[:, None])

    def narrowness(self, k: int) -> float:
        """The least ratio, over all directions, of this class's variance to the first's."""
        pair = [0, k]
        sides = (self.phi_factors[pair], np.linalg.cholesky(self.omega[pair]))
        return math.prod(np.linalg.svdvals(np.linalg.solve(first, own))[-1] ** 2 for first, own in sides)

    def evaluate(self, problem: MatrixNormalProblem) -> tuple[float, Floats]:
        """The log-likelihood in the kernel's units, and the posterior (N, K)."""
        n_classes, _, p = self.theta.shape
        point, fixed = problem.fixed_point(n_classes)
        fixed.weights[:], fixed.theta[:] = self.weights, self.theta
        fixed.phi.precisions[:] = self.unit_lower.mT @ (self.unit_lower / self.innovations[:, :, None])
        fixed.phi.log_volumes[:] = np.log(self.innovations).mean(axis=1)
        fixed.omega.precisions[:] = np.linalg.inv(self.omega)
        fixed.omega.log_volumes[:] = np.linalg.slogdet(self.omega)[1] / p
        loglik, posterior = problem.evaluate(point, n_classes)
        return loglik, posterior.T[np.argsort(problem.table.subjects)]

    def draw(self, classes: Ints, rng: np.random.Generator) -> Floats:
        """Deviations from the mean (N, T, p), in the user's units."""
        noise = rng.standard_normal((len(classes), self.innovations.shape[1], self.omega.shape[1]))
        for k, (over_time, over_outcomes) in enumerate(
            zip(self.phi_factors, np.linalg.cholesky(self.omega), strict=True)
        ):
            noise[classes == k] = over_time @ noise[classes == k] @ over_outcomes.T
        return noise * self.units.scale

    @serial_blas()
    def sampling_covariances(self, problem: MatrixNormalProblem, posterior: Floats) -> tuple[Floats, Floats]:
        """The variances of the log weights (K,), and the covariances of Theta's columns (K, p, q, q).

        Adding e x (a parameter) to the log-likelihood moves its maximum by e x that parameter's column
        of the inverse observed information. The EM step gives that move under any covariance structure.
        """
        n_classes, q, p = self.theta.shape
        start = padded(posterior[problem.table.subjects].T)[None]
        peak = problem.start(start, None, MAX_STEPS, FINAL).points[0]
        front = len(peak) - problem.tail_size(n_classes)
        sizes = problem.typical_sizes(peak, n_classes)
        spreads = problem.split(sizes[front:], n_classes).theta
        moving = problem.in_doubt(start[0])

        # Under a diagonal or banded structure most of the tail is zero, and stays so.
        marks, point = peak.copy(), np.zeros_like(peak)
        marks[:front] = problem.split(marks[front:], n_classes).theta[:] = 1.0
        live = np.flatnonzero(marks)

        def step(scaled: Floats, tilt: Floats = NO_TILT) -> Floats:
            point[live] = scaled * sizes[live]
            return moving.step(point, n_classes, tilt)[1][live] / sizes[live]

        centre, moves = peak[live] / sizes[live], np.empty((n_classes, 1 + q * p, 1 + q * p))
        response, move = Response(step, centre), np.zeros_like(peak)
        for k, place in np.ndindex(n_classes, 1 + q * p):
            tilt, size = np.zeros(moves.shape[:2]), _TILT * self.weights[k] * problem.n_subjects
            size /= spreads[k].flat[place - 1] if place else 1.0
            tilt[k, place] = size
            move[live] = response.to(step(centre, tilt) - response.image) * sizes[live] / size
            moved = problem.split(move[front:], n_classes)
            moves[k, place] = np.r_[moved.weights[k] / self.weights[k], moved.theta[k].ravel()]
        blocks = np.einsum("kaibi->kiab", moves[:, 1:, 1:].reshape(n_classes, q, p, q, p))
        return moves[:, 0, 0], (blocks + blocks.mT) / 2
