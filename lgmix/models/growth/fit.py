"""The result of a growth mixture."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lgmix.data.panel import Panel
from lgmix.display.summary import Summary
from lgmix.inference.information import Information, jacobian
from lgmix.kernels.jit import Floats, Ints
from lgmix.mixture import Mixture
from lgmix.models.fit import LikelihoodFit
from lgmix.models.growth.balanced import is_balanced
from lgmix.models.growth.designs import Designs, Units, designs_of, standard_rows
from lgmix.models.growth.general import GeneralProblem, shape_of
from lgmix.models.growth.parameters import Parameters, pack, unpack
from lgmix.models.growth.reported import Reported, reported, table_of
from lgmix.models.tidy import curve_table
from lgmix.models.typical import typical_visits

BOUNDARY = 1e-4  # A variance under this share of the mean residual variance counts as zero.
_CURVE_POINTS = 80


@dataclass(frozen=True, eq=False)
class GrowthEstimates:
    units: Units
    parameters: Parameters


@dataclass(frozen=True, eq=False, repr=False)
class GrowthFit(LikelihoodFit):
    estimates: GrowthEstimates

    @cached_property
    def params(self) -> pd.DataFrame:
        terms = self._designs.subject_terms(self.panel) @ self.estimates.units.membership
        profiles = (
            np.unique(terms, axis=0, return_counts=True) if terms.shape[1] > 1 else (terms[:1], np.ones(1))
        )

        def quantities(point: Floats) -> Reported:
            return reported(self._unpack(point), self.estimates.units, self._designs, *profiles)

        values = quantities(self._point)
        slopes = jacobian(
            lambda point: np.concatenate([part.ravel() for part in quantities(point)]), self._point
        )
        pieces = np.split(self._information.variances(slopes), np.cumsum([part.size for part in values])[:-1])
        variances = Reported(*(piece.reshape(part.shape) for piece, part in zip(pieces, values, strict=True)))
        return table_of(values, variances, self._designs)

    @property
    def flags(self) -> dict[str, str]:
        found, flags = self.estimates.parameters, super().flags
        noise = np.exp(found.log_noise)
        floor, causes = BOUNDARY * noise.mean(), []
        if found.factors.size and np.linalg.svd(found.factors, compute_uv=False).min() ** 2 < floor:
            causes.append(
                "the random effects' covariance is singular (a variance of 0 or a correlation of 1)"
            )
        if noise.min() < floor:
            causes.append("a residual variance is 0")
        if causes:
            flags["boundary"] = (
                f"The fit is on a boundary: {' and '.join(causes)}. Standard errors take that as given. "
                "A simpler `random`, `covariance` or `residual` may do as well."
            )
        return flags

    def summary(self) -> Summary:
        summary = super().summary()
        if self.params["std_error"].isna().any():
            summary.notes.append(
                "The data do not determine the estimates that have no standard error. A covariate may "
                "separate the classes, or the model may have more terms or classes than the data can support."
            )
        return summary

    def curves(self, times: ArrayLike | None = None, **covariates: object) -> pd.DataFrame:
        """Class means with 95% pointwise bands, at the given covariates or else typical ones."""
        times, rows = self._typical_rows(times, covariates)

        def means(point: Floats) -> Floats:
            found = self._unpack(point)
            scored = self._scored(rows, times, found)
            return self.estimates.units.scale * (
                found.means @ scored[found.factors.shape[1] : -1] - scored[-1]
            )

        variances = self._information.variances(jacobian(means, self._point))
        return curve_table(self.panel, times, means(self._point)[:, :, None], variances[:, :, None])

    def random_effects(self, averaged: bool = False) -> pd.DataFrame:
        """Each subject's predicted deviation from the curve of their most probable class.

        `averaged` gives the mean of the deviations from every class's curve, weighted by the posterior.
        """
        if self._designs.grid and is_balanced(self._designs, self.panel):
            weights = self.probabilities if averaged else np.eye(self.n_classes)[self.assigned]
            effects = self._balanced_effects(self._designs.grid[1], weights)
        elif averaged:
            weights = self.probabilities.T[:, :, None]
            effects = (
                np.sum(
                    [
                        share * self._effects(np.full_like(self.assigned, k))
                        for k, share in enumerate(weights)
                    ],
                    axis=0,
                )
                @ self._reported.random_basis.T
            )
        else:
            effects = self._effects(self.assigned) @ self._reported.random_basis.T
        return pd.DataFrame(effects, self.panel.ids, self._designs.random_index.view(), copy=False)

    def _balanced_effects(self, terms: Floats, weights: Floats) -> Floats:
        """All subjects and classes share one map from residuals to effects."""
        found, units = self.estimates.parameters, self.estimates.units
        terms = terms @ units.mean
        loadings, factor = terms @ found.factors[0], found.factors[0]
        inner = loadings.T @ loadings + math.exp(found.log_noise[0, 0]) * np.eye(len(factor))
        gain = np.linalg.solve(inner, loadings.T).T @ (units.random @ factor).T
        curves = (units.offset + units.scale * found.means) @ terms.T
        return self.panel.values.reshape(-1, len(terms)) @ gain - weights @ (curves @ gain)

    def mixture(self, times: ArrayLike | None = None) -> Mixture:
        """The distribution of a subject's outcomes at these times or the occasions, at typical covariates."""
        times, rows = self._typical_rows(times, {})
        found, scale = self.estimates.parameters, self.estimates.units.scale
        rows = self._scored(rows, times, found)
        q = found.factors.shape[1]
        loadings, noise = rows[:q].T @ found.factors, np.exp(found.log_noise[:, self._occasion(times)])
        covariances = loadings @ loadings.mT + noise[:, :, None] * np.eye(len(times))
        return Mixture(
            np.ones(self.panel.n_subjects) @ self.probabilities / self.panel.n_subjects,
            scale * (found.means @ rows[q:-1] - rows[-1]),
            scale**2 * covariances,
        )

    def _typical_rows(self, given: ArrayLike | None, covariates: dict[str, object]) -> tuple[Floats, Floats]:
        """The times, and the kernels' rows at them for an outcome of zero."""
        panel, matrices = self.panel, self._designs.grid
        if given is not None:
            times = np.atleast_1d(np.asarray(given, float))
        elif panel.has_common_occasions:
            times = panel.occasions
        else:
            times = np.linspace(panel.time.min(), panel.time.max(), _CURVE_POINTS)
        if not matrices or given is not None or covariates:
            visits = typical_visits(panel, [*self.model.columns(panel), *covariates], times)
            matrices = self._designs.matrices(visits.assign(**covariates))
        return times, standard_rows(self.estimates.units, *matrices, 0.0)

    @cached_property
    def _designs(self) -> Designs:
        return designs_of(self.model, self.panel)

    @cached_property
    def _point(self) -> Floats:
        return pack(self.estimates.parameters, shape_of(self._designs))

    def _unpack(self, point: Floats) -> Parameters:
        return unpack(point, shape_of(self._designs), self.n_classes)

    @property
    def _reported(self) -> Reported:
        units = self.estimates.units
        return reported(self.estimates.parameters, units, self._designs, units.membership[:1], np.ones(1))

    @cached_property
    def _information(self) -> Information:
        problem = GeneralProblem.of(self._designs, self.estimates.units, self.panel)
        work = 2 * self.n_params * self.n_classes * problem.n_subjects * problem.cost
        return Information(lambda point: problem.gradient(point, self.n_classes), self._point, work)

    def _evaluate(self, panel: Panel) -> tuple[float, Floats]:
        problem = GeneralProblem.of(self._designs, self.estimates.units, panel)
        loglik, posterior = problem.evaluate(self._point.copy(), self.n_classes)
        return loglik - panel.n_rows * math.log(self.estimates.units.scale), posterior.T[: panel.n_subjects]

    def _occasion(self, times: Floats) -> Ints:
        return (
            self._designs.occasion_of(times) if self._designs.by_occasion else np.zeros(len(times), np.int64)
        )

    def _scored(self, rows: Floats, times: Floats, found: Parameters) -> Floats:
        """The rows with a latent basis's scores in place of time."""
        if not self.model.latent_basis:
            return rows
        return rows + np.outer(
            self._designs.time_column(self.estimates.units), found.scores[self._occasion(times)]
        )

    def _visits(self, panel: Panel, classes: Ints) -> tuple[Floats, Floats, Floats]:
        """Z (q, rows), and each row's residual from its class's curve and residual variance."""
        found, of_row = self.estimates.parameters, classes[panel.subject]
        rows = standard_rows(self.estimates.units, *self._designs.matrices(panel), panel.values[:, 0])
        rows, q = self._scored(rows, panel.time, found), found.factors.shape[1]
        residuals = rows[-1] - sum(
            term * means[of_row] for term, means in zip(rows[q:-1], found.means.T, strict=True)
        )
        return rows[:q], residuals, np.exp(found.log_noise)[of_row, self._occasion(panel.time)]

    def _effects(self, classes: Ints) -> Floats:
        """(N, q) in the kernels' units: L (I + L'Z'R^-1 Z L)^-1 L'Z'R^-1 r."""
        random, residuals, noise = self._visits(self.panel, classes)
        factors, first, q = (
            self.estimates.parameters.factors[classes],
            self.panel.offsets[:-1],
            len(random),
        )
        sums = np.zeros((len(first), q, q + 1))
        for a, b in np.ndindex(q, q + 1):
            sums[:, a, b] = np.add.reduceat(random[a] * (random[b] if b < q else residuals) / noise, first)
        inner = np.eye(q) + factors.mT @ sums[:, :, :q] @ factors
        return (factors @ np.linalg.solve(inner, factors.mT @ sums[:, :, q:]))[:, :, 0]

    def _fitted(self) -> Floats:
        random, residuals, _ = self._visits(self.panel, self.assigned)
        own = _own_part(random, self._effects(self.assigned), self.panel)
        return self.panel.values + self.estimates.units.scale * (own - residuals)[:, None]

    def _class_terms(self, panel: Panel) -> tuple[Floats, Floats, Floats, Ints]:
        """What draws share: Z (q, rows), class means (K, rows), logits (N, K) and each row's occasion."""
        found, units = self.estimates.parameters, self.estimates.units
        rows = self._scored(standard_rows(units, *self._designs.matrices(panel), 0.0), panel.time, found)
        q = found.factors.shape[1]
        logits = self._designs.subject_terms(panel) @ units.membership @ found.logits.T
        return rows[:q].copy(), found.means @ rows[q:-1] - rows[-1], logits, self._occasion(panel.time)

    @cached_property
    def _fitted_class_terms(self) -> tuple[Floats, Floats, Floats, Ints]:
        return self._class_terms(self.panel)

    def _draw(self, panel: Panel, rng: np.random.Generator) -> tuple[Floats, Ints]:
        found = self.estimates.parameters
        random, means, logits, occasion = (
            self._fitted_class_terms if panel is self.panel else self._class_terms(panel)
        )
        classes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        standard = rng.standard_normal((panel.n_subjects, len(random)))
        effects, of_row = np.einsum("iab,ib->ia", found.factors[classes], standard), classes[panel.subject]
        noise = np.exp(found.log_noise / 2)[of_row, occasion] * rng.standard_normal(panel.n_rows)
        values = means[of_row, np.arange(panel.n_rows)] + _own_part(random, effects, panel) + noise
        return self.estimates.units.scale * values[:, None], classes


def _own_part(random: Floats, effects: Floats, panel: Panel) -> Floats | float:
    """Each row's Z b."""
    return sum(term * effect[panel.subject] for term, effect in zip(random, effects.T, strict=True))
