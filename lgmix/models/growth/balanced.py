"""The fast route: complete balanced data, shared variances, and a random effect on every term."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from lgmix.data.panel import Panel
from lgmix.errors import InputError
from lgmix.kernels import balanced as kernel
from lgmix.kernels.em import COLLAPSE
from lgmix.kernels.jit import Floats, Ints
from lgmix.models.growth.designs import Designs, Units
from lgmix.models.growth.parameters import Parameters
from lgmix.models.moment_problem import MomentProblem, Vectors
from lgmix.models.problem import EVERY_KIND, NO_POSTERIOR, Effort, Features, Runs, ranked


def is_balanced(designs: Designs, panel: Panel) -> bool:
    model = designs.model
    return (
        designs.random_names == designs.mean_names[: designs.n_own] == designs.mean_names
        and set(designs.mean.columns) <= {panel.time_name}
        and (model.covariance, model.residual, model.latent_basis) == ("shared", "shared", False)
        and not designs.membership
        and panel.n_rows == panel.n_subjects * len(panel.occasions)
    )


class BalancedProblem(MomentProblem):
    effort = Effort(EVERY_KIND, starts=8, scouting_steps=9, finalists=1)

    def __init__(self, scores: Floats, squares: Floats, n_occasions: int) -> None:
        """Each subject's least-squares scores (N, q) in an orthonormal basis, and residual sum of squares."""
        self.subjects = ranked(scores)
        self._scores, self._squares = scores[self.subjects], squares[self.subjects]
        self._n_occasions = n_occasions
        self.n_subjects, q = scores.shape
        self.cost = 2 * q + 20
        self.vectors = Vectors(np.column_stack([np.ones(len(scores)), self._scores]), 1)
        self.sample = self.vectors.sample(np.ones((q, q), bool), shared=True)
        self._noise = (float(self._squares.mean()), float(n_occasions - q))

    @classmethod
    def of(cls, units: Units, panel: Panel, terms: Floats) -> BalancedProblem:
        """`terms` are one subject's rows of W."""
        terms = terms @ units.mean
        values = (panel.values.reshape(-1, len(terms)) - terms @ units.offset) / units.scale
        basis = terms / math.sqrt(len(terms))
        scores = values @ basis
        residuals = values - scores @ basis.T
        squares = np.einsum("ij,ij->i", residuals, residuals)
        if squares.mean() < COLLAPSE**2 * len(terms):
            raise InputError(
                "Every subject lies exactly on a curve of their own, which leaves no residual variance. "
                "Check that the outcome holds measured values, not fitted ones."
            )
        return cls(scores, squares, len(terms))

    @cached_property
    def features(self) -> Features:
        return Features(self._scores)

    def subset(self, subjects: Ints) -> BalancedProblem:
        return BalancedProblem(self._scores[subjects], self._squares[subjects], self._n_occasions)

    def climb(
        self, points: Floats, n_classes: int, steps: int, tolerance: float, posterior: Floats = NO_POSTERIOR
    ) -> Runs:
        return Runs(points, *kernel.run(self.sample, self._noise, points, steps, tolerance, posterior)[:2])

    def parameters(self, point: Floats, n_classes: int) -> Parameters:
        axes, values = kernel.run(self.sample, self._noise, point[None], 1, 0.0, NO_POSTERIOR)[2:]
        sums, root = point.reshape(n_classes, -1), math.sqrt(self._n_occasions)
        # QR gives a triangular factor of a singular Psi too, which Cholesky's method does not.
        factor = np.linalg.qr(np.sqrt(values[:-1] - values[-1])[:, None] * axes).R.T / root
        factors, log_noise = (
            factor[None].repeat(n_classes, axis=0),
            np.full((n_classes, 1), math.log(values[-1])),
        )
        return Parameters(
            sums[:, 1:] / sums[:, :1] / root, np.log(sums[:, :1]), factors, log_noise, np.zeros(0)
        )
