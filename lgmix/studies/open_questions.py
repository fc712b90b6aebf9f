"""The three questions that Martin and von Oertzen (2015) leave open, on variations of their population."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lgmix.data.panel import Panel
from lgmix.inference.criteria import CRITERIA
from lgmix.kernels.jit import Floats
from lgmix.models.base import Model
from lgmix.models.bootstrap import LEVEL
from lgmix.models.growth.model import GrowthMixture
from lgmix.studies.comparison import (
    CLASS_COUNTS,
    ERROR_VARIANCE,
    LABELS,
    LOADINGS,
    METHODS,
    RANDOM_EFFECTS,
    TIMES,
    Judge,
    class_means,
    method_rows,
)
from lgmix.study.design import Condition, Presentation, Row, Study
from lgmix.study.performance import matched_classes
from lgmix.study.population import Population, true_classes

Dataset = tuple[Panel, Population]
SIZES = [150, 600]
FROM_ONE_CLASS = range(1, 5)
KL_DRAWS = 20_000  # for KL over all five waves, where there is no quadrature


def lines(n_classes: int, distance: float = 3.0) -> Floats:
    return class_means("same_intercept", n_classes, distance)


# Unequal sizes and covariances. Each value is the first, largest class's against the last one's.
SIZE_RATIOS = {"equal_sizes": 1.0, "unequal_sizes": 4.0}
VARIANCE_RATIOS = {"equal_covariances": 1.0, "last_wide": 1 / 4, "last_narrow": 4.0}
UNEQUAL_METHODS = {**METHODS, "gmm_free": GrowthMixture(covariance="free")}


def generate_unequal(condition: Condition, rng: np.random.Generator) -> Dataset:
    steps = np.linspace(0.5, -0.5, condition["true_classes"])
    sizes, variances = SIZE_RATIOS[condition["sizes"]] ** steps, VARIANCE_RATIOS[condition["spread"]] ** steps
    population = Population(
        lines(len(steps)),
        shares=sizes / sizes.sum(),
        random=variances[:, None, None] * RANDOM_EFFECTS,
        residual=ERROR_VARIANCE,
    )
    return population.sample(condition["n"], rng), population


def analyse_unequal(dataset: Dataset, condition: Condition, rng: np.random.Generator) -> list[Row]:
    panel, population = dataset
    judge = Judge(panel, true_classes(panel), population.n_classes, population.mixture())
    seed = int(rng.integers(2**63))
    return method_rows(UNEQUAL_METHODS, lambda model: judge.measures(model.choose(panel, CLASS_COUNTS, seed)))


# A misspecified growth curve.
PLATEAU = (1 - 0.7**TIMES) / (1 - 0.7)  # each wave adds 70% of the gain before it
HUMP = TIMES * (TIMES[-1] - TIMES) / 8  # 0 at both ends, 0.5 in the middle
MISSPECIFIED_METHODS = {
    "gmm": METHODS["gmm"],
    "latent_basis": GrowthMixture(latent_basis=True),
    "fmm": METHODS["fmm"],
}


def generate_misspecified(condition: Condition, rng: np.random.Generator) -> Dataset:
    coefficients = lines(condition["true_classes"]) + np.array([0.0, 0.5])
    shape: dict[str, Any] = {"coefficients": coefficients, "random": RANDOM_EFFECTS}
    if condition["shape"] == "plateau":
        stretch = np.diag([1, TIMES[-1] / PLATEAU[-1]])  # keeps the line's gain from first wave to last
        shape = {
            "coefficients": coefficients @ stretch,
            "random": stretch @ RANDOM_EFFECTS @ stretch,
            "time_scores": PLATEAU,
        }
    elif condition["shape"] == "bent":
        bends = np.outer((-1) ** np.arange(len(coefficients)), HUMP)
        shape = {"curves": coefficients @ LOADINGS.T + bends, "random": RANDOM_EFFECTS}
    population = Population(**shape, residual=ERROR_VARIANCE)
    return population.sample(condition["n"], rng), population


def analyse_misspecified(dataset: Dataset, condition: Condition, rng: np.random.Generator) -> list[Row]:
    panel, population = dataset
    truth, seed = population.mixture(), int(rng.integers(2**63))
    judge = Judge(panel, true_classes(panel), population.n_classes, truth)

    def score(model: Model) -> Row:
        chosen = model.choose(panel, FROM_ONE_CLASS, seed)
        is_right = chosen.n_classes == population.n_classes
        told = chosen if is_right else model.fit(panel, population.n_classes, seed)
        errors = told.mixture().means - truth.means[matched_classes(told, population)]
        return judge.measures(chosen) | {
            # The same draws for every method.
            "kl_waves": truth.kl_monte_carlo(chosen.mixture(), np.random.default_rng(seed), KL_DRAWS)[0],
            "curve_error": math.sqrt((errors**2).mean()),
        }

    return method_rows(MISSPECIFIED_METHODS, score)


# Enumeration indices: each population's classes, their distance and the errors' skewness.
POPULATIONS = {
    "one": (1, 0.0, 0.0),
    "one_skewed": (1, 0.0, 2.0),
    "two_close": (2, 2.0, 0.0),
    "two": (2, 3.0, 0.0),
    "three": (3, 3.0, 0.0),
}


def generate_enumeration(condition: Condition, rng: np.random.Generator) -> Dataset:
    n_classes, distance, skew = POPULATIONS[condition["population"]]
    population = Population(
        lines(n_classes, distance), random=RANDOM_EFFECTS, residual=ERROR_VARIANCE, skew=skew
    )
    return population.sample(condition["n"], rng), population


def analyse_enumeration(dataset: Dataset, condition: Condition, rng: np.random.Generator) -> list[Row]:
    panel, population = dataset
    *_, skew = POPULATIONS[condition["population"]]
    judge = Judge(panel, true_classes(panel), population.n_classes, None if skew else population.mixture())
    model, seed = GrowthMixture(), int(rng.integers(2**63))
    selection = model.select(panel, FROM_ONE_CLASS, seed)
    fits = {k: selection.fit(k) for k in FROM_ONE_CLASS}
    # The population's own density cancels in a difference of two KLs, so this serves skewed errors too.
    fresh = population.sample(KL_DRAWS, rng).wide()[:, :, 0]
    held_out = {k: fit.mixture().log_density(fresh).mean() for k, fit in fits.items()}

    def lowest(criterion: str) -> int:
        return replace(selection, criterion=criterion).best.n_classes

    def last_rejection() -> int:
        for k in FROM_ONE_CLASS[1:]:
            # A test whose every draw failed has no p-value, and rejects nothing.
            if not model.bootstrap_lrt(panel, k, draws=condition["draws"], seed=seed).p_value <= LEVEL:
                return k - 1
        return FROM_ONE_CLASS[-1]

    def score(choose: Callable[[], int]) -> Row:
        k = choose()
        return judge.measures(fits[k]) | {"kl_excess": max(held_out.values()) - held_out[k]}

    return method_rows({name: partial(lowest, name) for name in CRITERIA} | {"blrt": last_rejection}, score)


def _presentation(title: str, x: str, measures: list[str], **labels: str) -> Presentation:
    return Presentation(
        title, x, measures=measures, labels=LABELS | {"chosen_classes": "Classes chosen"} | labels
    )


_UNEQUAL = Study(
    name="unequal-classes",
    factors={"n": SIZES, "true_classes": [2, 3], "sizes": list(SIZE_RATIOS), "spread": list(VARIANCE_RATIOS)},
    replications=40,
    generate=generate_unequal,
    analyse=analyse_unequal,
    presentation=_presentation(
        "Classes of unequal size and covariance",
        "spread",
        ["correct", "kl", "kl_fitted", "ari"],
        sizes="Class sizes",
        equal_sizes="Equal sizes",
        unequal_sizes="Sizes 4 to 1",
        spread="Covariances",
        equal_covariances="Equal",
        last_wide="Last wide",
        last_narrow="Last narrow",
        gmm_free="GMM, free covariances",
    ),
)
_MISSPECIFIED = Study(
    name="misspecified-curve",
    factors={"n": SIZES, "true_classes": [1, 2], "shape": ["linear", "plateau", "bent"]},
    replications=60,
    generate=generate_misspecified,
    analyse=analyse_misspecified,
    presentation=_presentation(
        "A misspecified growth curve",
        "shape",
        ["correct", "chosen_classes", "kl_waves", "curve_error", "ari"],
        shape="True curve",
        linear="Linear",
        plateau="Plateau",
        bent="Bent",
        gmm="Linear GMM",
        latent_basis="Latent-basis GMM",
        kl_waves="KL over all waves",
        curve_error="RMS error of the class curves",
    ),
)
_ENUMERATION = Study(
    name="enumeration",
    factors={"n": SIZES, "population": list(POPULATIONS)},
    replications=50,
    generate=generate_enumeration,
    analyse=analyse_enumeration,
    settings={"draws": 39},  # with 39 draws, 5% is a level that the test can have exactly
    presentation=_presentation(
        "Indices for the number of classes, judged by KL",
        "population",
        ["correct", "chosen_classes", "kl_excess", "kl_fitted", "kl"],
        method="Index",
        blrt="Bootstrap test",
        population="True classes",
        one="1",
        one_skewed="1, skewed",
        two_close="2, close",
        two="2",
        three="3",
        kl_excess="KL above the best candidate",
        **{name: name.upper() for name in CRITERIA},
    ),
)
STUDIES = {study.name: study for study in (_UNEQUAL, _MISSPECIFIED, _ENUMERATION)}
