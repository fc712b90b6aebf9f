"""The frozen results of all models."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lgmix.data.codes import refuse_codes
from lgmix.data.panel import Panel
from lgmix.display.summary import Summary
from lgmix.errors import InputError
from lgmix.inference.classification import Classification, classify, entropy
from lgmix.inference.criteria import CRITERIA, information_criterion
from lgmix.inference.three_step import ThreeStepResult
from lgmix.kernels.jit import Floats, Ints
from lgmix.models.flags import UNSOUND, class_flags
from lgmix.models.saved import save_fit
from lgmix.models.search import SAME_MAXIMUM, Settings
from lgmix.models.stability import Stability, stability
from lgmix.models.three_step import outcome_of, predictors_of

_DRAWN_SUBJECTS = (100, 300)
_DRAWN_VALUES = 50_000  # More take seconds to draw, and megabytes of a page.


class Maximum(NamedTuple):
    loglik: float
    starts: int
    smallest_class: float


@dataclass(frozen=True)
class SearchRecord:
    settings: Settings
    converged: bool
    n_starts: int
    n_collapsed: int
    maxima: tuple[Maximum, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    """Classes are numbered from 1, largest first. `panel` holds the rows that were used."""

    model: Any
    panel: Panel
    estimates: Any
    probabilities: Floats  # (N, K)
    objective: float
    n_params: int
    search: SearchRecord

    @property
    @abstractmethod
    def params(self) -> pd.DataFrame:
        """A row per parameter, in the user's units. The class is missing where all share the parameter."""

    @abstractmethod
    def curves(self) -> pd.DataFrame:
        """Each class's mean over time."""

    @abstractmethod
    def _evaluate(self, panel: Panel) -> tuple[float, Floats]:
        """The objective and the posterior (N, K) of a usable panel under these estimates."""

    @abstractmethod
    def _fitted(self) -> Floats:
        """(rows, outcomes)."""

    @abstractmethod
    def _figures(self) -> dict[str, float]:
        """What the fit is judged by."""

    @property
    def n_classes(self) -> int:
        return self.probabilities.shape[1]

    @property
    def converged(self) -> bool:
        return self.search.converged

    @property
    def n_best(self) -> int:
        """How many starts reached this maximum."""
        return sum(
            found.starts for found in self.search.maxima if abs(found.loglik - self.objective) <= SAME_MAXIMUM
        )

    @property
    def maxima(self) -> pd.DataFrame:
        """The distinct maxima of the starts that ran to the end."""
        return pd.DataFrame(self.search.maxima)

    @cached_property
    def assigned(self) -> Ints:
        """`labels` as an array, counted from 0."""
        return self.probabilities.argmax(axis=1)

    @property
    def classes(self) -> pd.Index:
        return pd.RangeIndex(1, self.n_classes + 1, name="class")

    @property
    def labels(self) -> pd.Series:
        return pd.Series(self.assigned + 1, self.panel.ids, name="class")

    @property
    def posterior(self) -> pd.DataFrame:
        return pd.DataFrame(self.probabilities, self.panel.ids, self.classes, copy=True)

    @property
    def flags(self) -> dict[str, str]:
        """What a user should know before trusting the fit: each flag's name and explanation."""
        flags = class_flags(self.probabilities)
        if not self.converged:
            flags["not_converged"] = "The iterations ran out before the fit converged. Try fewer classes."
        if self.n_best == 1 and self.search.n_starts > 1 and self.n_classes > 1:
            flags["unreplicated"] = (
                "Only one start reached this maximum, so a better one may exist. Raise `starts`."
            )
        return flags

    @cached_property
    def faults(self) -> list[str]:
        """The flags for which `select` passes over a fit."""
        return [flag for flag in self.flags if flag in UNSOUND]

    def predict(self, panel: Panel) -> pd.DataFrame:
        """The posterior class probabilities of new subjects."""
        if not isinstance(panel, Panel):
            raise InputError("Give the new subjects as a Panel: see Panel.from_long and Panel.from_wide.")
        panel = self._usable(panel.aligned_with(self.panel))
        refuse_codes(panel, self.panel, self.model.columns(self.panel))
        return pd.DataFrame(self._evaluate(panel)[1], panel.ids, self.classes)

    def _usable(self, panel: Panel) -> Panel:
        return self.model.usable(panel)

    def stability(self, resamples: int = 100, seed: int = 0, *, progress: bool = False) -> Stability:
        """Refit on subjects drawn with replacement, and see how many of the originals keep their class."""
        return stability(self, resamples, seed, progress)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a file for `lgmix.load_fit`. It holds the subjects' ids and the data that the model used."""
        save_fit(self, path, overwrite)

    def fitted(self) -> pd.DataFrame:
        """A row per observation: id, time, outcome, class, observed, fitted and residual."""
        panel, fitted = self.panel, self._fitted()
        seen = ~np.isnan(panel.values)
        per_row = seen.sum(axis=1)
        per_subject = np.add.reduceat(per_row, panel.offsets[:-1])
        outcome = np.broadcast_to(np.arange(seen.shape[1], dtype=np.int8), seen.shape)[seen]
        columns = {"id": panel.ids.repeat(per_subject), "time": panel.time.repeat(per_row)}
        columns |= {
            "outcome": pd.Categorical.from_codes(outcome, panel.outcome_names),
            "class": (self.assigned + 1).repeat(per_subject),
        }
        observed, fitted = panel.values[seen], fitted[seen]
        columns |= {"observed": observed, "fitted": fitted, "residual": observed - fitted}
        return pd.DataFrame(columns, copy=False)

    def table_row(self) -> dict[str, Any]:
        """This fit's line of a selection table."""
        search = {"starts": self.search.n_starts, "n_best": self.n_best, "converged": self.converged}
        smallest = np.bincount(self.assigned, minlength=self.n_classes).min() / self.panel.n_subjects
        return {**self._figures(), "smallest_class": smallest, **search, "flags": ", ".join(self.flags)}

    def summary(self) -> Summary:
        panel, record = self.panel, self.search
        facts = {
            "Model": repr(self.model),
            "Data": f"{', '.join(panel.outcome_names)} over {panel.time_name}: "
            f"{panel.n_subjects:,} subjects, {panel.n_rows:,} visits",
            "Fit": ", ".join(
                f"{name} {value:.{0 if name == 'n_params' else 3}f}"
                for name, value in self._figures().items()
                if not math.isnan(value)
            ),
            "Search": f"{self.n_best} of {record.n_starts} starts reached the best value, "
            f"{record.n_collapsed} collapsed; seed {record.settings.seed}; "
            f"{'converged' if self.converged else 'NOT converged'}",
        }
        sizes = np.bincount(self.assigned, minlength=self.n_classes)
        tables = {
            "Classes": pd.DataFrame({"subjects": sizes, "share": sizes / panel.n_subjects}, self.classes)
        }
        for component, rows in self.params.groupby("component", sort=False):
            tables[str(component)] = rows.drop(columns="component").dropna(axis=1, how="all")
        title = f"{type(self.model).__name__}, {self.n_classes} class{'es' * (self.n_classes > 1)}"
        return Summary(title, facts, tables, [*self.flags.values(), *panel.notes])

    def _quick_curves(self) -> pd.DataFrame:
        """`curves`, without intervals if those take long."""
        return self.curves()

    def plot_data(self, bands: bool = True) -> tuple[pd.DataFrame, pd.DataFrame]:
        """What `plot` draws: the curves where their class has data, and a seeded sample of subjects."""
        panel, curves = self.panel, self.curves() if bands else self._quick_curves()
        if not bands:
            curves = curves.assign(std_error=np.nan, conf_low=np.nan, conf_high=np.nan)
        spans = (
            pd.Series(panel.time)
            .groupby(self.assigned[panel.subject] + 1)
            .agg(["min", "max"])
            .reindex(curves["class"])
        )
        curves = curves[curves["time"].between(spans["min"].to_numpy(), spans["max"].to_numpy())]
        shuffled = np.random.default_rng(0).permutation(panel.n_subjects)
        # Every class keeps a few subjects, however small its share of the sample.
        few = [shuffled[self.assigned[shuffled] == k][:5] for k in range(self.n_classes)]
        count = np.clip(_DRAWN_VALUES * panel.n_subjects // panel.values.size, *_DRAWN_SUBJECTS)
        drawn = np.isin(panel.subject, np.concatenate([shuffled[:count], *few]))
        row, outcome = np.nonzero(drawn[:, None] & ~np.isnan(panel.values))
        observed = {
            "outcome": np.array(panel.outcome_names)[outcome],
            "class": self.assigned[panel.subject[row]] + 1,
        }
        observed |= {
            "subject": panel.subject[row],
            "time": panel.time[row],
            "value": panel.values[row, outcome],
        }
        return curves, pd.DataFrame(observed)

    def plot(self, backend: str = "bokeh") -> Any:
        """Class curves and their 95% bands over individual trajectories, as an hvplot layout."""
        from lgmix.display.trajectories import plot_trajectories

        return plot_trajectories(*self.plot_data(), self.panel.time_name, backend)

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value:.6g}" for name, value in list(self._figures().items())[:2])
        return f"<{type(self).__name__}: n_classes={self.n_classes}, {figures}, flags={list(self.flags)}>"


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodFit(Fit):
    @abstractmethod
    def _draw(self, panel: Panel, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """New outcomes (rows, p) for these visits, and the subjects' classes."""

    @property
    def loglik(self) -> float:
        return self.objective

    @property
    def aic(self) -> float:
        return self.criterion("aic")

    @property
    def bic(self) -> float:
        return self.criterion("bic")

    @property
    def entropy(self) -> float:
        """1 for certain classes, 0 for pure guesses; NaN for one class."""
        return entropy(self.probabilities)

    def criterion(self, name: str) -> float:
        """One of aic, bic, sabic, caic and icl."""
        return information_criterion(
            name, self.loglik, self.n_params, self.panel.n_subjects, self.probabilities
        )

    def _figures(self) -> dict[str, float]:
        criteria = {name: self.criterion(name) for name in CRITERIA}
        return {"loglik": self.loglik, "n_params": self.n_params, **criteria, "entropy": self.entropy}

    def classification(self) -> Classification:
        """Mean posteriors, odds of correct classification and the classification error matrix."""
        return classify(self.probabilities)

    def class_predictors(self, formula: str) -> ThreeStepResult:
        """The effects of subjects' covariates on class, by the bias-adjusted three-step method."""
        return predictors_of(self, formula)

    def distal_outcome(self, column: str) -> ThreeStepResult:
        """The class means or proportions of a column with one value per subject, by the BCH method."""
        return outcome_of(self, column)

    def simulate(self, seed: int | np.random.Generator = 0, n_subjects: int | None = None) -> Panel:
        """New outcomes at the fitted subjects' visits and covariates, with the column `true_class`.

        With `n_subjects`, that many subjects' visits and covariates are drawn with replacement.
        """
        rng = np.random.default_rng(seed)
        panel = (
            self.panel
            if n_subjects is None
            else self.panel.take(rng.integers(self.panel.n_subjects, size=n_subjects))
        )
        values, classes = self._draw(panel, rng)
        return replace(
            panel.with_values(values),
            covariates={**panel.covariates, "true_class": classes[panel.subject] + 1},
        )
