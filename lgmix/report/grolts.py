"""The GRoLTS checklist for reporting latent trajectory studies, in our own words."""

import pandas as pd

from lgmix.models.fit import Fit, LikelihoodFit
from lgmix.models.growth.fit import GrowthFit
from lgmix.report import fit_data
from lgmix.report.fit_models import chosen_by, specification, starts_used
from lgmix.report.page import Section, Table
from lgmix.version import __version__

_OTHER_RUNS = "Add those of your other runs."


def checklist_section(
    fit: Fit, tried: pd.DataFrame, criterion: str | None, predictors: str | None
) -> Section:
    """`tried` is the selection table, and `criterion` is None for a single fit."""
    model, panel = specification(fit), fit.panel
    likelihood, growth = isinstance(fit, LikelihoodFit), isinstance(fit, GrowthFit)
    one_class, one_count = (tried["n_classes"] == 1).any(), tried["n_classes"].nunique() == 1

    def forms(*names: str) -> str:
        values = {name: tried[name].unique() if name in tried else [model.get(name)] for name in names}
        stated = [f"{name}: {', '.join(map(str, values[name]))}" for name in names if name in model]
        return "; ".join(stated) + "." if stated else "This method has no such option."

    covariates = [name for name in dict.fromkeys(fit.model.columns(panel)) if name != panel.time_name]
    # item, what to report, what this page gives, what is left to the author
    rows = [
        ("1", "How time is measured", f"{fit_data.time_coding(panel)}.",
         "Name the unit and what zero means." if panel.time_origin is None else ""),
        ("2", "The mean and spread of time in each wave", f"See {fit_data.TITLE}.",
         "If the occasions are nominal, give the actual times." if panel.has_common_occasions else ""),
        ("3a", "Why values are missing", "The fit assumes missing at random." if likelihood else "",
         "State the mechanism that you believe, and why."),
        ("3b", "Which variables go with missing values", "Follow-up by class only.",
         "Name the variables related to dropout and gaps."),
        ("3c", "How missing values were handled", fit_data.missing_treatment(fit), ""),
        ("4", "How the outcomes are distributed", f"See {fit_data.TITLE}.", ""),
        ("5", "The software", f"lgmix {__version__}.", ""),
        ("6a", "The forms of variation within a class that were tried",
         forms("random") if growth else forms("temporal", "order", "covariance"), _OTHER_RUNS),
        ("6b", "The differences in variance between classes that were tried",
         forms("temporal", "covariance", "residual"), _OTHER_RUNS),
        ("7", "The shapes of curve that were tried",
         forms("trajectory", "latent_basis", "mean") if growth or "mean" in model else "A mean per occasion.",
         _OTHER_RUNS),
        ("8", "The covariates, well enough to repeat the analysis",
         f"In the model: {', '.join(covariates) or 'none'}. Predictors of class: {predictors or 'none'}.",
         "Say how each was measured and coded." if covariates or predictors else ""),
        ("9", "The number of random starts and of final runs", starts_used(fit), ""),
        ("10", "The statistics that chose the model", chosen_by(tried, criterion),
         "Say how you chose the number of classes." if one_count else "Add any reasons of substance."),
        ("11", "How many models were fitted, one class among them",
         f"{len(tried)} here, {'with' if one_class else 'without'} a one-class model.",
         _OTHER_RUNS if one_class else f"Fit one class too. {_OTHER_RUNS}"),
        ("12", "The class sizes of every model", "See Models tried.", ""),
        ("13", "Entropy",
         f"{fit.entropy:.3f}." if isinstance(fit, LikelihoodFit) and fit.n_classes > 1
         else "Undefined for one class and for k-means.", ""),
        ("14a", "A figure of the chosen model's curves", "See Result.", ""),
        ("14b", "Figures of every model's curves",
         "See Result." if one_count else "See Models tried, for the best model with each number of classes.",
         "Draw any other structure that you report." * bool(tried["n_classes"].duplicated().any())),
        ("14c", "Each class's curve over its subjects' trajectories", "See Result.", ""),
        ("15", "The classes in numbers", "See Estimates.", ""),
        ("16", "Access to the code", "See Reproducing this report.",
         "Publish it, with any code that prepared the data."),
    ]  # fmt: skip
    table = pd.DataFrame(rows, columns=["Item", "What to report", "In this report", "Only the author can"])
    source = (
        "The items are paraphrased from van de Schoot, Sijbrandij, Winter, Depaoli and Vermunt (2017), The "
        "GRoLTS-Checklist: Guidelines for reporting on latent trajectory studies, Structural Equation "
        "Modeling 24(3), 451-467."
    )
    caption = "The last column marks what no program can supply."
    return Section("GRoLTS checklist", [source, Table("grolts", table, caption)])
