"""The parts of a fit's report on the chosen model and those it was chosen from."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lgmix.data.checks import counted
from lgmix.display.criteria import passes_over, plot_criteria
from lgmix.models.fit import Fit, LikelihoodFit
from lgmix.models.growth.designs import TIME
from lgmix.models.selection import Selection
from lgmix.report.fit_figures import every_model_figure, residual_blocks, trajectory_figures
from lgmix.report.page import Block, Facts, Figure, Notice, Section, Table

_COMPONENTS = {
    "weight": "The model's class shares, which can differ from the shares of assigned subjects.",
    "membership": "Log odds of each class against class 1.",
    "trajectory": "Each class's coefficients.",
    "common": "Coefficients common to all classes.",
    "random": "Variances and covariances of the random effects.",
    "residual": "Residual variances.",
    "time_score": "Time scores. Those of the first two occasions are fixed at 0 and 1.",
    "mean": "Class means at each occasion.",
    "covariance": "Variances and covariances within each class.",
    "Theta": "Theta: each class's regression coefficients.",
    "U": "U: minus the regression of each occasion on earlier ones.",
    "D": "D: innovation variances.",
    "Omega": "Omega: covariances of the outcomes, scaled to determinant 1 in each class or, where the "
    "classes share U and D, in the geometric mean over classes.",
}
_FEW_MODELS, _MODEL_ROWS = 30, 200


def specification(fit: Fit) -> dict[str, Any]:
    """The model's options, with the defaults that depend on the data spelt out."""
    options = {
        name: fit.panel.time_name if value == TIME else value for name, value in asdict(fit.model).items()
    }
    if options.get("mean", "") is None:
        options["mean"] = "one per occasion"
    return {name: "none" if value is None else value for name, value in options.items()}


def chosen_by(tried: pd.DataFrame, criterion: str | None) -> str:
    others = {
        None: "Only one model was fitted.",
        "silhouette": "The largest mean silhouette width.",
        "blrt": "The bootstrap likelihood-ratio test of each number of classes against one fewer.",
    }
    but = ", passing over the flagged fits that Models tried names" * passes_over(tried, criterion)
    return others.get(criterion, f"The lowest {str(criterion).upper()}{but}.")


def starts_used(fit: Fit) -> str:
    record = fit.search
    finished = sum(found.starts for found in record.maxima)
    return (
        f"{counted(record.n_starts, 'start')}, of which {finished} ran to the end, {fit.n_best} reached the "
        f"reported solution and {record.n_collapsed} collapsed."
    )


def selection_notes(selection: Selection) -> list[str]:
    """What to know about the choice, without the flags of the chosen fit."""
    flags = tuple(selection.best.flags.values())
    return [note for note in selection.notes if not note.endswith(flags)]


def result_section(fit: Fit, tried: pd.DataFrame, criterion: str | None) -> Section:
    facts = {
        "Method": type(fit.model).__name__,
        "Options": "; ".join(f"{name}: {value}" for name, value in specification(fit).items()),
        "Classes": f"{fit.n_classes}, with {' + '.join(f'{size:,}' for size in _sizes(fit))} subjects",
        "Chosen by": chosen_by(tried, criterion),
    }
    if isinstance(fit, LikelihoodFit):
        facts["Fit"] = f"Log-likelihood {fit.loglik:.3f} with {fit.n_params} parameters; BIC {fit.bic:.2f}"
        facts["Fit"] += f"; entropy {fit.entropy:.3f}" * (fit.n_classes > 1)
    together, apart = trajectory_figures(fit)
    notices = [Notice(text) for text in fit.flags.values()]
    return Section("Result", [Facts(facts), *notices, together, *([apart] if fit.n_classes > 1 else [])])


def models_section(fit: Fit, tried: pd.DataFrame, selection: Selection | None) -> Section:
    fits = [one.fit if one.solution else None for one in selection.candidates] if selection else [fit]
    counts = sorted({one.n_classes for one in fits if one})
    best = [selection.fit(count) for count in counts] if selection else [fit]
    leading = pd.Series([one is fit or one in best for one in fits])
    keys = tried[["n_classes", *fit.model.options]].rename(columns={"n_classes": "K"})
    keys.insert(0, "", ["*" * (one is fit) for one in fits])
    quality = tried.filter(["blrt_p", "entropy", "smallest_class", "starts", "n_best", "flags"])
    criteria = tried.drop(columns=["n_classes", *fit.model.options, *quality, "converged"]).drop(
        columns="chosen", errors="ignore"
    )
    sizes = pd.DataFrame(
        [dict(enumerate(_sizes(one), start=1)) if one else {} for one in fits], dtype="Int64"
    )
    search = keys.join(quality.drop(columns="smallest_class").dropna(axis=1, how="all"))
    search.insert(
        keys.shape[1], "subjects", [" + ".join(map(str, _sizes(one))) if one else "" for one in fits]
    )

    blocks: list[Block] = [Notice(note) for note in selection_notes(selection)] if selection else []
    caption = "Every model, by its number of classes, K. A star marks the chosen one."
    if isinstance(fit, LikelihoodFit):
        caption += " Lower information criteria are better."
    blocks.append(Table("selection", tried, caption, keys.join(criteria), rows=_MODEL_ROWS))
    caption = "Subjects assigned to each class, and the number of starts that reached the best value, n_best."
    if selection and selection.draws:
        caption += f" blrt_p tests K classes against K - 1, with {selection.draws:,} bootstrap draws."
        leading |= tried["blrt_p"].notna()
    if len(fits) > _FEW_MODELS:
        search, caption = search[leading], f"{caption} These are the leading models; the files have all."
    all_sizes = tried[["n_classes", *fit.model.options]].join(sizes.add_prefix("class_"))
    blocks.append(Table("class_sizes", all_sizes, caption, search))
    if selection and len(counts) > 1:
        caption = "The best value of each criterion for each number of classes."
        elbow = partial(plot_criteria, tried, selection.model.criteria, selection.criterion, fit.n_classes)
        blocks += [Figure("criteria", elbow, caption), every_model_figure(best)]
    return Section("Models tried", blocks)


def _sizes(fit: Fit) -> list[int]:
    return np.bincount(fit.assigned, minlength=fit.n_classes).tolist()


def estimates_section(fit: Fit) -> Section:
    blocks: list[Block] = []
    if isinstance(fit, LikelihoodFit):
        blocks.append("Intervals are 95%, and take the model as given. Estimates without a class are shared.")
    for component, rows in fit.params.groupby("component", sort=False):
        rows = rows.drop(columns="component")
        caption = _COMPONENTS.get(str(component), f"{component}.")
        shown = rows.dropna(axis=1, how="all")
        if list(shown) == ["class", "term", "estimate"] and not shown.duplicated(["class", "term"]).any():
            shown = shown.pivot(index="term", columns="class", values="estimate")
            shown = shown.loc[rows["term"].unique()].add_prefix("class ")
            if (zero := (shown == 0).all(axis=1)).any():
                shown, caption = shown[~zero], f"{caption} Those not shown are 0."
        blocks.append(Table(f"estimates_{component}", rows, caption, shown))
    return Section(
        "Estimates", [*blocks, Table("estimates", fit.params, "All estimates in one file.", rows=0)]
    )


def diagnostics_section(fit: Fit) -> Section:
    blocks: list[Block] = [
        f"The search {'converged' if fit.converged else 'did not converge'}. {starts_used(fit)}",
        Table("maxima", fit.maxima, "The distinct solutions that the starts ended in.", rows=8),
    ]
    if isinstance(fit, LikelihoodFit) and fit.n_classes > 1:
        quality = fit.classification()
        blocks += [
            Table(
                "classification",
                quality.table,
                "Each subject is assigned to their most probable class. Odds of correct classification of 1 "
                "are no better than guessing.",
            ),
            Table(
                "mean_posteriors",
                quality.mean_posteriors.add_prefix("latent "),
                "Mean posterior probability of each latent class, by assigned class.",
                quality.mean_posteriors.add_prefix("latent ").map("{:.4f}".format),
            ),
            Table(
                "error_matrix",
                quality.error_matrix.add_prefix("assigned "),
                "Probability of each assigned class, by latent class.",
                quality.error_matrix.add_prefix("assigned ").map("{:.4f}".format),
            ),
        ]
    return Section("Diagnostics", [*blocks, *residual_blocks(fit)])
