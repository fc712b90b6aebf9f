"""The elbow plot of a selection."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from lgmix.display.facets import plot_lines
from lgmix.inference.criteria import CRITERIA


def passes_over(table: pd.DataFrame, criterion: str | None) -> bool:
    """Whether a row of a selection's table has a lower information criterion than the chosen one."""
    return criterion in CRITERIA and bool(table[criterion].min() < table[criterion][table["chosen"]].min())


def plot_criteria(
    table: pd.DataFrame, criteria: Sequence[str], criterion: str, chosen: int, backend: str = "bokeh"
) -> Any:
    """Each of the `criteria` at its best against `n_classes`. `criterion` chose `chosen` classes."""
    best = table.groupby("n_classes")[[name for name in criteria if name in table]].min().reset_index()
    values = best.melt("n_classes", var_name="criterion").dropna()
    labels = {name: name.upper() for name in (*criteria, criterion)} | {"n_classes": "Classes"}
    labels |= {"criterion": "Criterion", "value": "Lower is better"}
    if criterion == "silhouette":
        labels |= {"silhouette": "Silhouette width", "value": "Higher is better"}
    # ICL gets its own facet: its range is often far wider, and would flatten the other curves.
    titles = {False: "Information criteria", True: "With a penalty for overlap"}
    titles[criterion == "icl"] = f"{labels[criterion]} chooses {chosen}" + (
        ", passing over flagged fits" * passes_over(table, criterion)
    )
    values["facet"] = (values["criterion"] == "icl").map(titles)
    roles: dict[str, Any] = {"colour": "criterion", "facet": "facet", "labels": labels}
    return plot_lines(values, "n_classes", "value", **roles, share_y=False, backend=backend)
