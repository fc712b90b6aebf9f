"""Matrix-normal parameters, between the user's units and the kernel's."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lgmix.kernels.jit import Floats, Ints
from lgmix.kernels.matrix_normal import Parameters
from lgmix.models.matrix_normal.problem import MatrixNormalProblem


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

    def narrowness(self, k: int, other: int) -> float:
        """The least ratio, over all directions, of this class's variance to the other's."""
        pair = [other, k]
        sides = (self.phi_factors[pair], np.linalg.cholesky(self.omega[pair]))
        return math.prod(np.linalg.svdvals(np.linalg.solve(first, own))[-1] ** 2 for first, own in sides)

    def point(self, problem: MatrixNormalProblem) -> tuple[Floats, Parameters]:
        """A point that the problem evaluates at these estimates, and a view of them in it."""
        n_classes, _, p = self.theta.shape
        point, fixed = problem.fixed_point(n_classes)
        fixed.weights[:], fixed.theta[:] = self.weights, self.theta
        fixed.phi.precisions[:] = self.unit_lower.mT @ (self.unit_lower / self.innovations[:, :, None])
        fixed.phi.log_volumes[:] = np.log(self.innovations).mean(axis=1)
        fixed.omega.precisions[:] = np.linalg.inv(self.omega)
        fixed.omega.log_volumes[:] = np.linalg.slogdet(self.omega)[1] / p
        return point, fixed

    def evaluate(self, problem: MatrixNormalProblem) -> tuple[float, Floats]:
        """The log-likelihood in the kernel's units, and the posterior (N, K)."""
        loglik, posterior = problem.evaluate(self.point(problem)[0], len(self.weights))
        return loglik, posterior.T[np.argsort(problem.table.subjects)]

    def draw(self, classes: Ints, rng: np.random.Generator) -> Floats:
        """Deviations from the mean (N, T, p), in the user's units."""
        noise = rng.standard_normal((len(classes), self.innovations.shape[1], self.omega.shape[1]))
        for k, (over_time, over_outcomes) in enumerate(
            zip(self.phi_factors, np.linalg.cholesky(self.omega), strict=True)
        ):
            noise[classes == k] = over_time @ noise[classes == k] @ over_outcomes.T
        return noise * self.units.scale
