"""The result of a growth mixture."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax

from lgmix.data.assemble import times_since
from lgmix.data.panel import Panel
from lgmix.display.summary import Summary
from lgmix.inference.information import Information, jacobian
from lgmix.kernels.blas import serial_blas
from lgmix.kernels.jit import Floats, Ints
from lgmix.mixture import Mixture
from lgmix.models.fit import LikelihoodFit
from lgmix.models.flags import tie_flags
from lgmix.models.growth.balanced import is_balanced
from lgmix.models.growth.designs import Designs, Units, designs_of
from lgmix.models.growth.general import GeneralProblem, shape_of
from lgmix.models.growth.hessian import hessian
from lgmix.models.growth.parameters import Parameters, pack, unpack
from lgmix.models.growth.reported import Reported, reported, table_of, user_bases
from lgmix.models.tidy import curve_table
from lgmix.models.typical import typical_visits, with_covariates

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
    @serial_blas()
    def params(self) -> pd.DataFrame:
        terms = self._designs.subject_terms(self.panel) @ self.estimates.units.membership
        profiles = np.ascontiguousarray(terms.T) if terms.shape[1] > 1 else np.ones((1, 1))

        @cache  # Most parameters leave the logits alone, and this passes over all subjects.
        def shares(logits: bytes) -> Floats:
            return softmax(np.frombuffer(logits).reshape(self.n_classes, -1) @ profiles, axis=0).mean(axis=1)

        def quantities(point: Floats) -> Reported:
            found = self._unpack(point)
            return reported(found, self.estimates.units, self._designs, shares(found.logits.tobytes()))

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
        return flags | tie_flags(self.panel, self.assigned, noise[:, :, None] * self.estimates.units.scale**2)

    def summary(self) -> Summary:
        summary = super().summary()
        if self.params["std_error"].isna().any():
            summary.notes.append(
                "The data do not determine the estimates that have no standard error. A covariate may "
                "separate the classes, or the model may have more terms or classes than the data can support."
            )
        return summary

    def curves(self, times: ArrayLike | None = None, **covariates: object) -> pd.DataFrame:
        """Class means with 95% pointwise bands, at the given covariates or else typical ones.

        A covariate takes one value or, if it varies within subjects, one for each time.
        """
        times, rows = self._typical_rows(times, covariates)

        def means(point: Floats) -> Floats:
            found = self._unpack(point)
            scored = self._scored(rows, times, found)
            return self.estimates.units.scale * (
                found.means @ scored[self._designs.first_mean : -1] - scored[-1]
            )

        variances = self._information.variances(jacobian(means, self._point))
        return curve_table(self.panel, times, means(self._point)[:, :, None], variances[:, :, None])

    def random_effects(self, averaged: bool = False) -> pd.DataFrame:
        """Each subject's predicted deviation from the curve of their most probable class.

        `averaged` gives the mean of the deviations from every class's curve, weighted by the posterior.
        """
        effects = self._effects(averaged) @ self._random_basis.T
        return pd.DataFrame(effects, self.panel.ids, self._designs.random_index.view(), copy=False)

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
            scale * (found.means @ rows[self._designs.first_mean : -1] - rows[-1]),
            scale**2 * covariances,
        )

    def _typical_rows(self, given: ArrayLike | None, covariates: dict[str, object]) -> tuple[Floats, Floats]:
        """The times, and the kernels' rows at them for an outcome of zero."""
        panel, matrices = self.panel, self._designs.grid
        if given is not None:
            times = times_since(panel.time_origin, given)
        elif panel.has_common_occasions:
            times = panel.occasions
        else:
            times = np.linspace(panel.time.min(), panel.time.max(), _CURVE_POINTS)
        if not matrices or given is not None or covariates:
            visits = typical_visits(panel, [*self.model.columns(panel), *covariates], times)
            matrices = self._designs.matrices(with_covariates(visits, panel, covariates))
        return times, self._designs.standard_rows(self.estimates.units, *matrices, 0.0)

    @cached_property
    def _designs(self) -> Designs:
        return designs_of(self.model, self.panel)

    @cached_property
    def _places(self) -> Ints:
        """Each class's place in `_point`. The first sets the scale of proportional ones, so is the widest."""
        sizes = (self.estimates.parameters.factors**2).sum(axis=(1, 2))
        return np.roll(np.arange(self.n_classes), sizes.argmax() * (self.model.covariance == "proportional"))

    @cached_property
    def _point(self) -> Floats:
        return pack(self.estimates.parameters.take(self._places.argsort()), shape_of(self._designs))

    def _unpack(self, point: Floats) -> Parameters:
        return unpack(point, shape_of(self._designs), self.n_classes).take(self._places)

    @property
    def _random_basis(self) -> Floats:
        return user_bases(self.estimates.parameters, self.estimates.units, self._designs)[1]

    @cached_property
    @serial_blas()
    def _information(self) -> Information:
        problem = GeneralProblem.of(self._designs, self.estimates.units, self.panel)
        return Information(hessian(problem, self._point, self.n_classes))

    def _evaluate(self, panel: Panel) -> tuple[float, Floats]:
        problem = GeneralProblem.of(self._designs, self.estimates.units, panel)
        loglik, posterior = problem.evaluate(self._point.copy(), self.n_classes)
        shift = panel.n_rows * math.log(self.estimates.units.scale)
        return loglik - shift, posterior[self._places, : panel.n_subjects].T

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

    def _effects(self, averaged: bool) -> Floats:
        """(N, q) in the kernels' units: Psi Z'V^-1 r, weighted over the classes."""
        found, units, grid = self.estimates.parameters, self.estimates.units, self._designs.grid
        weights = self.probabilities if averaged else np.eye(self.n_classes)[self.assigned]
        if grid and is_balanced(self._designs, self.panel):  # One map from residuals serves everyone.
            terms, factor = grid[1] @ units.mean, found.factors[0]
            loadings = terms @ factor
            inner = loadings.T @ loadings + math.exp(found.log_noise[0, 0]) * np.eye(len(factor))
            gain = np.linalg.solve(inner, loadings.T).T @ factor.T / units.scale
            curves = (units.offset + units.scale * found.means) @ terms.T
            return self.panel.values.reshape(-1, len(terms)) @ gain - weights @ (curves @ gain)
        pulls = GeneralProblem.of(self._designs, units, self.panel).pulls(self._point, self.n_classes)
        return np.einsum("ik,kai->ia", weights, found.factors @ found.factors.mT @ pulls[self._places])

    def _rows(self, panel: Panel) -> Floats:
        """The kernels' rows at a panel's visits, for an outcome of zero."""
        rows = self._designs.standard_rows(self.estimates.units, *self._designs.matrices(panel), 0.0)
        return self._scored(rows, panel.time, self.estimates.parameters)

    def _own_curves(self, panel: Panel, rows: Floats, classes: Ints, effects: Floats) -> Floats:
        """Each row's class curve plus Z b, over the outcome's scale."""
        coefficients = np.zeros((len(rows) - 1, panel.n_subjects))
        coefficients[self._designs.first_mean :] = self.estimates.parameters.means.T[:, classes]
        coefficients[: effects.shape[1]] += effects.T
        values, visits = -rows[-1], np.diff(panel.offsets)
        for term, own in zip(rows, coefficients, strict=False):
            values += term * own.repeat(visits)
        return values

    def _fitted(self) -> Floats:
        values = self._own_curves(self.panel, self._rows(self.panel), self.assigned, self._effects(False))
        return self.estimates.units.scale * values[:, None]

    def _drawing_terms(self, panel: Panel) -> tuple[Floats, Floats, Ints]:
        """What draws share: the rows, the logits (N, K) and each row's occasion."""
        terms = self._designs.subject_terms(panel) @ self.estimates.units.membership
        return self._rows(panel), terms @ self.estimates.parameters.logits.T, self._occasion(panel.time)

    @cached_property
    def _own_drawing_terms(self) -> tuple[Floats, Floats, Ints]:
        return self._drawing_terms(self.panel)

    def _draw(self, panel: Panel, rng: np.random.Generator) -> tuple[Floats, Ints]:
        found = self.estimates.parameters
        rows, logits, occasion = (
            self._own_drawing_terms if panel is self.panel else self._drawing_terms(panel)
        )
        classes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        standard = rng.standard_normal((panel.n_subjects, found.factors.shape[1]))
        values = self._own_curves(
            panel, rows, classes, np.einsum("iab,ib->ia", found.factors[classes], standard)
        )
        values += np.exp(found.log_noise / 2)[classes[panel.subject], occasion] * rng.standard_normal(
            panel.n_rows
        )
        return self.estimates.units.scale * values[:, None], classes
