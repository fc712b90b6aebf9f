"""Martin and von Oertzen (2015): k-means, Gaussian mixtures and growth mixtures on linear growth."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lgmix.data.panel import Panel
from lgmix.errors import InputError
from lgmix.kernels.jit import Ints
from lgmix.mixture import Mixture
from lgmix.models.base import Model
from lgmix.studies.comparison import (
    CLASS_COUNTS,
    DIRECTIONS,
    ERROR_VARIANCE,
    LABELS,
    LOADINGS,
    METHODS,
    RANDOM_EFFECTS,
    TIMES,
    Judge,
    class_means,
    label_mixture,
    method_rows,
)
from lgmix.study.design import Condition, Presentation, Row, Study

Dataset = tuple[Panel, Ints, Mixture]  # the data, its true classes and its population


def generate(condition: Condition, rng: np.random.Generator) -> Dataset:
    n, k = condition["n"], condition["true_classes"]
    means = class_means(condition["pattern"], k, condition["distance"]) @ LOADINGS.T
    covariance = LOADINGS @ RANDOM_EFFECTS @ LOADINGS.T + condition["error_variance"] * np.eye(len(TIMES))
    population = Mixture(np.full(k, 1 / k), means, covariance)
    values, classes = population.sample(n, rng, np.arange(n) * k // n)
    return Panel.from_arrays(values, TIMES), classes, population


def analyse(dataset: Dataset, condition: Condition, rng: np.random.Generator) -> list[Row]:
    if condition["kl"] not in ("quadrature", "monte-carlo"):
        raise InputError(f"The setting kl cannot be {condition['kl']!r}. Use quadrature or monte-carlo.")

    def kl(p: Mixture, q: Mixture) -> float:
        return p.kl(q) if condition["kl"] == "quadrature" else p.kl_monte_carlo(q, rng)[0]

    panel, classes, population = dataset
    judge, seed = Judge(panel, classes, condition["true_classes"], population, kl), int(rng.integers(2**63))

    def score(model: Model) -> Row:
        fit = model.choose(panel, CLASS_COUNTS, seed)
        row = judge.measures(fit)
        if model is METHODS["gmm"]:
            # Averaged over the classes, as lcmm, which the paper used, reports them.
            effects = fit.random_effects(averaged=True).to_numpy()
            row["kl_random_effects"] = judge.divergence(
                label_mixture(effects, classes), label_mixture(effects, fit.assigned)
            )
        return row

    return method_rows(METHODS, score)


_TEXT = Study(
    name="martin2015",
    factors={
        "n": [150, 300, 600, 900, 1200, 1500],
        "true_classes": [2, 3],
        "distance": [1.5, 3.0],
        "pattern": list(DIRECTIONS),
    },
    replications=200,
    generate=generate,
    analyse=analyse,
    settings={"error_variance": ERROR_VARIANCE, "kl": "quadrature"},
    presentation=Presentation(
        "Martin and von Oertzen (2015), as its text describes it",
        x="n",
        measures=["correct", "kl", "kl_fitted", "ari"],
        labels=LABELS,
    ),
)
_FIGURES = replace(
    _TEXT.with_settings(error_variance=0.04),
    name="martin2015-figures",
    presentation=replace(
        _TEXT.presentation, title="Martin and von Oertzen (2015), at the noise level of its figures"
    ),
)
STUDIES = {study.name: study for study in (_TEXT, _FIGURES)}
