"""Estimates against the truth: a row per parameter of one fit, and their summary over replications."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lgmix.data.checks import as_names
from lgmix.errors import InputError
from lgmix.inference.classification import match_classes
from lgmix.kernels.jit import Ints
from lgmix.study.design import Row
from lgmix.study.population import Population, true_classes

_ESTIMATES = ["estimate", "conf_low", "conf_high"]
_NEEDED = ["replication", "parameter", "deviation", "covered", "significant", "status"]


def matched_classes(fit: Any, population: Population) -> Ints:
    """The true class of each fitted class, from 0: the pairing under which most subjects agree."""
    if fit.n_classes != population.n_classes:
        raise InputError(
            f"A fit with {fit.n_classes} classes cannot be matched to {population.n_classes} true ones. "
            "Fit `population.n_classes` classes."
        )
    return match_classes(true_classes(fit.panel), fit.assigned, fit.n_classes)


def recovery(fit: Any, population: Population) -> list[Row]:
    """A result row for each parameter that has a true value, given a fit to a sample of the population.

    A parameter that only one side shares between classes is compared with each class's value on the other.
    """
    numbers = dict(enumerate(matched_classes(fit, population) + 1, 1))
    params = _against_first_class(fit.params.assign(matched=fit.params["class"].map(numbers)), numbers[1])
    pairs = population.params.merge(params.drop(columns="class"), on=["component", "term"])
    pairs = pairs[(pairs["class"] == pairs["matched"].astype("Int64")).fillna(True)]
    status, rows = "ok" if fit.converged else "not_converged", []
    for pair in pairs.to_dict("records"):
        truth, estimate, low, high = (pair[name] for name in ("truth", *_ESTIMATES))
        number = pair["matched"] if pd.isna(pair["class"]) else pair["class"]
        # The intervals of shares and variances cannot include 0, so they test nothing.
        is_positive = pair["component"] in ("weight", "residual") or pair["term"].startswith("var(")
        has_interval = low <= high
        rows.append(
            {
                "parameter": f"{pair['component']} {pair['term']}"
                + ("" if pd.isna(number) else f", class {number:.0f}"),
                "truth": truth,
                "estimate": estimate,
                "deviation": estimate - truth,
                "covered": low <= truth <= high if has_interval else None,
                "significant": not low <= 0 <= high if has_interval and not is_positive else None,
                "status": status,
            }
        )
    return rows


def _against_first_class(params: pd.DataFrame, reference: int) -> pd.DataFrame:
    """Membership logits against true class 1, where the fit's own reference is true class `reference`."""
    is_logit = params["component"] == "membership"
    if reference == 1 or not is_logit.any():
        return params
    logits = params[is_logit]
    first, others = logits[logits["matched"] == 1], logits[logits["matched"] != 1]
    flipped = first.assign(
        matched=reference,
        estimate=-first["estimate"],
        conf_low=-first["conf_high"],
        conf_high=-first["conf_low"],
    )
    # The table lacks the covariance of two logits, so their difference gets no interval.
    differences = others["estimate"] - first.set_index("term")["estimate"][others["term"]].to_numpy()
    others = others.assign(estimate=differences, conf_low=np.nan, conf_high=np.nan)
    return pd.concat([params[~is_logit], flipped, others])


def performance(results: pd.DataFrame, within: str | Sequence[str] | None = None) -> pd.DataFrame:
    """Bias, RMSE, coverage and power of each parameter in each condition, with Monte Carlo errors.

    `results` is a study's frame of `recovery` rows. `within` names the columns besides `parameter` that tell
    one dataset's rows apart (default: `method`, if there is one).
    """
    if within is None:
        within = ["method"] if "method" in results else []
    within = as_names(within)
    if missing := [name for name in [*_NEEDED, *within] if name not in results]:
        raise InputError(
            f"The results lack {', '.join(missing)}. Return the rows of `lgmix.recovery` from `analyse`, "
            "and check `status` in case every replication failed."
        )
    factors = list(results.columns[: results.columns.get_loc("replication")])
    within = [name for name in dict.fromkeys([*within, "parameter"]) if name not in factors]
    if results.dropna(subset="parameter").duplicated([*factors, "replication", *within]).any():
        raise InputError(
            "A dataset has several rows for one parameter. Name what tells them apart in `within`."
        )
    table = []
    for _, condition in results.groupby(factors or np.zeros(len(results)), sort=False):
        replications = condition["replication"].nunique()
        estimated = condition.dropna(subset="parameter")
        for _, rows in condition.groupby(within, sort=False, dropna=False):
            keys = rows[[*factors, *within]].astype(object).iloc[0]
            known = keys[within].dropna()
            # Failures count in their parameters' lines, and get their own only where nothing was estimated.
            if pd.isna(keys["parameter"]) and estimated[known.index].eq(known).all(axis=1).any():
                continue
            table.append({**keys, **_summary(rows, replications)})
    return pd.DataFrame(table)


def _summary(rows: pd.DataFrame, replications: int) -> dict[str, float]:
    deviations, covered, significant = (
        rows[name].astype(float).dropna() for name in ("deviation", "covered", "significant")
    )
    squares = deviations**2
    rmse = math.sqrt(squares.mean())
    return {
        "replications": replications,
        "failed": replications - len(deviations),
        "not_converged": int((rows["status"] == "not_converged").sum()),
        "no_interval": len(deviations) - len(covered),
        "bias": deviations.mean(),
        "bias_mce": deviations.sem(),
        "rmse": rmse,
        "rmse_mce": squares.sem() / (2 * rmse) if rmse else 0.0,  # by the delta method
        "coverage": covered.mean(),
        "coverage_mce": covered.sem(ddof=0),
        "power": significant.mean(),
        "power_mce": significant.sem(ddof=0),
    }
