"""Gaussian mixtures on each subject's vector of observations, with mclust's 14 covariance structures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lgmix.data.panel import Panel
from lgmix.kernels.jit import Floats, Ints
from lgmix.mixture import Mixture
from lgmix.models.base import LikelihoodModel
from lgmix.models.candidates import Variant
from lgmix.models.matrix_normal.estimates import Units
from lgmix.models.matrix_normal.fit import MatrixNormalFit, grid_of, variants_of
from lgmix.models.matrix_normal.problem import Table, Terms
from lgmix.models.matrix_normal.structures import STRUCTURES, Form, chosen
from lgmix.models.tidy import cell_names, covariance_rows, parameter_table, rows_of


@dataclass(frozen=True)
class GaussianMixture(LikelihoodModel):
    """`covariance` is one of mclust's names, such as "VVV", or a list to search. The default searches all."""

    covariance: str | Sequence[str] = STRUCTURES

    def __post_init__(self) -> None:
        names = chosen(self.covariance, STRUCTURES, "covariance")
        vars(self)["covariance"] = names[0] if len(names) == 1 else names

    @property
    def options(self) -> dict[str, object]:
        return {"covariance": self.covariance}

    def _variants(self, panel: Panel) -> list[Variant]:
        values = grid_of(panel).reshape(panel.n_subjects, 1, -1)
        # Sorted, so that not even rounding follows the rows' order: it can turn a flat class's axes.
        ordered = np.sort(values[:, 0].T)
        mean: Any = np.nanmean if np.isnan(ordered[:, -1]).any() else np.mean
        centre = mean(ordered, axis=1)[None]
        # One scale for all cells, because the spherical structures depend on their relative units.
        units = Units(np.ones((1, 1)), centre, math.sqrt(mean((ordered - centre.T) ** 2)))
        names = [self.covariance] if isinstance(self.covariance, str) else self.covariance
        forms = [(GaussianMixture(name), Form.named(name)) for name in names]
        return variants_of(forms, _table(values, units), units, panel, GaussianFit)


def _table(values: Floats, units: Units) -> Table:
    return Table(
        (values.reshape(len(values), 1, -1) - units.offset) / units.scale, Terms.intercept(len(values))
    )


@dataclass(frozen=True, eq=False, repr=False)
class GaussianFit(MatrixNormalFit):
    model: GaussianMixture

    def mixture(self) -> Mixture:
        """The fitted distribution of a subject's vector: occasion by occasion, each with its outcomes."""
        found = self.estimates
        return Mixture(found.weights, found.user_theta[:, 0], found.omega * found.units.scale**2)

    @cached_property
    def params(self) -> pd.DataFrame:
        names, variances = cell_names(self.panel), self._variances_of(self._typical_terms)
        return parameter_table(
            rows_of("weight", ["share"], self.estimates.weights[:, None], self._sampling[0][:, None]),
            rows_of("mean", names, self.estimates.user_theta[:, 0], variances[:, 0]),
            covariance_rows("covariance", names, self.mixture().covariances),
        )

    @property
    def _form(self) -> Form:
        return Form.named(str(self.model.covariance))

    def _table(self, panel: Panel) -> Table:
        return _table(panel.wide(self.panel.occasions), self.estimates.units)

    def _means(self, panel: Panel, classes: Ints) -> Floats:
        return self._class_means[classes[panel.subject], np.searchsorted(self.panel.occasions, panel.time)]

    @property
    def _typical_terms(self) -> Floats:
        return np.ones((1, 1))
