"""Estimates as tidy tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lgmix.data.panel import Panel
from lgmix.inference.wald import Z_95, wald_columns
from lgmix.kernels.jit import Floats


def rows_of(
    component: str,
    terms: Sequence[str],
    estimates: Floats,
    variances: Floats | None = None,
    first_class: int = 1,
) -> pd.DataFrame:
    """`estimates` is (classes, terms), or (terms,) for what all classes share, whose class is missing."""
    classes = (
        np.arange(len(estimates)).repeat(len(terms)) + first_class
        if estimates.ndim == 2
        else [None] * len(terms)
    )
    labels = {"component": component, "class": pd.array(classes, dtype="Int64")}
    return pd.DataFrame(
        {
            **labels,
            "term": np.resize(np.array(terms, object), estimates.size),
            **wald_columns(estimates, variances),
        }
    )


def covariance_rows(
    component: str, names: Sequence[str], matrices: Floats, variances: Floats | None = None
) -> pd.DataFrame:
    rows, columns = np.tril_indices(len(names))
    terms = [
        f"var({names[a]})" if a == b else f"cov({names[b]}, {names[a]})"
        for a, b in zip(rows.tolist(), columns.tolist(), strict=True)
    ]
    return rows_of(
        component,
        terms,
        matrices[..., rows, columns],
        None if variances is None else variances[..., rows, columns],
    )


def parameter_table(*parts: pd.DataFrame) -> pd.DataFrame:
    """Intervals for shares and variances are made on the logit and log scales, so they stay in range."""
    table = pd.concat([part for part in parts if len(part)], ignore_index=True).astype({"term": "str"})
    estimate, error = table["estimate"].to_numpy(), table["std_error"].to_numpy()
    share = (table["component"] == "weight").to_numpy() & (estimate < 1)
    variance = (table["component"] == "residual") | (
        (table["component"] == "random") & table["term"].str.startswith("var(")
    )
    with np.errstate(all="ignore"):
        for name, margin in (("conf_low", -Z_95 * error), ("conf_high", Z_95 * error)):
            odds_against = (1 - estimate) / estimate * np.exp(-margin / (estimate * (1 - estimate)))
            table[name] = np.select(
                [share, variance], [1 / (1 + odds_against), estimate * np.exp(margin / estimate)], table[name]
            )
    return table


def curve_table(panel: Panel, times: Floats, means: Floats, variances: Floats | None = None) -> pd.DataFrame:
    """From (classes, times, outcomes)."""
    k, t, outcome = np.indices(means.shape).reshape(3, -1)
    labels = {"outcome": np.array(panel.outcome_names)[outcome], "class": k + 1, "time": times[t]}
    return pd.DataFrame(labels | wald_columns(means, variances))


def time_names(times: Floats) -> list[str]:
    """Six digits, or as many as tell the times apart: dates such as 20240131 need more."""
    for digits in range(6, 18):
        if len(set(names := [f"{time:.{digits}g}" for time in times])) == len(times):
            break
    return names


def cell_names(panel: Panel) -> list[str]:
    return [f"{outcome}[{time}]" for time in time_names(panel.occasions) for outcome in panel.outcome_names]
