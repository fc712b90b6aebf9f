"""The result of a covariance pattern mixture."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lgmix.data.formula import Design
from lgmix.data.panel import Panel
from lgmix.kernels.jit import Floats, Ints
from lgmix.models.matrix_normal.fit import MatrixNormalFit
from lgmix.models.matrix_normal.problem import Table
from lgmix.models.matrix_normal.structures import Form
from lgmix.models.pattern.table import MeanTerms, table_of
from lgmix.models.tidy import covariance_rows, parameter_table, rows_of, time_names
from lgmix.models.typical import typical_visits


def form_of(model: Any) -> Form:
    return Form.named(model.covariance, model.temporal, model.order)


@dataclass(frozen=True, eq=False, repr=False)
class PatternFit(MatrixNormalFit):
    """`Theta`, `U`, `D`, `Phi` and `Omega` are frames indexed by class first.

    Only the product of Phi's and Omega's scales is identified. Omega is scaled to determinant 1: in
    each class under GAR and GARI, and in the geometric mean over classes under a shared Phi.
    """

    @property
    def Theta(self) -> pd.DataFrame:
        return self._frame(
            self.estimates.user_theta, pd.Index(self._design.names, name="term"), self._outcomes
        )

    @property
    def Theta_std_error(self) -> pd.DataFrame:
        variances = self._variances_of(np.eye(len(self._design.names)))
        return self.Theta * 0 + np.sqrt(np.where(variances > 0, variances, np.nan)).reshape(
            -1, variances.shape[2]
        )

    @property
    def U(self) -> pd.DataFrame:
        return self._frame(self.estimates.unit_lower, self._occasions, self._occasions)

    @property
    def D(self) -> pd.DataFrame:
        """The innovation variances: a row per class and a column per occasion."""
        variances = self.estimates.innovations * self._volumes[:, None] * self.estimates.units.scale**2
        return pd.DataFrame(variances, self.classes, self._occasions)

    @property
    def Phi(self) -> pd.DataFrame:
        factors = self.estimates.phi_factors * self.estimates.units.scale
        return self._frame(
            factors @ factors.mT * self._volumes[:, None, None], self._occasions, self._occasions
        )

    @property
    def Omega(self) -> pd.DataFrame:
        return self._frame(
            self.estimates.omega / self._volumes[:, None, None], self._outcomes, self._outcomes
        )

    @cached_property
    def params(self) -> pd.DataFrame:
        k, outcomes = self.n_classes, self.panel.outcome_names
        times = time_names(self.panel.occasions)
        later, earlier = np.nonzero(np.tri(len(times), k=-1) - np.tri(len(times), k=-1 - self._form.order))
        terms = [f"{outcome}: {term}" for term in self._design.names for outcome in outcomes]
        lags = [f"{times[a]} on {times[b]}" for a, b in zip(later, earlier, strict=True)]
        return parameter_table(
            rows_of("weight", ["share"], self.estimates.weights[:, None], self._sampling[0][:, None]),
            rows_of(
                "Theta",
                terms,
                self.Theta.to_numpy().reshape(k, -1),
                self.Theta_std_error.to_numpy().reshape(k, -1) ** 2,
            ),
            rows_of("U", lags, self.estimates.unit_lower[:, later, earlier]),
            rows_of("D", times, self.D.to_numpy()),
            covariance_rows("Omega", outcomes, self.Omega.to_numpy().reshape(k, len(outcomes), -1)),
        )

    @cached_property
    def _design(self) -> Design:
        return self.model._design(self.panel)

    @property
    def _form(self) -> Form:
        return form_of(self.model)

    @property
    def _volumes(self) -> Floats:
        logs = np.linalg.slogdet(self.estimates.omega)[1] / self.estimates.omega.shape[1]
        return np.exp(np.full_like(logs, logs.mean()) if self._form.shared else logs)

    @property
    def _occasions(self) -> pd.Index:
        return pd.Index(self.panel.occasions, name=self.panel.time_name)

    @property
    def _outcomes(self) -> pd.Index:
        return pd.Index(self.panel.outcome_names, name="outcome")

    def _frame(self, matrices: Floats, rows: pd.Index, columns: pd.Index) -> pd.DataFrame:
        index = pd.MultiIndex.from_product([self.classes, rows])
        return pd.DataFrame(matrices.reshape(len(index), -1), index, columns)

    def _table(self, panel: Panel) -> Table:
        panel.wide(self.panel.occasions)  # An unknown time is a clearer cause than an unseen level.
        mean = MeanTerms.of(self._design, panel, self.panel.occasions)
        return table_of(mean, panel, self.panel.occasions, self.estimates.units)

    def _means(self, panel: Panel, classes: Ints) -> Floats:
        matrix, means = self._design.matrix(panel), np.empty(panel.values.shape)
        for k, theta in enumerate(self.estimates.user_theta):
            rows = classes[panel.subject] == k
            means[rows] = matrix[rows] @ theta
        return means

    @cached_property
    def _typical_terms(self) -> Floats:
        return self._design.matrix(typical_visits(self.panel, self._design.columns, self.panel.occasions))
