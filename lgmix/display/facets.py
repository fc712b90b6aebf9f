"""Faceted figures of a tidy table: lines with intervals, boxes, a scatter and a heat map.

`x`, `y`, `colour`, `facet` and the like name columns. `labels` maps columns and levels to display text.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from lgmix.display import marks
from lgmix.display.layout import Axis, Facet, Key, arrange, check_count, span
from lgmix.display.style import DASHES, MARKERS, Labels, label, levels, palette, using

_MAX_TICKS = 8
_CLOSEST_TICKS = 1 / 12  # of the axis


def plot_lines(
    frame: pd.DataFrame,
    x: str | None,
    y: str,
    *,
    low: str | None = None,
    high: str | None = None,
    colour: str | None = None,
    dash: str | None = None,
    facet: str | None = None,
    labels: Labels | None = None,
    share_y: bool = True,
    reference: float | None = None,
    backend: str = "bokeh",
) -> Any:
    """Points with intervals from `low` to `high`, joined by lines where x is a number.

    Levels of `dash` after the first get broken lines and hollow markers. `reference` draws a rule at that y.
    """
    joined = x is not None and frame[x].dtype.kind in "iuf"
    table = _select(frame, x=x, y=y, low=low or y, high=high or y, series=colour, dash=dash, facet=facet)
    x_axis = _place(table, label(x or "", labels), labels, numeric=joined)
    dashes = dict(zip(levels(table["dash"]), cycle(DASHES)))

    keys = _colour(table, labels, MARKERS.get(backend, []), "solid" if joined else None)

    def draw(rows: pd.DataFrame) -> list[Any]:
        bars = rows[rows["low"] < rows["high"]]
        ends = bars.assign(y=bars["low"], x_end=bars["x"], y_end=bars["high"])
        layers = [marks.segments(ends, 1.1, backend)] if len(ends) else []
        for (series, kind), points in rows.groupby(["series", "dash"], observed=True, sort=False):
            key = replace(keys[series], dash=dashes[kind] if joined else None, hollow=dashes[kind] != "solid")
            layers += marks.line(points[["x", "y"]].sort_values("x"), key, backend)
        return layers

    grey = [Key(label(kind, labels), "#555555", None, style, hollow=True) for kind, style in dashes.items()]
    legend = [*(keys.values() if colour else []), *(grey if dash else [])]
    with using(backend):
        facets = _facets(table, draw, x_axis, y, facet, labels, share_y)
        return arrange(_ruled(facets, reference, backend), legend, label(colour or "", labels), backend)


def plot_boxes(
    frame: pd.DataFrame,
    x: str | None,
    y: str,
    *,
    colour: str | None = None,
    facet: str | None = None,
    labels: Labels | None = None,
    share_y: bool = True,
    backend: str = "bokeh",
) -> Any:
    """Tukey's boxes: the quartiles, whiskers to 1.5 times their range, and the points beyond."""
    table = _select(frame, x=x, y=y, series=colour, facet=facet).dropna(subset="y")
    x_axis = _place(table, label(x or "", labels), labels, numeric=False)
    half = 0.27 / max(table["series"].nunique(), 1)
    keys = _colour(table, labels, [None], "solid")

    def draw(rows: pd.DataFrame) -> list[Any]:
        from matplotlib.cbook import boxplot_stats

        strokes, beyond = [], []
        for (place, shade), values in rows.groupby(["x", "colour"])["y"]:
            (box,) = boxplot_stats(values.to_numpy())
            left, right = place - half, place + half
            strokes += [(left, box[part], right, box[part], shade) for part in ("q1", "med", "q3")]
            strokes += [(side, box["q1"], side, box["q3"], shade) for side in (left, right)]
            strokes += [(place, box["whislo"], place, box["q1"], shade)]
            strokes += [(place, box["q3"], place, box["whishi"], shade)]
            beyond += [(place, value, shade) for value in box["fliers"]]
        ends = pd.DataFrame(strokes, columns=["x", "y", "x_end", "y_end", "colour"])
        outliers = pd.DataFrame(beyond, columns=["x", "y", "colour"])
        return [marks.segments(ends, 1.4, backend), *_dots(outliers, 0.5, backend)]

    with using(backend):
        facets = _facets(table, draw, x_axis, y, facet, labels, share_y)
        return arrange(facets, list(keys.values()) if colour else [], label(colour or "", labels), backend)


def plot_scatter(
    frame: pd.DataFrame,
    x: str,
    y: str,
    *,
    colour: str | None = None,
    facet: str | None = None,
    labels: Labels | None = None,
    share_y: bool = True,
    reference: float | None = None,
    backend: str = "bokeh",
) -> Any:
    """Small translucent points. `reference` draws a rule at that y, such as zero for residuals."""
    table = _select(frame, x=x, y=y, series=colour, facet=facet)
    alpha = float(np.clip(300 / max(len(table), 1), 0.3, 0.8))
    keys = _colour(table, labels, MARKERS.get(backend, [])[:1], None)
    x_axis = Axis(label(x, labels), span(table["x"]))
    with using(backend):
        facets = _facets(table, lambda rows: _dots(rows, alpha, backend), x_axis, y, facet, labels, share_y)
        legend = list(keys.values()) if colour else []
        return arrange(_ruled(facets, reference, backend), legend, label(colour or "", labels), backend)


def plot_heat_map(table: pd.DataFrame, *, labels: Labels | None = None, backend: str = "bokeh") -> Any:
    """A matrix with each value written in its cell. The names of the index and columns label the axes."""
    import holoviews as hv

    values = table.to_numpy(dtype=float)
    rows, columns = np.indices(values.shape)
    cells = pd.DataFrame({"x": columns.ravel(), "y": -rows.ravel(), "value": values.ravel()})
    cells = cells[np.isfinite(cells["value"])]
    top = cells["value"].abs().max() or 1.0
    signed = (cells["value"] < 0).any()
    digits = ".0f" if (cells["value"] % 1 == 0).all() or top >= 100 else ".2f" if top >= 0.1 else ".2g"
    cells["text"] = [f"{value:{digits}}" for value in cells["value"]]
    cells["ink"] = np.where(cells["value"].abs() > 0.6 * top, "white", "black")

    def axis(index: pd.Index, sign: int) -> Axis:
        ticks = [(float(sign * place), label(level, labels)) for place, level in enumerate(index)]
        low, high = sorted([-0.5 * sign, sign * (len(index) - 0.5)])
        return Axis(label(index.name or "", labels), (low, high), ticks)

    with using(backend):
        corners = (cells["x"] - 0.5, cells["y"] - 0.5, cells["x"] + 0.5, cells["y"] + 0.5, cells["value"])
        edge = {"line_color" if backend == "bokeh" else "edgecolor": "white"}
        tiles = hv.Rectangles(corners, vdims="value").opts(
            color="value", cmap="RdBu" if signed else "Blues", clim=(-top if signed else 0, top), **edge
        )
        size = float(np.clip(110 / max(values.shape), 4, 10))
        ink = {"text_color": "ink", "text_font_size": f"{size}pt"}
        words = hv.Labels(cells, ["x", "y"], ["text", "ink"])
        words = words.opts(**(ink if backend == "bokeh" else {"color": "ink", "size": size}))
        facet = Facet("", [tiles, words], axis(table.columns, 1), axis(table.index, -1))
        return arrange([facet], [], "", backend)


def _dots(rows: pd.DataFrame, alpha: float, backend: str) -> list[Any]:
    points = rows[["x", "y", "colour"]].dropna()
    return [marks.dots(points, alpha, backend)] if len(points) else []


def _select(frame: pd.DataFrame, **roles: str | None) -> pd.DataFrame:
    """The columns under the names of their roles, so that users' names never reach the back end."""
    columns = {role: frame[name].array if name else "" for role, name in roles.items()}
    table = pd.DataFrame(columns, index=range(len(frame)))
    for role in {"y", "low", "high"} & set(roles):
        table[role] = table[role].astype(float).replace([np.inf, -np.inf], np.nan)
    return table


def _place(table: pd.DataFrame, title: str, labels: Labels | None, *, numeric: bool) -> Axis:
    """The x axis. Levels that are not numbers become positions, with the series side by side."""
    found = levels(table["x"])
    if numeric:
        table["x"] = table["x"].astype(float)
        apart = (np.diff(found) >= np.ptp(found or [0]) * _CLOSEST_TICKS).all()
        ticks = (
            [(float(level), label(level)) for level in found] if apart and len(found) <= _MAX_TICKS else None
        )
        return Axis(title, span(found), ticks)
    series = levels(table["series"])
    shift = (pd.Index(series).get_indexer(table["series"]) - (len(series) - 1) / 2) / max(len(series), 1)
    table["x"] = pd.Index(found).get_indexer(table["x"]) + 0.7 * shift
    ticks = [(float(place), label(level, labels)) for place, level in enumerate(found)]
    return Axis(title, (-0.5, len(found) - 0.5), ticks)


def _colour(
    table: pd.DataFrame, labels: Labels | None, markers: Sequence[str | None], dash: str | None
) -> dict[Any, Key]:
    """Give each row the colour of its series, and return the series' keys."""
    series = levels(table["series"])
    looks = zip(series, palette(len(series)), cycle(markers or [None]))
    keys = {level: Key(label(level, labels), shade, marker, dash) for level, shade, marker in looks}
    table["colour"] = table["series"].astype(object).map({level: key.colour for level, key in keys.items()})
    return keys


def _facets(
    table: pd.DataFrame,
    draw: Callable[[pd.DataFrame], list[Any]],
    x_axis: Axis,
    y: str,
    facet: str | None,
    labels: Labels | None,
    share_y: bool,
) -> list[Facet]:
    names = levels(table["facet"])
    check_count(len(names))
    facets = []
    for name in names:
        rows = table[table["facet"] == name]
        heights = (table if share_y else rows).filter(["y", "low", "high"])
        # Words explain themselves; a bare number needs its column's name.
        title = label(name, labels)
        if not isinstance(name, str) and title == label(name):
            title = f"{label(facet, labels)}: {title}"
        facets.append(Facet(title, draw(rows), x_axis, Axis(label(y, labels), span(heights))))
    return facets


def _ruled(facets: list[Facet], height: float | None, backend: str) -> list[Facet]:
    if height is None:
        return facets
    ruled = []
    for facet in facets:
        low, high = facet.y.limits
        y_axis = facet.y if low < height < high else replace(facet.y, limits=span([low, high, height]))
        ruled.append(replace(facet, layers=[marks.rule(height, backend), *facet.layers], y=y_axis))
    return ruled
