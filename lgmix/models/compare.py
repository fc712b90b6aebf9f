"""Several methods on one panel: the classes that each chooses, and how far they agree."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from lgmix.data.panel import Panel
from lgmix.display.saving import Drawing
from lgmix.display.summary import Summary
from lgmix.errors import InputError, LgmixError
from lgmix.inference.classification import adjusted_rand, match_classes
from lgmix.models.base import Model
from lgmix.models.fit import Fit
from lgmix.models.gaussian import GaussianMixture
from lgmix.models.growth.model import GrowthMixture
from lgmix.models.kmeans import KMeans
from lgmix.models.summarised import Summarised

_COLUMNS = ["method", "n_classes", "criterion", "subjects", "smallest_class", "loglik", "n_params", "bic"]
_COLUMNS += ["entropy", "silhouette", "model", "flags", "reason"]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised):
    """`table` has a row for every method. One that could not be fitted has a `reason`, and no other entry."""

    table: pd.DataFrame
    fits: dict[str, Fit]
    notes: tuple[str, ...] = ()  # of each method's choice

    @cached_property
    def agreement(self) -> pd.DataFrame:
        """The adjusted Rand index of each pair of methods, on the subjects that both classified."""
        names = pd.Index(list(self.fits), name="method")
        indices = [
            adjusted_rand(*pair) if len((pair := _in_common(a, b))[0]) else np.nan
            for a, b in product(self.fits.values(), repeat=2)
        ]
        return pd.DataFrame(np.reshape(indices, (len(names), -1)), names, list(names))

    @cached_property
    def matching(self) -> dict[str, dict[int, int]]:
        """For each method, its classes' numbers in `plot`: those of the first method with most classes."""
        reference = max(self.fits.values(), key=lambda fit: fit.n_classes)
        matching = {}
        for name, fit in self.fits.items():
            matched = match_classes(*_in_common(reference, fit), reference.n_classes)
            matching[name] = dict(zip(fit.classes, (matched + 1).tolist(), strict=False))
        return matching

    def plot(self, backend: str = "bokeh") -> Any:
        """Each method's class curves, side by side. Classes that share most subjects share a colour."""
        return self.drawing(backend=backend)

    @property
    def drawing(self) -> Drawing:
        """`plot` with only the data that it draws, which another process can take."""
        from lgmix.display.trajectories import plot_trajectories

        parts = [
            [
                part.assign(facet=name, **{"class": part["class"].map(self.matching[name])})
                for part in fit.plot_data()
            ]
            for name, fit in self.fits.items()
        ]
        curves, observed = (pd.concat(frames, ignore_index=True) for frames in zip(*parts, strict=True))
        return partial(plot_trajectories, curves, observed, next(iter(self.fits.values())).panel.time_name)

    def summary(self) -> Summary:
        fitted = self.table["reason"] == ""
        tables = {
            "Chosen": self.table[fitted].drop(columns=["model", "reason"]).dropna(axis=1, how="all"),
            "Agreement (adjusted Rand index)": self.agreement,
        }
        facts = dict(zip(self.table["method"], self.table["model"], strict=True))
        notes = [f"{row.method} was not fitted. {row.reason}" for row in self.table[~fitted].itertuples()]
        return Summary("Comparison of methods", facts, tables, [*notes, *self.notes])


def compare(
    panel: Panel,
    n_classes: int | Iterable[int] | None = None,
    seed: int = 0,
    models: Mapping[str, Model] | Iterable[Model] | None = None,
    *,
    progress: bool = False,
) -> Comparison:
    """Let each model choose among `n_classes` by its own criterion.

    `models` is a list, or a dict from names. The default is k-means, a Gaussian and a growth mixture.
    """
    n_classes = list(n_classes) if isinstance(n_classes, Iterable) else n_classes
    rows, fits, notes = [], {}, []
    for name, model in _named(models).items():
        try:
            selection = model.select(panel, n_classes, seed, progress=progress)
            fits[name] = fit = selection.best
        except LgmixError as error:
            rows.append({"method": name, "model": repr(model), "flags": "", "reason": str(error)})
            continue
        notes += [f"{name}. {note}" for note in selection.notes]
        chosen = {"n_classes": fit.n_classes, "criterion": selection.criterion, "model": repr(fit.model)}
        rows.append(
            {"method": name, **chosen, "subjects": fit.panel.n_subjects, **fit.table_row(), "reason": ""}
        )
    if not fits:
        raise InputError(f"No method could be fitted. {' '.join(dict.fromkeys(r['reason'] for r in rows))}")
    counts = dict.fromkeys(("n_classes", "subjects", "n_params"), "Int64")
    return Comparison(pd.DataFrame(rows, columns=_COLUMNS).astype(counts), fits, tuple(notes))


def _named(models: Any) -> dict[str, Model]:
    if models is None:
        models = [KMeans(), GaussianMixture(), GrowthMixture()]
    if isinstance(models, Iterable) and not isinstance(models, Mapping):
        models = {repr(model).removesuffix("()"): model for model in models}
    if not (isinstance(models, Mapping) and models and all(isinstance(m, Model) for m in models.values())):
        raise InputError("Give `models` as a list such as [KMeans(), GrowthMixture()], or a dict of them.")
    return {str(name): model for name, model in models.items()}


def _in_common(first: Fit, second: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Both fits' classes, from 0, of the subjects that both kept."""
    position = second.panel.ids.get_indexer(first.panel.ids)
    return first.assigned[position >= 0], second.assigned[position[position >= 0]]
