"""The trajectory and residual figures of a fit's report. They draw samples, so their size is bounded."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from lgmix.display.facets import plot_lines, plot_scatter
from lgmix.display.trajectories import plot_trajectories
from lgmix.models.fit import Fit, LikelihoodFit
from lgmix.models.growth.fit import GrowthFit
from lgmix.report.page import Block, Figure

_MAX_FACETS = 12
_MAX_POINTS = 3000
_QUANTILES = 200
_PERIODS = 12
_MIN_IN_PERIOD = 5


def trajectory_figures(fit: Fit) -> tuple[Figure, Figure]:
    """The classes together, and each by itself."""
    curves, observed = fit.plot_data()
    drawn, total = observed["subject"].nunique(), fit.panel.n_subjects
    caption = "Class means" + " with pointwise 95% bands" * isinstance(fit, LikelihoodFit)
    caption += " over the subjects" if drawn == total else f" over a sample of {drawn} of {total:,} subjects"
    caption += ", coloured by their most probable class."
    if set(fit.model.columns(fit.panel)) - {fit.panel.time_name}:
        caption += " Covariates are at their median or commonest value."
    together = _trajectories(fit, "trajectories", curves, observed, caption, fit.curves())
    sizes = np.bincount(fit.assigned, minlength=fit.n_classes)
    titles = {k: f"Class {k} (n = {size:,})" for k, size in enumerate(sizes, start=1)}
    curves, observed = (frame.assign(facet=frame["class"].map(titles)) for frame in (curves, observed))
    caption = "Each class's mean over its own subjects" + ", from the same sample" * (drawn < total) + "."
    return together, _trajectories(fit, "trajectories_by_class", curves, observed, caption)


def every_model_figure(fits: Sequence[Fit]) -> Figure:
    # The bands of a class with a few subjects would hide everything else.
    parts = [fit.plot_data(bands=False) for fit in fits]
    curves = pd.concat(
        [part.assign(n_classes=fit.n_classes) for fit, (part, _) in zip(fits, parts, strict=True)]
    )
    drawn = curves.assign(facet="K = " + curves["n_classes"].astype(str))
    caption = "Class means of the best model with each number of classes, K. Classes are numbered by size."
    return _trajectories(fits[0], "all_models", drawn, parts[0][1].head(0), caption, curves.dropna(axis=1))


def _trajectories(
    fit: Fit,
    name: str,
    curves: pd.DataFrame,
    observed: pd.DataFrame,
    caption: str,
    values: pd.DataFrame | None = None,
) -> Figure:
    outcomes, remark = _outcomes(fit, curves["facet"].nunique() if "facet" in curves else 1)
    drawing = partial(
        plot_trajectories, curves[curves["outcome"].isin(outcomes)], observed, fit.panel.time_name
    )
    return Figure(name, drawing, caption + remark, values)


def _outcomes(fit: Fit, facets_each: int) -> tuple[tuple[str, ...], str]:
    """The outcomes that fit in one figure, and a remark if some do not."""
    names = fit.panel.outcome_names
    drawn = names[: max(1, _MAX_FACETS // facets_each)]
    return drawn, f" Only the first {len(drawn)} of {len(names)} outcomes are drawn." * (drawn != names)


def residual_blocks(fit: Fit) -> list[Block]:
    outcomes, remark = _outcomes(fit, 1)
    # An outcome at a time, since a row for every observation of ten outcomes takes gigabytes.
    digests = [_digest(rows, _MAX_POINTS // len(outcomes)) for rows in _residuals(fit, outcomes)]
    # A figure's labels also rename levels, and an outcome may have the name of a labelled column.
    sample, periods, quantiles = (
        pd.concat(parts, keys=[f"{name} " for name in outcomes], names=["outcome"])
        .reset_index("outcome")
        .reset_index(drop=True)
        for parts in zip(*digests, strict=True)
    )
    total = np.count_nonzero(~np.isnan(fit.panel.values[:, : len(outcomes)]))
    labels = {"class": "Class", "time": fit.panel.time_name, "mean": "Mean residual", "sd": "SD of residuals"}
    labels |= {
        "standard": "Residual, in SDs",
        "fitted": "Fitted value" + ", standardised" * (len(outcomes) > 1),
    }
    labels |= {"normal": "Normal quantile", "excess": "Residual quantile less normal"}
    style: dict[str, Any] = {"facet": "outcome", "labels": labels, "reference": 0.0}
    own_effects = isinstance(fit, GrowthFit) and fit.model.random is not None
    blocks: list[Block] = [
        "A residual is the observed value less the mean of the subject's most probable class"
        f"{' and their predicted random effects' * own_effects}.{remark}",
        Figure(
            "residuals_by_fitted",
            partial(plot_scatter, sample, "fitted", "standard", colour="class", **style),
            "Residuals against fitted values"
            + f", for a sample of {len(sample):,} of {total:,} observations" * bool(len(sample) < total)
            + ". A funnel suggests unequal variances, and a slanting edge a floor or ceiling.",
        ),
    ]
    if len(periods):
        blocks.append(_over_time(fit, periods, style))
    if len(periods) and isinstance(fit, LikelihoodFit):
        caption = (
            "A normal quantile plot, less its diagonal, of residuals scaled within class and period. Normal "
            "residuals lie along zero. A U shows skew; ends that fall on the left and rise on the right, "
            "heavy tails."
        )
        blocks.append(
            Figure(
                "residual_quantiles", partial(plot_scatter, quantiles, "normal", "excess", **style), caption
            )
        )
    return blocks


def _residuals(fit: Fit, outcomes: tuple[str, ...]) -> Iterator[pd.DataFrame]:
    panel, means = fit.panel, fit._fitted()
    few = len(panel.occasions) <= 2 * _PERIODS
    visits = {"class": fit.assigned[panel.subject] + 1, "time": panel.time}
    visits["period"] = panel.time if few else pd.cut(panel.time, _PERIODS, labels=False)
    for observed, fitted in zip(panel.values.T[: len(outcomes)], means.T, strict=False):
        residual = observed - fitted
        if len(outcomes) > 1:  # The facets share an x axis.
            fitted = (pd.Series(fitted) - np.nanmean(observed)) / pd.Series(observed).std()
        yield pd.DataFrame({**visits, "fitted": fitted, "residual": residual}, copy=False)[
            ~np.isnan(observed)
        ]


def _digest(rows: pd.DataFrame, points: int) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Of one outcome's residuals: a sample, their moments by class and period, and quantiles."""
    sample = rows.sample(min(len(rows), points), random_state=np.random.default_rng(0))
    groups = rows.groupby(["class", "period"])
    periods = groups.agg(
        time=("time", "mean"), values=("time", "size"), mean=("residual", "mean"), sd=("residual", "std")
    )
    usable = (periods["values"] >= _MIN_IN_PERIOD) & (periods["sd"] > 0)
    # Pooling unequal variances would pass for heavy tails.
    scaled = rows["residual"] / periods["sd"].where(usable).to_numpy()[groups.ngroup()]
    return (
        sample.assign(standard=sample["residual"] / rows["residual"].std()),
        periods[usable].droplevel("period").reset_index(),
        _quantiles(scaled.dropna()),
    )


def _over_time(fit: Fit, periods: pd.DataFrame, style: dict[str, Any]) -> Figure:
    where = f"over time, where a class has {_MIN_IN_PERIOD} values or more"
    lines = partial(plot_lines, x="time", colour="class", share_y=False, **style)
    values = periods.assign(outcome=periods["outcome"].str[:-1])
    if not (isinstance(fit, GrowthFit) or getattr(fit.model, "mean", None)):
        # With a mean for each occasion, the mean residuals are zero whatever the data.
        return Figure(
            "residuals_by_time", partial(lines, periods, y="sd"), f"The residuals' spread {where}.", values
        )
    margin = 2 * periods["sd"] / np.sqrt(periods["values"])
    bounded = periods.assign(low=periods["mean"] - margin, high=periods["mean"] + margin)
    caption = f"Mean residuals and two standard errors {where}. A trend suggests another shape of curve."
    return Figure(
        "residuals_by_time", partial(lines, bounded, y="mean", low="low", high="high"), caption, values
    )


def _quantiles(scaled: pd.Series) -> pd.DataFrame:
    if not (count := len(scaled)):
        return pd.DataFrame(columns=["normal", "excess"], dtype=float)
    reach = ndtri(0.5 / count)  # Even steps in the normal quantile keep the tails.
    ranks = np.unique((count * ndtr(np.linspace(reach, -reach, _QUANTILES))).astype(int))
    normal = ndtri((ranks + 0.5) / count)
    return pd.DataFrame({"normal": normal, "excess": np.sort(scaled)[ranks] - normal})
