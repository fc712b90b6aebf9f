"""Writes a figure as PNG and SVG through matplotlib, which needs no browser."""

from base64 import b64encode
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lgmix.display.style import using

# Called with the keyword `backend`, such as `functools.partial(plot_lines, frame, "n", "mean")`.
Drawing = Callable[..., Any]

_DOTS_PER_INCH = 200
_MAX_VECTOR_POINTS = 2000
# Text stays text in the SVG, and the same figure gives the same bytes.
_SVG_SETTINGS: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "lgmix"}


def save_figure(drawing: Drawing, folder: Path, name: str) -> Path:
    """Write `name`.png and `name`.svg into `folder`, and return the path of the SVG."""
    import holoviews as hv
    import matplotlib as mpl
    from matplotlib.figure import Figure

    figure = Figure(dpi=_DOTS_PER_INCH)
    with using("matplotlib"):
        # Facet by facet: `hv.render` builds a layout several times, to find sizes that we already know.
        renderer = hv.renderer("matplotlib")
        for facet in drawing(backend="matplotlib"):
            place = {"fig": figure, "axis": figure.add_subplot(), "renderer": renderer}
            renderer.plotting_class(facet)(facet, **place, **facet.opts.get("plot").kwargs).initialize_plot()
    for axes in figure.axes:
        for points in axes.collections:
            points.set_rasterized(np.size(points.get_offsets(), 0) > _MAX_VECTOR_POINTS)
    folder.mkdir(parents=True, exist_ok=True)
    svg = folder / f"{name}.svg"
    # One layout serves both files. Left to `savefig`, it would cost a further drawing of each.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    with mpl.rc_context(_SVG_SETTINGS):
        # The default compression is slower, for files that are little smaller.
        figure.savefig(folder / f"{name}.png", dpi=_DOTS_PER_INCH, pil_kwargs={"compress_level": 3})
        figure.savefig(svg, dpi=_DOTS_PER_INCH, metadata={"Date": None})
    return svg


def image_source(svg: Path) -> str:
    """The `src` of an <img> that holds the figure itself. An image runs no script and fetches nothing."""
    return f"data:image/svg+xml;base64,{b64encode(svg.read_bytes()).decode()}"
