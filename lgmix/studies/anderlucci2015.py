"""The simulation studies of covariance pattern mixtures in Anderlucci and Viroli's (2015) supplement."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lgmix.errors import FitError
from lgmix.inference.classification import match_classes
from lgmix.models.pattern.fit import PatternFit
from lgmix.models.pattern.model import CovariancePatternMixture
from lgmix.models.selection import Selection
from lgmix.studies.anderlucci2015_population import (
    CLASSES,
    FORMULAS,
    PROCESSES,
    Dataset,
    Parameters,
    generate,
)
from lgmix.study.design import Condition, Presentation, Row, Study

CRITERIA = ("bic", "aic")
CLASS_COUNTS = (2, 3, 4)
# Giving `starts` makes `select` search every candidate in full. Without it, only those near the best BIC
# would be, and these studies read the losers too.
STARTS = 20


def misclassification(fit: PatternFit, dataset: Dataset) -> Row:
    matched = match_classes(dataset.classes, fit.assigned, CLASSES)[fit.assigned]
    return {"misclassification": np.mean(matched != dataset.classes)}


def inaccuracy(fit: PatternFit, dataset: Dataset) -> Row:
    """The supplement's gammas: absolute errors per entry, with classes matched to the truth."""
    fitted_class = np.argsort(match_classes(dataset.classes, fit.assigned, CLASSES))
    gammas = {}
    for name, true in zip(Parameters._fields, dataset.truth, strict=True):
        estimate = getattr(fit, name).to_numpy().reshape(true.shape)[fitted_class]
        errors = np.abs(estimate - true)
        if name == "U":
            # Beyond the larger order, estimate and truth are both zero by construction.
            size, order = true.shape[1], max(dataset.true_order, fit.model.options["order"])
            errors = errors[:, np.tri(size, k=-1) > np.tri(size, k=-1 - order)]
        gammas[f"gamma_{name.lower()}"] = errors.mean()
    return gammas | misclassification(fit, dataset)


def _orders(dataset: Dataset) -> list[int]:
    """From GAR(1) to the unrestricted Phi."""
    return list(range(1, len(dataset.panel.occasions)))


def _search(
    dataset: Dataset,
    condition: Condition,
    rng: np.random.Generator,
    orders: Sequence[int],
    class_counts: Sequence[int] = (CLASSES,),
) -> Selection:
    model = CovariancePatternMixture(FORMULAS[condition["means"]], "GAR", orders, "VVV")
    return model.select(dataset.panel, class_counts, int(rng.integers(2**63)), starts=condition["starts"])


def best_of(
    choice: Selection, candidates: Iterable[tuple[int, int]], criterion: str = "bic"
) -> tuple[PatternFit | None, Row]:
    """The best of these (classes, order) that has a fit, and a status that speaks for them all."""
    fits, report = [], {}
    for n_classes, order in candidates:
        try:
            fits.append(choice.fit(n_classes, order=order))
        except FitError as error:
            report = {"status": "candidate_failed", "error_message": str(error)}
    if not fits:
        return None, report | {"status": "failed"}
    status = "ok" if all(fit.converged for fit in fits) else "not_converged"
    return min(fits, key=lambda fit: fit.criterion(criterion)), report or {"status": status}


def _each_order(
    choice: Selection, dataset: Dataset, orders: Sequence[int], measure: Callable[[PatternFit, Dataset], Row]
) -> list[Row]:
    rows = []
    for order in orders:
        fit, report = best_of(choice, [(CLASSES, order)])
        rows.append({"order": order, **(measure(fit, dataset) if fit else {}), **report})
    return rows


def choose_order(dataset: Dataset, condition: Condition, rng: np.random.Generator) -> list[Row]:
    orders = _orders(dataset)
    choice, rows = _search(dataset, condition, rng, orders), []
    for criterion in CRITERIA:
        fit, report = best_of(choice, [(CLASSES, order) for order in orders], criterion)
        row: Row = {"criterion": criterion}
        if fit:
            row |= {"chosen_order": fit.model.order, "correct": fit.model.order == dataset.true_order}
        rows.append(row | report)
    return rows


def classify(dataset: Dataset, condition: Condition, rng: np.random.Generator) -> list[Row]:
    orders = _orders(dataset)
    return _each_order(_search(dataset, condition, rng, orders), dataset, orders, misclassification)


def estimate_at_true_order(dataset: Dataset, condition: Condition, rng: np.random.Generator) -> list[Row]:
    orders = [dataset.true_order]
    return _each_order(_search(dataset, condition, rng, orders), dataset, orders, inaccuracy)


def estimate_at_every_order(dataset: Dataset, condition: Condition, rng: np.random.Generator) -> list[Row]:
    orders = _orders(dataset)
    return _each_order(_search(dataset, condition, rng, orders), dataset, orders, inaccuracy)


def choose_classes(dataset: Dataset, condition: Condition, rng: np.random.Generator) -> list[Row]:
    orders = _orders(dataset)
    choice, rows = _search(dataset, condition, rng, orders, CLASS_COUNTS), []
    for order in orders:
        for criterion in CRITERIA:
            fit, report = best_of(choice, [(count, order) for count in CLASS_COUNTS], criterion)
            row: Row = {"order": order, "criterion": criterion}
            if fit:
                row |= {"chosen_classes": fit.n_classes, "correct": fit.n_classes == CLASSES}
                row["smallest_class"] = np.bincount(fit.assigned, minlength=fit.n_classes).min()
            rows.append(row | report)
    return rows


LABELS = {
    "n": "Sample size",
    "process": "True process",
    "gar1_t6": "GAR(1), 6 occasions",
    "gar3_t6": "GAR(3), 6 occasions",
    "gar3_t8": "GAR(3), 8 occasions",
    "means": "Class means",
    "separated": "Separated",
    "overlapping": "Overlapping",
    "true_order": "True order",
    "order": "Fitted order",
    "criterion": "Criterion",
    "measure": "Measure",
    "source": "Source",
    "bic": "BIC",
    "aic": "AIC",
    "correct": "Proportion correct",
    "misclassification": "Misclassification rate",
    "gamma_theta": "Error of Theta",
    "gamma_u": "Error of U",
    "gamma_d": "Error of D",
    "gamma_omega": "Error of Omega",
}


def _study(
    name: str,
    title: str,
    analyse: Callable[[Dataset, Condition, np.random.Generator], list[Row]],
    factors: dict[str, list[Any]],
    settings: dict[str, Any],
    within: list[str],
    measures: list[str],
) -> Study:
    return Study(
        name=f"anderlucci2015-{name}",
        factors=factors,
        replications=100,
        generate=generate,
        analyse=analyse,
        settings=settings | {"starts": STARTS},
        presentation=Presentation(
            f"Anderlucci and Viroli (2015): {title}", within=within, measures=measures, labels=LABELS
        ),
    )


_ALL = [
    _study(
        "order",
        "recovering the order",
        choose_order,
        factors={"process": list(PROCESSES), "n": [50, 100, 500]},
        settings={"means": "separated", "outcomes": 4},
        within=["criterion"],
        measures=["correct"],
    ),
    _study(
        "misclassification",
        "misclassification",
        classify,
        factors={"means": ["separated", "overlapping"], "n": [50, 100, 200]},
        settings={"true_order": 1, "occasions": 6, "outcomes": 4},
        within=["order"],
        measures=["misclassification"],
    ),
    _study(
        "accuracy",
        "accuracy of the covariances",
        estimate_at_true_order,
        factors={"means": ["separated", "overlapping"], "true_order": [1, 3], "n": [50, 100, 500]},
        settings={"occasions": 6, "outcomes": 4},
        within=[],
        measures=["gamma_u", "gamma_d", "gamma_omega"],
    ),
    _study(
        "wrong-order",
        "accuracy under a wrong order",
        estimate_at_every_order,
        factors={"n": [200, 1000]},
        settings={"means": "covariates", "true_order": 3, "occasions": 6, "outcomes": 3},
        within=["order"],
        measures=["gamma_theta", "gamma_omega", "gamma_d", "gamma_u"],
    ),
    _study(
        "classes",
        "the number of classes under a wrong order",
        choose_classes,
        factors={"true_order": [3, 5]},
        settings={"n": 200, "means": "separated", "occasions": 6, "outcomes": 3},
        within=["order", "criterion"],
        measures=["correct"],
    ),
]
STUDIES = {study.name: study for study in _ALL}
