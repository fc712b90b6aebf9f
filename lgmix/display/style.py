"""What all figures share: the back end, colours, markers, and users' text made inert."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import pandas as pd

from lgmix.errors import InputError

Labels = Mapping[Any, str]

# Okabe and Ito's colour-blind-safe set, with grey for their yellow, which is faint on white.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
MARKERS = {
    "matplotlib": ["o", "s", "^", "D", "v", "P", "*"],
    "bokeh": ["circle", "square", "triangle", "diamond", "inverted_triangle", "plus", "star"],
}
DASHES = ["solid", "dashed", "dotted", "dashdot"]
_PLOTTERS = {"bokeh": "holoviews.plotting.bokeh", "matplotlib": "holoviews.plotting.mpl"}


@contextmanager
def using(backend: str) -> Iterator[None]:
    """Build under `backend`, then give the session its own back end again."""
    if backend not in _PLOTTERS:
        raise InputError(f"Unknown plotting back end {backend!r}. Use 'bokeh' or 'matplotlib'.")
    import holoviews as hv
    import hvplot.pandas  # noqa: F401

    import_module(_PLOTTERS[backend])
    # Not `set_current_backend`, which takes 30 ms to rebuild docstrings and tab completion.
    previous, hv.Store.current_backend = hv.Store.current_backend, backend
    try:
        yield
    finally:
        hv.Store.current_backend = previous


def palette(count: int) -> list[str]:
    if count <= len(_COLOURS):
        return _COLOURS[:count]
    from bokeh.palettes import Viridis256, interp_palette

    return list(interp_palette(Viridis256[:230], count))


def inert(text: str, backend: str) -> str:
    """Text that the back end will not typeset as mathematics."""
    if backend == "matplotlib":
        return text.replace("$", r"\$")
    # Bokeh has no escape for its delimiters, so part them with an invisible word joiner.
    return re.sub(r"\$(?=\$)|\\(?=[\[(])", "\\g<0>\u2060", text)


def label(name: Any, labels: Labels | None = None) -> str:
    """The display text of a column or a level. A manifest keeps the keys of `labels` as text."""
    text = f"{name:.12g}" if isinstance(name, float) else str(name)
    labels = labels or {}
    return str(labels.get(name, labels.get(str(name), labels.get(text, text))))


def levels(column: pd.Series) -> list[Any]:
    """The values present: categories in their order, numbers rising, others as first seen."""
    present = column.dropna().drop_duplicates()
    ordered = isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "biuf"
    return (present.sort_values() if ordered else present).tolist()
