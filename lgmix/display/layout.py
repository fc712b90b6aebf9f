"""Arranges facets into one figure with one legend, alike in Bokeh and matplotlib.

hvplot's own `col=` puts facets under the wrong labels in matplotlib, so each facet is an overlay.
"""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lgmix.display.style import inert
from lgmix.errors import InputError

MAX_FACETS = 60
_FONT_SIZES = {"title": 11, "labels": 10.5, "xticks": 9.5, "yticks": 9.5}


@dataclass(frozen=True)
class Axis:
    label: str
    limits: tuple[float, float]
    ticks: list[tuple[float, str]] | None = None


@dataclass(frozen=True)
class Facet:
    title: str
    layers: list[Any]
    x: Axis
    y: Axis


@dataclass(frozen=True)
class Key:
    """How one series is drawn, and its entry in the legend."""

    label: str
    colour: str
    marker: str | None = None
    dash: str | None = "solid"
    hollow: bool = False

    def line_options(self, backend: str) -> dict[str, Any]:
        if backend == "bokeh":
            return {"color": self.colour, "line_dash": self.dash, "line_width": 2}
        return {
            "color": self.colour,
            "linestyle": self.dash or "none",
            "linewidth": 1.1 if self.hollow else 1.7 if self.marker else 2.4,
            "marker": self.marker or "none",
            "ms": 4.5,
        }


def span(*values: ArrayLike) -> tuple[float, float]:
    """Axis limits that hold every finite value, with a margin."""
    flat = np.concatenate([np.asarray(part, dtype=float).ravel() for part in values])
    finite = flat[np.isfinite(flat)]
    if not finite.size:
        return 0.0, 1.0
    low, high = float(finite.min()), float(finite.max())
    margin = 0.05 * (high - low) if high - low > 1e-12 * abs(high) else 0.1 * abs(high) or 1.0
    return low - margin, high + margin


def check_count(count: int) -> None:
    if not count:
        raise InputError("There is nothing to plot: the table has no rows.")
    if count > MAX_FACETS:
        raise InputError(f"A figure holds at most {MAX_FACETS} facets, not {count}. Plot a subset.")


def arrange(
    facets: Sequence[Facet], keys: Sequence[Key], legend_title: str, backend: str, columns: int | None = None
) -> Any:
    import holoviews as hv

    check_count(len(facets))
    columns = columns or (2 if len(facets) == 4 else min(len(facets), 3))
    overlays = []
    for position, facet in enumerate(facets):
        # The y axis is labelled only where it says something new.
        new_y = position % columns == 0 or facet.y != facets[position - 1].y
        overlay = hv.Overlay(facet.layers or [hv.Curve([])])
        overlays.append(overlay.opts(**_facet_options(facet, new_y, columns, backend)))
    legend = _bokeh_legend if backend == "bokeh" else _matplotlib_legend
    hooks = [partial(legend, keys, inert(legend_title, backend))] if keys else []
    if backend == "bokeh":
        overlays[columns - 1].opts(hooks=[_bokeh_size, *hooks])
        return hv.Layout(overlays).cols(columns).opts(shared_axes=False, toolbar="above")
    rows = math.ceil(len(facets) / columns)
    overlays[-1].opts(hooks=[partial(_matplotlib_grid, len(facets), rows, columns), *hooks])
    return hv.Layout(overlays).cols(columns).opts(shared_axes=False, sublabel_format="")


def _facet_options(facet: Facet, new_y: bool, columns: int, backend: str) -> dict[str, Any]:
    def text(words: str, width: int) -> str:
        return inert(textwrap.fill(words, max(width, 14), max_lines=3), backend)

    options: dict[str, Any] = {
        # HoloViews treats a title as a format string.
        "title": text(facet.title, 90 // columns).replace("{", "{{").replace("}", "}}"),
        "xlabel": text(facet.x.label, 110 // columns),
        "ylabel": text(facet.y.label, 36 if columns <= 3 else 24) if new_y else "",
        "xlim": facet.x.limits,
        "ylim": facet.y.limits,
        "show_legend": False,
        "show_grid": False,
    }
    for name, axis in (("xticks", facet.x), ("yticks", facet.y)):
        if axis.ticks:
            options[name] = [(place, text(words, _tick_width(words))) for place, words in axis.ticks]
    if facet.x.ticks:
        options["xrotation"] = 40 if _crowded(facet.x.ticks, facet.x.limits, columns) else 0
    if backend == "bokeh":
        width = _per_facet((520, 340, 260), columns)
        return {**options, "frame_width": round(width), "frame_height": 280, "hooks": [_bokeh_size]}
    return {**options, "fontsize": _FONT_SIZES, "aspect": "auto"}


def _per_facet(sizes: tuple[float, float, float], columns: int) -> float:
    """From the sizes for one, two and three columns. More columns share the room of three."""
    return sizes[columns - 1] if columns <= 3 else sizes[2] * 3 / columns


def _tick_width(words: str) -> int:
    """Characters to a line of a tick label: few, but enough for its longest word, within reason."""
    longest = max(map(len, words.split()), default=1)
    return min(max(longest, min(len(words), 14)), 30)


def _crowded(ticks: list[tuple[float, str]], limits: tuple[float, float], columns: int) -> bool:
    """Whether two neighbouring labels would touch if written level."""
    characters_per_unit = _per_facet((72, 46, 39), columns) / (limits[1] - limits[0])
    widths = [(place, _tick_width(words)) for place, words in ticks]
    return any(
        (right - left) * characters_per_unit < (first + second) / 2 + 0.5
        for (left, first), (right, second) in pairwise(widths)
    )


def _matplotlib_grid(count: int, rows: int, columns: int, plot: Any, _: Any) -> None:
    """Hand the spacing to matplotlib, which measures the labels."""
    figure = plot.handles["axis"].figure
    figure.set_size_inches((6.6, 8.6, 10.6)[min(columns, 3) - 1], 0.8 + rows * (3.4 if columns <= 3 else 2.6))
    grid = figure.add_gridspec(rows, columns)
    for unused in figure.axes[count:]:
        unused.remove()
    for cell, axes in zip(grid, figure.axes, strict=False):
        axes.set_subplotspec(cell)
        axes.set_aspect("auto")
        axes.yaxis.set_zorder(-1)  # HoloViews numbers its layers from 0.
        axes.grid(axis="y", color="#e8e8e8", linewidth=0.7)
        axes.tick_params(labelleft=bool(axes.get_ylabel()) or cell.is_first_col())
        for tick in axes.get_xticklabels():
            if tick.get_rotation():
                tick.set(horizontalalignment="right", rotation_mode="anchor")
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.08)


def _matplotlib_legend(keys: Sequence[Key], title: str, plot: Any, _: Any) -> None:
    from matplotlib.lines import Line2D

    figure = plot.handles["axis"].figure
    names = [textwrap.fill(key.label, 40, max_lines=2) for key in keys]

    def inches(rows: int) -> float:
        # A column takes about 0.072 inches a character, after its samples of the lines.
        columns = [names[start : start + rows] for start in range(0, len(names), rows)]
        return sum(0.6 + 0.072 * min(40, max(map(len, column))) for column in columns)

    rows = next((n for n in range(1, len(keys)) if inches(n) < figure.get_figwidth()), len(keys))
    figure.set_figheight(figure.get_figheight() + 0.22 * (rows - 1))
    figure.legend(
        [
            Line2D([], [], mfc="white" if key.hollow else key.colour, **key.line_options("matplotlib"))
            for key in keys
        ],
        [inert(name, "matplotlib") for name in names],
        title=title or None,
        loc="outside lower center",
        ncols=math.ceil(len(keys) / rows),
        frameon=False,
        columnspacing=1.4,
    )


def _bokeh_size(plot: Any, _: Any) -> None:
    """Size by the frame, so that the legend does not squeeze its facet."""
    plot.state.sizing_mode = None


def _bokeh_legend(keys: Sequence[Key], title: str, plot: Any, _: Any) -> None:
    from bokeh.models.annotations.legends import Legend, LegendItem

    figure = plot.state
    items = []
    nowhere = [math.nan]  # A glyph with no data at all draws no sample.
    for key in keys:
        samples = [figure.line(nowhere, nowhere, **key.line_options("bokeh"))] if key.dash else []
        if key.marker:
            fill = "white" if key.hollow else key.colour
            samples.append(
                figure.scatter(nowhere, nowhere, marker=key.marker, color=key.colour, fill_color=fill, size=7)
            )
        # A bare string would be looked up as a column of the data.
        items.append(LegendItem(label={"value": inert(key.label, "bokeh")}, renderers=samples))
    figure.add_layout(Legend(items=items, title=title, border_line_color=None, location="top"), "right")
