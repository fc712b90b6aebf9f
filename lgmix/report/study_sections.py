"""The sections and figures that any study gets."""

import math
from functools import partial

import numpy as np
import pandas as pd

from lgmix.display.facets import plot_lines
from lgmix.display.style import levels
from lgmix.report.anova import Anova, NoAnovaError, anova
from lgmix.report.means import is_proportion, mean_table
from lgmix.report.page import Block, Facts, Figure, Notice, Section, Table
from lgmix.report.results import Results, whole_dataset_failed

MAX_FIGURES = 40
MAX_FACETS = 12
MAX_SERIES = 16
MAX_CATEGORIES = 40
_TERMS_SHOWN = 10
_TIMES = " \N{MULTIPLICATION SIGN} "


def design_section(results: Results) -> Section:
    manifest = results.manifest
    planned = manifest.replications * math.prod(map(len, manifest.factors.values()))
    done = len(results.rows.drop_duplicates([*manifest.factors, "replication"]))
    blocks: list[Block] = [Notice(note) for note in results.notes]
    if done < planned:
        blocks.append(
            Notice(
                f"This run is unfinished: it holds {done:,} of {planned:,} datasets. Means weight each "
                "condition by the datasets it has so far. Run the study again on this folder to resume."
            )
        )
    facts = {
        "Study": manifest.name,
        "Datasets": f"{done:,}",
        "Replications per condition": f"{manifest.replications:,}",
        "Seed": str(manifest.seed),
    }
    if manifest.settings:
        facts["Settings"] = ", ".join(f"{name} = {value}" for name, value in manifest.settings.items())
    if manifest.environments:
        facts["Computed with"] = "\n".join(
            ", ".join(f"{name} {version}" for name, version in environment.items())
            for environment in manifest.environments
        )
    blocks.append(Facts(facts))
    varied = {**manifest.factors, **{name: levels(results.values[name]) for name in results.within}}
    design = pd.DataFrame(
        [
            (results.label(name), "between" if name in manifest.factors else "within", _some(results, found))
            for name, found in varied.items()
        ],
        columns=["Factor", "Datasets", "Levels"],
    )
    if varied:
        blocks.append(Table("design", design, "What varies, between datasets or within each."))
    return Section("Design", blocks)


def _some(results: Results, found: list) -> str:
    more = f"; and {len(found) - MAX_CATEGORIES} more" if len(found) > MAX_CATEGORIES else ""
    return "; ".join(map(results.label, found[:MAX_CATEGORIES])) + more


def failure_section(results: Results) -> Section:
    rows, within = results.rows, results.within
    lost = whole_dataset_failed(rows, within)
    kept = rows[~lost]
    groups = [kept[name] for name in within] or [np.full(len(kept), "all")]
    statuses = dict.fromkeys(["ok", "not_converged", "failed", *levels(kept["status"])])
    flags = {"rows": pd.Series(True, kept.index)} | {name: kept["status"].eq(name) for name in statuses}
    for measure in results.measures:
        flags[f"{measure} undefined"] = ~np.isfinite(kept[measure].astype(float))
    counts = pd.DataFrame(flags).groupby(groups, observed=True, dropna=False, sort=False).sum()
    blocks: list[Block] = [
        "No dataset is redrawn. A row enters every mean for which it has a finite value, whatever its status."
    ]
    if lost.any():
        blocks.append(
            Notice(f"The whole analysis failed for {lost.sum():,} dataset(s), which are in no mean or ANOVA.")
        )
    caption = "Rows by status, and rows where a measure is undefined or infinite."
    shown = results.shown(counts.rename(columns={"not_converged": "not converged"}))
    blocks.append(Table("failures", counts, caption, shown))
    # The runner's messages are in `error`, unless the study uses that name for something else.
    messages = rows.drop(columns=list(results.values), errors="ignore").filter(["error_message", "error"])
    if messages.notna().any(axis=None):
        reasons = messages.iloc[:, 0].value_counts().rename("rows").reset_index()
        blocks.append(Table("error_messages", reasons, "Why analyses failed.", rows=5))
    return Section("Failures and undefined measures", blocks)


def figure_name(measure: str, factor: str | None) -> str:
    return f"{measure}_by_{factor}" if factor else measure


def means_figure(results: Results, measure: str, factor: str | None = None) -> Figure | Table:
    """The measure against the study's x, in a colour per method and a facet per level of `factor`."""
    within = [name for name in results.within if results.values[name].nunique() > 1]
    colour = "method" if "method" in within else next(iter(within), None)
    facets = [name for name in within if name != colour] + ([factor] if factor else [])
    x = results.x or colour
    colour = None if colour == x else colour
    by = [name for name in (x, colour, *facets) if name]
    table = mean_table(results.values, measure, by, results.factors)
    what = results.label(measure) + (f" by {results.listed(by)}" if by else "")

    low, high = f"{measure} (low)", f"{measure} (high)"
    points = table[["mean", "conf_low", "conf_high"]].set_axis([measure, low, high], axis=1)
    points = points.reset_index(drop=not by)
    facet = " / ".join(facets) or None
    if len(facets) > 1:
        points = points.sort_values(facets, kind="stable")
        parts = [[f"{results.label(name)}: {results.label(v)}" for v in points[name]] for name in facets]
        points[facet] = [", ".join(part) for part in zip(*parts, strict=True)]
    name = figure_name(measure, factor)
    limits = [(facet, MAX_FACETS), (colour, MAX_SERIES)]
    limits += [(x, MAX_CATEGORIES)] if x and points[x].dtype.kind not in "iuf" else []
    if any(column and points[column].nunique() > limit for column, limit in limits):
        return Table(name, table, f"{what}: too many levels for a figure.", results.shown(table), rows=12)

    if is_proportion(results.values[measure]):
        bars = "Bars are 95% Wilson intervals."
    elif table["conf_low"].notna().any():
        bars = "Bars are 95% Monte Carlo intervals."
    else:
        bars = "One value per condition gives no Monte Carlo interval."
    drawing = partial(
        plot_lines, points, x, measure, low=low, high=high, colour=colour, facet=facet, labels=results.labels
    )
    # Rows that are different quantities, such as parameters, need not share a scale.
    drawing = partial(drawing, share_y=len(within) < 2)
    return Figure(name, drawing, f"{what}. {bars}", table)


def measure_section(results: Results, measure: str) -> Section:
    """Means, figures and ANOVA. When figures are many, the factors with the largest effects get them."""
    values, name = results.values, results.label(measure)
    defined = values[measure].dropna()
    if defined.empty:
        return Section(name, ["This measure is undefined in every row."])
    overall = mean_table(values, measure, results.within, results.factors)
    blocks: list[Block] = [
        Table(f"{measure}_overall", overall, "Over all conditions.", _shown(results, overall))
    ]
    if defined.nunique() == 1:
        return Section(name, [f"This measure is {defined.iloc[0]:g} wherever it is defined.", *blocks])

    others = [factor for factor in results.factors if factor != results.x]
    try:
        effects = anova(values, measure, results.factors, results.within)
        analysis = _anova_blocks(results, measure, effects)
        ranked = [factor for term in effects.table["term"] for factor in term if factor in others]
    except NoAnovaError as reason:
        analysis, ranked = [f"There is no ANOVA, because {reason}."], []
    room = max(MAX_FIGURES // len(results.measures) - 1, 0)
    drawn = list(dict.fromkeys([*ranked, *others]))[:room]
    if results.x or len(overall) > 1:
        facets = [None, *(factor for factor in others if factor in drawn)]
        blocks += [means_figure(results, measure, factor) for factor in facets]
    if undrawn := [factor for factor in others if factor not in drawn]:
        blocks.append(f"To keep the page short, there is no figure for {results.listed(undrawn)}.")
    blocks += analysis
    if isinstance(analysis[0], Table) and (overall["datasets"] == 0).any():
        blocks.append(f"The ANOVA leaves out each {results.listed(results.within)} that never has a value.")
    if results.factors:
        cells = mean_table(values, measure, [*results.factors, *results.within], [])
        blocks.append(Table(f"{measure}_conditions", cells, "The mean in every condition.", rows=0))
    return Section(name, blocks)


def _shown(results: Results, means: pd.DataFrame) -> pd.DataFrame:
    headings = ["Mean", "Monte Carlo error", "95% from", "to", "Datasets"]
    return results.shown(means).set_axis(headings, axis=1)


def _anova_blocks(results: Results, measure: str, effects: Anova) -> list[Block]:
    table = effects.table
    total = len(results.rows.drop_duplicates([*results.manifest.factors, "replication"]))
    caption = (
        f"ANOVA of {results.label(measure)}, largest effect first, on {effects.datasets:,} datasets "
        f"({total - effects.datasets:,} left out for an undefined value). η² is the share of all variation; "
        "partial η² sets a term against its own error. Type III sums of squares, and p with the "
        "Greenhouse\N{EN DASH}Geisser correction."
    )
    shown = pd.DataFrame(
        {
            "Term": [_TIMES.join(map(results.label, term)) for term in table["term"]],
            "Error": [_TIMES.join(term).replace(" ", "\N{NO-BREAK SPACE}") for term in table["stratum"]],
            "η²": table["eta_squared"].map("{:.4f}".format),
            "Partial η²": table["partial_eta_squared"].map("{:.4f}".format, na_action="ignore"),
            "F": table["F"],
            "df": table["df"],
            "Error df": table["error_df"],
            "p": table["p_value"].map(lambda p: "<0.001" if p < 0.001 else f"{p:.3f}", na_action="ignore"),
        }
    )
    stored = table.assign(term=table["term"].map(":".join), stratum=table["stratum"].map(":".join))
    return [Table(f"{measure}_anova", stored, caption, shown, _TERMS_SHOWN), *effects.notes]
