"""k-means on each subject's observations, chosen by silhouette width."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from lgmix.data.panel import Panel
from lgmix.errors import FitError
from lgmix.kernels.jit import Floats, Ints
from lgmix.models.base import Model
from lgmix.models.candidates import Candidate, Variant
from lgmix.models.fit import Fit
from lgmix.models.kmeans_problem import KMeansProblem, first_nearest, silhouettes
from lgmix.models.search import Progress, Search, Settings
from lgmix.models.selection import Selection
from lgmix.models.tidy import cell_names, curve_table, parameter_table, rows_of


@dataclass(frozen=True)
class KMeans(Model):
    """Euclidean k-means in the data's own units, on all occasions or only the first."""

    baseline_only: bool = False

    criteria = ("silhouette",)
    default_classes = range(2, 6)

    def usable(self, panel: Panel, first: float | None = None) -> Panel:
        if not self.baseline_only:
            return panel
        seen = panel.time[panel.offsets[:-1]] == (panel.occasions[0] if first is None else first)
        if seen.all():
            return panel
        panel.wide()  # Irregular times are the clearer cause.
        marker = {"baseline visit": np.where(seen, 1.0, np.nan)[panel.subject]}
        return replace(panel, covariates={**panel.covariates, **marker}).complete_in(marker)

    def _coordinates(self, grid: Floats) -> Floats:
        return grid[:, 0] if self.baseline_only else grid.reshape(len(grid), -1)

    def _select(
        self, panel: Panel, counts: list[int], settings: Settings, criterion: str, progress: Progress
    ) -> Selection:
        problem = KMeansProblem(self._coordinates(panel.wide()))
        search = Search(problem, settings)
        if len(problem.centre) == 1 and not settings.min_share:
            search.solutions = problem.exact_solutions(counts)
        else:
            search.solve(counts, progress)
            search.solutions = {k: problem.with_ties_settled(search.solutions[k]) for k in counts}
        if not (settings.min_share or any(search.solutions[k] for k in counts)):
            raise FitError(f"There are too few distinct subjects for {counts[0]} classes. Fit fewer.")
        found = {k: solution.posterior for k in counts if (solution := search.solutions[k]) and k > 1}
        widths = dict(
            zip(
                found,
                silhouettes(problem, [one.argmax(axis=0) for one in found.values()], settings.seed),
                strict=True,
            )
        )
        count = partial(operator.mul, len(problem.centre))
        variant = Variant(self, panel, problem, count, partial(_centres, problem), partial(_result, widths))
        column = [widths.get(k, math.nan) for k in counts]
        best = counts.index(max(widths, key=widths.__getitem__)) if widths else 0
        return Selection(
            self,
            panel,
            tuple(Candidate(variant, search, k) for k in counts),
            criterion,
            {"silhouette": column},
            (best,),
        )


def _centres(problem: KMeansProblem, point: Floats, classes: Ints) -> Floats:
    return problem.centre + problem.scale * point.reshape(len(classes), -1)[classes]


def _result(widths: dict[int, float], *fields: Any) -> KMeansFit:
    fit = KMeansFit(*fields)
    vars(fit)["silhouette"] = widths.get(fit.n_classes, math.nan)  # Quadratic, so not taken twice.
    return fit


@dataclass(frozen=True, eq=False, repr=False)
class KMeansFit(Fit):
    """k-means has no likelihood, so `loglik` and `bic` are NaN, and `posterior` holds zeros and ones."""

    model: KMeans
    estimates: Floats  # the centres (K, coordinates)

    loglik = bic = math.nan

    @cached_property
    def _problem(self) -> KMeansProblem:
        return KMeansProblem(self.model._coordinates(self.panel.wide()))

    @property
    def within_ss(self) -> float:
        return abs(self.objective) * self._problem.scale**2

    @cached_property
    def silhouette(self) -> float:
        if self.n_classes == 1:
            return math.nan
        labels = self.assigned[self._problem.subjects]
        return silhouettes(self._problem, [labels], self.search.settings.seed)[0]

    @property
    def maxima(self) -> pd.DataFrame:
        table = super().maxima.rename(columns={"loglik": "within_ss"})
        return table.assign(within_ss=-table["within_ss"] * self._problem.scale**2)

    @cached_property
    def params(self) -> pd.DataFrame:
        return parameter_table(
            rows_of("weight", ["share"], self.probabilities.mean(axis=0)[:, None]),
            rows_of("mean", cell_names(self.panel), self._class_means.reshape(self.n_classes, -1)),
        )

    def curves(self) -> pd.DataFrame:
        return curve_table(self.panel, self.panel.occasions, self._class_means)

    @cached_property
    def _class_means(self) -> Floats:
        grid = self.panel.wide()
        sums, counts = (
            np.tensordot(self.probabilities.T, cells, 1) for cells in (np.nan_to_num(grid), ~np.isnan(grid))
        )
        return sums / np.where(counts, counts, np.nan)

    def _usable(self, panel: Panel) -> Panel:
        return self.model.usable(panel, self.panel.occasions[0])

    def _evaluate(self, panel: Panel) -> tuple[float, Floats]:
        values = self.model._coordinates(panel.wide(self.panel.occasions))
        squares = np.array([np.nansum((values - centre) ** 2, axis=1) for centre in self.estimates])
        squares /= self._problem.scale**2
        return -squares.min(axis=0).sum(), np.eye(self.n_classes)[first_nearest(squares)]

    def _fitted(self) -> Floats:
        return self._class_means[self.assigned[self.panel.subject], self.panel.occasion]

    def _figures(self) -> dict[str, float]:
        return {"within_ss": self.within_ss, "silhouette": self.silhouette}
