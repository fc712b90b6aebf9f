import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from lgmix.display.summary import Summary, format_value, table_text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.234e-9, "1.23e-09"),
        (0.00012346, "0.0001235"),
        (-0.5, "-0.5000"),
        (-1234567.891, "-1234567.89"),
        (0.0, "0"),
        (np.inf, "inf"),
        (np.nan, ""),
        (pd.NA, ""),
        (None, ""),
        (np.int64(7), "7"),
        (np.True_, "yes"),
        ("007", "007"),
    ],
)
def test_values_are_formatted(value, text):
    assert format_value(value) == text


def test_a_table_shows_its_labels_and_keeps_counts_whole():
    table = pd.DataFrame({"count": [12, np.nan], "share": [0.25, 0.75]}, index=pd.Index([1, 2], name="class"))
    assert table_text(table).splitlines() == [
        "class  count   share",
        "    1     12  0.2500",
        "    2         0.7500",
    ]


def test_text_is_literal_in_a_terminal_and_escaped_in_a_notebook():
    text = "<script>$x$ {0}"
    table = pd.DataFrame({text: [text]}, index=[text])
    summary = Summary(text, {text: text}, {text: table, "empty": pd.DataFrame()}, [text])
    assert str(summary).count(text) == 8
    html = summary._repr_html_()
    assert html.count("&lt;script&gt;") == 8
    assert "<script>" not in html
    assert "$x$" not in html


def test_no_plotting_library_loads_until_a_figure_is_drawn():
    code = (
        "import sys, lgmix.display.summary, lgmix.display.facets, lgmix.display.trajectories;"
        "print({'holoviews', 'bokeh', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_numbers_that_are_written_out_stand_to_the_right():
    table = pd.DataFrame({"p value": ["<0.001", "0.04"], "terms": ["a", "0.5"]})
    assert table_text(table).splitlines()[1:] == [" <0.001  a", "   0.04  0.5"]
