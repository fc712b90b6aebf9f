"""The covariance pattern mixture as users describe it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lgmix.data.formula import Design, columns_used, quote
from lgmix.data.panel import Panel
from lgmix.errors import InputError
from lgmix.models.base import LikelihoodModel
from lgmix.models.candidates import Variant
from lgmix.models.matrix_normal.fit import MAX_CELLS, grid_of, variants_of
from lgmix.models.matrix_normal.structures import PATTERNS, STRUCTURES, chosen
from lgmix.models.pattern.fit import PatternFit, form_of
from lgmix.models.pattern.table import MeanTerms, table_of, units_of


@dataclass(frozen=True)
class CovariancePatternMixture(LikelihoodModel):
    """Each class is matrix normal: a regression mean, Phi over occasions and Omega over outcomes.

    `mean` is a formula; the default gives each occasion its own mean. `temporal` (GAR, GARI, EGAR or
    EGARI), `order` and `covariance` (mclust's names) each take one value, or a list to search.
    """

    mean: str | None = None
    temporal: str | Sequence[str] = "GAR"
    order: int | Sequence[int] = 1
    covariance: str | Sequence[str] = "VVV"

    def __post_init__(self) -> None:
        orders = np.atleast_1d(np.asarray(self.order))
        if orders.dtype.kind not in "iu" or not orders.size or orders.min() < 0 or orders.max() >= MAX_CELLS:
            raise InputError(
                f"`order` cannot be {self.order!r}. Give a number of lags from 0, or a list to search."
            )
        cleaned = {
            "temporal": chosen(self.temporal, PATTERNS, "temporal"),
            "order": tuple(np.unique(orders).tolist()),
            "covariance": chosen(self.covariance, STRUCTURES, "covariance"),
        }
        vars(self).update(
            {name: values[0] if len(values) == 1 else values for name, values in cleaned.items()}
        )

    @property
    def options(self) -> dict[str, Any]:
        return {"temporal": self.temporal, "order": self.order, "covariance": self.covariance}

    def columns(self, panel: Panel) -> list[str]:
        return columns_used(self.mean, panel) if self.mean else []

    def _design(self, panel: Panel) -> Design:
        return Design.learn(self.mean or f"C({quote(panel.time_name)})", panel, role="mean")

    def _variants(self, panel: Panel) -> list[Variant]:
        grid, design = grid_of(panel), self._design(panel)
        levels = [value if isinstance(value, tuple) else (value,) for value in self.options.values()]
        if max(levels[1]) >= grid.shape[1]:
            raise InputError(
                f"With {grid.shape[1]} occasions the order is at most {grid.shape[1] - 1}, "
                "which is unrestricted. Lower `order`."
            )
        mean = MeanTerms.of(design, panel, panel.occasions)
        units = units_of(mean, panel)
        models = [
            replace(self, temporal=temporal, order=order, covariance=name)
            for temporal, order, name in itertools.product(*levels)
        ]
        forms = [(model, form_of(model)) for model in models]
        return variants_of(forms, table_of(mean, panel, panel.occasions, units), units, panel, PatternFit)
