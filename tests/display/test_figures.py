from functools import partial
from xml.etree import ElementTree

import holoviews as hv
import numpy as np
import pandas as pd
import pytest
from bokeh.models import Legend
from matplotlib.colors import to_hex

from lgmix.display.facets import plot_boxes, plot_heat_map, plot_lines, plot_scatter
from lgmix.display.saving import save_figure
from lgmix.display.style import inert, palette
from lgmix.display.trajectories import plot_trajectories
from lgmix.errors import InputError

TEXT = r"_<b>$\nope${0}"


@pytest.fixture
def means():
    index = pd.MultiIndex.from_product([["z", "a"], ["one", "two"], [2, 1]], names=["panel", "method", "n"])
    return index.to_frame(index=False).assign(y=np.arange(8.0), low=np.arange(8) - 1, high=np.arange(8) + 2)


def test_each_facet_holds_its_own_rows_in_the_colours_of_the_one_legend(means):
    means = means.drop([0, 1])  # The first facet lacks a series.
    options = {"low": "low", "high": "high", "colour": "method", "facet": "panel", "backend": "matplotlib"}
    figure = hv.render(plot_lines(means, "n", "y", **options), backend="matplotlib")
    (legend,) = figure.legends
    names = {
        line.get_color(): text.get_text() for line, text in zip(legend.get_lines(), legend.texts, strict=True)
    }
    drawn = {
        (axes.get_title(), names[line.get_color()]): list(line.get_ydata())
        for axes in figure.axes
        for line in axes.lines
    }
    assert drawn == {("z", "two"): [3, 2], ("a", "one"): [5, 4], ("a", "two"): [7, 6]}
    assert [bar.tolist() for bar in figure.axes[0].collections[0].get_segments()] == [
        [[2, 1], [2, 4]],
        [[1, 2], [1, 5]],
    ]
    assert all(axes.get_legend() is None for axes in figure.axes)
    assert hv.Store.current_backend == "bokeh"


def test_a_band_has_its_own_class_colour():
    curves = pd.DataFrame({"outcome": "y", "class": [1, 1, 2, 2], "time": [0, 1, 0, 1], "estimate": 0.0})
    curves = curves.assign(conf_low=-1.0, conf_high=1.0, facet=curves["class"])
    nobody = pd.DataFrame(columns=["outcome", "class", "subject", "time", "value"])
    figure = hv.render(plot_trajectories(curves, nobody, "time", "matplotlib"), backend="matplotlib")
    assert [to_hex(axes.collections[0].get_facecolor()[0]).upper() for axes in figure.axes] == palette(2)


def trajectories(name):
    curves = pd.DataFrame({"outcome": name, "class": name, "time": [0.0, 1.0], "estimate": [0.0, 1.0]})
    curves = curves.assign(conf_low=np.nan, conf_high=np.nan)
    observed = pd.DataFrame(
        {"subject": ["a", "b", "a", "c", "b"], "time": [1, 0, 0, 1, 1], "value": range(5)}
    )
    return curves, observed.assign(outcome=name, **{"class": name})


def test_subjects_are_separate_lines_and_one_visit_is_a_point():
    layout = plot_trajectories(*trajectories("y"), "age")
    subjects, _ = layout.traverse(lambda curve: curve.dimension_values("y"), [hv.Curve])
    np.testing.assert_array_equal(subjects, [2, 0, np.nan, 1, 4, np.nan])
    assert layout.traverse(lambda points: points.dimension_values("y").tolist(), [hv.Scatter]) == [[3]]
    assert not layout.traverse(specs=[hv.Area])


def test_a_facet_column_gives_each_method_a_panel_with_its_band():
    curves, observed = trajectories("y")
    banded = curves.assign(facet="second", conf_low=-1.0, conf_high=2.0)
    layout = plot_trajectories(pd.concat([curves.assign(facet="first"), banded]), observed, "age")
    assert [(p.opts.get().kwargs["title"], len(p.traverse(specs=[hv.Area]))) for p in layout] == [
        ("first", 0),
        ("second", 1),
    ]


def test_each_outcome_has_a_row_of_facets():
    curves, observed = trajectories("y")
    grid = pd.concat([curves.assign(outcome=outcome, facet=facet) for outcome in "yz" for facet in "abcde"])
    figure = hv.render(plot_trajectories(grid, observed, "age", "matplotlib"), backend="matplotlib")
    assert [(axes.get_subplotspec().rowspan.start, axes.get_title()) for axes in figure.axes] == [
        (row, facet) for row in (0, 1) for facet in "abcde"
    ]
    assert [axes.get_ylabel() for axes in figure.axes[::5]] == ["y", "z"]


def test_the_axis_holds_a_band_unless_that_flattens_the_data():
    curves, observed = trajectories("y")  # from 0 to 4
    (facet,) = plot_trajectories(curves.assign(conf_low=-0.7, conf_high=1000.0), observed, "age")
    low, high = facet.opts.get().kwargs["ylim"]
    assert low < -0.7 and high < 6


def test_boxes_mark_the_quartiles_whiskers_and_outliers():
    layout = plot_boxes(pd.DataFrame({"y": [1, 2, 3, 4, 100, np.nan]}), None, "y")
    (strokes,) = layout.traverse(lambda element: element.data, [hv.Segments])
    assert sorted(strokes.query("y == y_end and x != x_end")["y"]) == [2, 3, 4]
    assert strokes["y"].min() == 1
    assert layout.traverse(lambda points: points.dimension_values("y").tolist(), [hv.Scatter]) == [[100]]


FRAME = pd.DataFrame({TEXT: TEXT, f"x{TEXT}": [1, 2, 3], f"y{TEXT}": [1.0, np.nan, 2.0]})
DRAWINGS = {
    "lines": (partial(plot_lines, FRAME, TEXT, f"y{TEXT}", colour=TEXT, facet=TEXT), 6),
    "boxes": (partial(plot_boxes, FRAME, TEXT, f"y{TEXT}", colour=TEXT, facet=TEXT), 6),
    "scatter": (partial(plot_scatter, FRAME, f"x{TEXT}", f"y{TEXT}", colour=TEXT, reference=0), 4),
    "heat map": (partial(plot_heat_map, pd.DataFrame([[1.0, np.nan]], [TEXT], [TEXT, "b"])), 2),
    "trajectories": (partial(plot_trajectories, *trajectories(TEXT), TEXT), 3),
}


@pytest.mark.parametrize("kind", DRAWINGS)
def test_figures_save_with_users_text_intact_and_render_in_bokeh(kind, tmp_path):
    drawing, places = DRAWINGS[kind]
    svg = save_figure(drawing, tmp_path, "figure")
    words = [element.text for element in ElementTree.parse(svg).iterfind(".//{*}text")]
    assert sum(TEXT in word for word in words) == places
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    legends = list(hv.render(drawing()).select({"type": Legend}))
    assert len(legends) == (kind != "heat map")


def test_bokeh_finds_no_maths_delimiters():
    safe = inert(r"$$$a$$ \(b\) \[c\]", "bokeh")
    assert not any(delimiter in safe for delimiter in ("$$", r"\(", r"\["))


def test_many_series_get_distinct_colours():
    assert len(set(palette(20))) == 20


def test_bad_requests_are_refused(means):
    with pytest.raises(InputError, match="back end"):
        plot_lines(means, "n", "y", backend="plotly")
    with pytest.raises(InputError, match="no rows"):
        plot_lines(means.head(0), "n", "y")
    with pytest.raises(InputError, match="at most 60 facets"):
        plot_lines(pd.DataFrame({"x": range(61)}), "x", "x", facet="x")


@pytest.mark.parametrize("columns", ["abc", "abcd"])
def test_long_outcome_names_stay_inside_the_figure_and_apart(columns):
    names = [
        "Mini-Mental State Examination total score (0-30 points)",
        "Systolic blood pressure, seated, mmHg",
    ]
    curves, observed = trajectories("y")
    grid = pd.concat([curves.assign(outcome=name, facet=facet) for name in names for facet in columns])
    figure = hv.render(plot_trajectories(grid, observed, "age", "matplotlib"), backend="matplotlib")
    figure.draw_without_rendering()
    labels = [axes.yaxis.label for axes in figure.axes[:: len(columns)]]
    assert [label.get_text().replace("\n", " ") for label in labels] == names
    upper, lower = (label.get_window_extent() for label in labels)
    assert lower.y1 < upper.y0 and upper.y1 < figure.bbox.y1
