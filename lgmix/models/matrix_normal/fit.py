"""The result of a matrix-normal mixture."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from lgmix.data.panel import Panel
from lgmix.errors import InputError
from lgmix.kernels.jit import Floats, Ints
from lgmix.models.candidates import Variant
from lgmix.models.fit import LikelihoodFit
from lgmix.models.flags import spurious_flags, tie_flags
from lgmix.models.matrix_normal.estimates import MatrixNormalEstimates, Units
from lgmix.models.matrix_normal.problem import MatrixNormalProblem, Table
from lgmix.models.matrix_normal.sampling import sampling_covariances
from lgmix.models.matrix_normal.structures import Form, canonical
from lgmix.models.tidy import curve_table

MAX_CELLS = 1000  # occasions x outcomes


def grid_of(panel: Panel) -> Floats:
    """The panel as (N, T, p), once it is known that every cell can have a mean and a variance."""
    if panel.has_common_occasions and len(panel.occasions) * len(panel.outcome_names) > MAX_CELLS:
        raise InputError(
            f"Occasions x outcomes exceeds the limit of {MAX_CELLS}. Use GrowthMixture, or fewer of either."
        )
    grid = panel.wide()
    constant = ~(np.fmax.reduce(grid, axis=0) > np.fmin.reduce(grid, axis=0))
    if constant.any():
        occasion, outcome = np.argwhere(constant)[0]
        raise InputError(
            f"{panel.outcome_names[outcome]!r} does not vary between subjects at {panel.time_name} "
            f"{panel.occasions[occasion]:.10g}, so it has no variance to estimate. Leave out that occasion."
        )
    return grid


def variants_of(
    forms: list[tuple[Any, Form]],
    table: Table,
    units: Units,
    panel: Panel,
    result: type[MatrixNormalFit],
) -> list[Variant]:
    """A variant for each (model, form)."""
    occasions, terms, outcomes = table.n_occasions, len(units.basis), table.n_outcomes
    shift = -np.count_nonzero(~np.isnan(panel.values)) * math.log(units.scale)
    variants = []
    for model, form in forms:
        problem = MatrixNormalProblem(table, form)
        read = partial(MatrixNormalEstimates.at, problem, units=units)
        variants.append(
            Variant(
                model,
                panel,
                problem,
                partial(_count, form, occasions, terms, outcomes),
                read,
                result,
                shift,
                partial(_identity, form, occasions, outcomes),
                form.freedom,
            )
        )
    return variants


def _count(form: Form, occasions: int, terms: int, outcomes: int, k: int) -> int:
    return k - 1 + k * terms * outcomes + form.n_params(k, occasions, outcomes)


def _identity(form: Form, occasions: int, outcomes: int, k: int) -> Form:
    return canonical(form, k == 1, occasions == 1, outcomes == 1)


@dataclass(frozen=True, eq=False, repr=False)
class MatrixNormalFit(LikelihoodFit):
    estimates: MatrixNormalEstimates

    @abstractmethod
    def _table(self, panel: Panel) -> Table:
        """A panel in this fit's units."""

    @property
    @abstractmethod
    def _form(self) -> Form: ...

    @abstractmethod
    def _means(self, panel: Panel, classes: Ints) -> Floats:
        """(rows, p): each row's mean, for subjects in these classes."""

    @property
    @abstractmethod
    def _typical_terms(self) -> Floats:
        """The mean's terms at typical covariates: a row for each of the kernel's occasions."""

    @property
    def flags(self) -> dict[str, str]:
        variances = self.estimates.conditional_variances * self.estimates.units.scale**2
        dimension = self._form.singular_with(*variances.shape[1:])
        variances = variances.reshape(self.n_classes, -1, len(self.panel.outcome_names))
        return (
            super().flags
            | tie_flags(self.panel, self.assigned, variances)
            | spurious_flags(self.panel, self.assigned, dimension, self.estimates.narrowness)
        )

    def _problem(self, panel: Panel) -> MatrixNormalProblem:
        return MatrixNormalProblem(self._table(panel), self._form)

    def _evaluate(self, panel: Panel) -> tuple[float, Floats]:
        loglik, posterior = self.estimates.evaluate(self._problem(panel))
        return loglik - np.count_nonzero(~np.isnan(panel.values)) * math.log(
            self.estimates.units.scale
        ), posterior

    @cached_property
    def _sampling(self) -> tuple[Floats, Floats]:
        """The weights' variances, and the covariances of Theta's columns in the kernel's terms."""
        log_weights, blocks = sampling_covariances(
            self.estimates, self._problem(self.panel), self.probabilities
        )
        return log_weights * self.estimates.weights**2, blocks * self.estimates.units.scale**2

    def _variances_of(self, rows: Floats) -> Floats:
        """(K, rows, p) variances of rows @ Theta."""
        rows = rows @ self.estimates.units.basis
        return (rows @ self._sampling[1] * rows).sum(axis=3).mT

    def _draw(self, panel: Panel, rng: np.random.Generator) -> tuple[Floats, Ints]:
        classes = rng.choice(self.n_classes, panel.n_subjects, p=self.estimates.weights)
        noise = self.estimates.draw(classes, rng).reshape(panel.n_subjects, len(self.panel.occasions), -1)
        return self._means(panel, classes) + noise[
            panel.subject, np.searchsorted(self.panel.occasions, panel.time)
        ], classes

    def curves(self) -> pd.DataFrame:
        """Class means at each occasion, with 95% intervals."""
        means = self._class_means
        variances = self._variances_of(self._typical_terms).reshape(means.shape)
        return curve_table(self.panel, self.panel.occasions, means, variances)

    def _quick_curves(self) -> pd.DataFrame:
        return curve_table(self.panel, self.panel.occasions, self._class_means)

    @property
    def _class_means(self) -> Floats:
        means = self._typical_terms @ self.estimates.user_theta
        return means.reshape(self.n_classes, len(self.panel.occasions), -1)

    def _fitted(self) -> Floats:
        # Some subjects at a time, since the design can have a column for each occasion.
        blocks = np.array_split(np.arange(self.panel.n_subjects), math.ceil(self.panel.n_subjects / 2000))
        return np.concatenate([self._means(self.panel.take(block), self.assigned[block]) for block in blocks])
