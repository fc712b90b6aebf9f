"""Class curves with their confidence bands, over the subjects' own trajectories."""

import math
from typing import Any

import numpy as np
import pandas as pd

from lgmix.display import marks
from lgmix.display.layout import Axis, Facet, Key, arrange, span
from lgmix.display.style import label, levels, palette, using

_CURVE_COLUMNS = {"time": "x", "estimate": "y", "conf_low": "low", "conf_high": "high"}


def plot_trajectories(
    curves: pd.DataFrame, observed: pd.DataFrame, time_label: str, backend: str = "bokeh"
) -> Any:
    """One facet per outcome, and per value of the column `facet` where `curves` has one.

    curves: outcome, class, time, estimate, conf_low, conf_high. Limits may be missing.
    observed: outcome, class, subject, time, value, and `facet` if the classes differ between facets.
    """
    classes = levels(pd.Series([*curves["class"].unique(), *observed["class"].unique()]))
    keys = {
        level: Key(label(level), colour) for level, colour in zip(classes, palette(len(classes)), strict=True)
    }
    curves = curves.rename(columns=_CURVE_COLUMNS).assign(facet=curves.get("facet", ""))
    observed = observed.rename(columns={"time": "x", "value": "y"}).dropna(subset=["x", "y"])
    times = span(curves["x"], observed["x"])
    x = Axis(time_label, times, _whole_ticks(times))
    facets = []
    with using(backend):
        for outcome in levels(curves["outcome"]):
            fitted, seen = curves[curves["outcome"] == outcome], observed[observed["outcome"] == outcome]
            y = Axis(str(outcome), _heights(fitted, seen))
            for name in levels(fitted["facet"]):
                subjects = seen[seen["facet"] == name] if "facet" in seen else seen
                layers = _subject_layers(subjects, keys, backend)
                layers += _curve_layers(fitted[fitted["facet"] == name], keys, backend)
                facets.append(Facet(label(name), layers, x, y))
        # A row for each outcome, where there are several and each has several facets.
        across = curves["facet"].nunique()
        columns = across if 1 < across < len(facets) else None
        return arrange(facets, list(keys.values()), "Class", backend, columns)


def _heights(curves: pd.DataFrame, observed: pd.DataFrame) -> tuple[float, float]:
    """Limits with room for the bands, short of letting a tiny class's band flatten everything else."""
    low, high = span(curves["y"], observed["y"])
    room = 0.2 * (high - low)
    return span(curves["y"], observed["y"], curves[["low", "high"]].clip(low - room, high + room))


def _whole_ticks(limits: tuple[float, float]) -> list[tuple[float, str]] | None:
    """A few waves should not be labelled in halves."""
    low, high = math.ceil(limits[0]), math.floor(limits[1])
    return [(time, str(time)) for time in range(low, high + 1)] if 2 <= high - low <= 6 else None


def _subject_layers(observed: pd.DataFrame, keys: dict[Any, Key], backend: str) -> list[Any]:
    layers = []
    alpha = float(np.clip(30 / max(observed["subject"].nunique(), 1), 0.22, 0.5))
    for level, rows in observed.groupby("class", observed=True):
        rows = rows[["x", "y"]].astype(float).assign(subject=pd.factorize(rows["subject"])[0])
        repeated = rows["subject"].duplicated(keep=False)
        if repeated.any():
            breaks = rows.loc[repeated, ["subject"]].drop_duplicates()
            points = pd.concat([rows[repeated], breaks]).sort_values(["subject", "x"])
            layers.append(marks.thin_lines(points, keys[level].colour, alpha, backend))
        if not repeated.all():
            layers.append(marks.dots(rows[~repeated].assign(colour=keys[level].colour), 0.6, backend))
    return layers


def _curve_layers(curves: pd.DataFrame, keys: dict[Any, Key], backend: str) -> list[Any]:
    bands, lines = [], []
    for level, rows in curves.groupby("class", observed=True):
        rows = rows[["x", "y", "low", "high"]].astype(float).sort_values("x")
        if len(bounded := rows.dropna()) > 1:
            bands.append(marks.band(bounded, keys[level].colour, backend))
        lines += marks.line(rows, keys[level], backend)
        if rows["y"].count() == 1:
            lines.append(marks.dots(rows.assign(colour=keys[level].colour), 1.0, backend))
    return bands + lines
