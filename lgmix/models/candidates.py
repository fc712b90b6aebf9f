"""Search every variant of a model for every number of classes, spending most on those that could win."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lgmix.data.panel import Panel
from lgmix.errors import FitError
from lgmix.inference.criteria import information_criterion
from lgmix.kernels.jit import Floats, Ints
from lgmix.models.fit import Fit, Maximum, SearchRecord
from lgmix.models.problem import Problem, Solution
from lgmix.models.search import Search, Settings, distinct

Progress = Callable[[Sequence[Any]], Iterable[Any]]
CONTENDING = 20.0  # A screened candidate this close to the best criterion gets the full search.


class Variant(NamedTuple):
    """A model with one value for each option, on one panel."""

    model: Any
    panel: Panel
    problem: Problem
    n_params: Callable[[int], int]
    estimates: Callable[[Floats, Ints], Any]  # from a point and the order of its classes
    result: type[Fit]
    shift: float = 0.0  # from the problem's objective to the log-likelihood in the user's units
    identity: Callable[[int], Hashable] = lambda _: None  # equal for equivalent variants


@dataclass(eq=False)
class Candidate:
    variant: Variant
    search: Search
    n_classes: int

    @property
    def solution(self) -> Solution | None:
        return self.search.solutions[self.n_classes]

    def score(self, criterion: str) -> float:
        if not (solution := self.solution):
            return np.inf
        n_params, n_subjects = self.variant.n_params(self.n_classes), self.variant.panel.n_subjects
        loglik = solution.objective + self.variant.shift
        return information_criterion(criterion, loglik, n_params, n_subjects, solution.posterior.T)

    @cached_property
    def fit(self) -> Fit:
        variant, solution, settings = self.variant, self.solution, self.search.settings
        if not solution:
            too_small = (
                f" or left a class under min_share={settings.min_share:g}" if settings.min_share else ""
            )
            raise FitError(
                f"With {self.n_classes} classes every start collapsed{too_small}: a class's variance "
                "shrank to nothing, on too few subjects or on tied values. Fit fewer classes, or share "
                "the variances."
            )
        n_subjects = variant.panel.n_subjects
        posterior = solution.posterior[:, :n_subjects]
        sizes = np.bincount(posterior.argmax(axis=0), minlength=self.n_classes)
        classes = np.lexsort((-posterior.sum(axis=1), -sizes))
        probabilities = np.empty((n_subjects, self.n_classes))
        subjects = variant.problem.subjects
        probabilities[slice(None) if subjects is None else subjects] = posterior[classes].T
        maxima = [
            Maximum(
                run.objective + variant.shift,
                count,
                float(variant.problem.shares(run.point, self.n_classes).min()),
            )
            for run, count in distinct(solution.finished)
        ]
        record = SearchRecord(
            settings, solution.converged, solution.n_starts, solution.n_collapsed, tuple(maxima)
        )
        estimates, n_params = variant.estimates(solution.point, classes), variant.n_params(self.n_classes)
        objective = float(solution.objective + variant.shift)
        return variant.result(
            variant.model, variant.panel, estimates, probabilities, objective, n_params, record
        )


def find_candidates(
    variants: list[Variant], class_counts: list[int], settings: Settings, criterion: str, progress: Progress
) -> list[Candidate]:
    searches = [Search(variant.problem, settings) for variant in variants]
    candidates: list[Candidate] = []
    for n_classes in progress(range(1, max(class_counts) + 1)):
        if len(variants) == 1:
            searches[0].solve(n_classes)
        if len(variants) > 1 and n_classes == 1 and 1 not in class_counts:
            continue
        rng = np.random.default_rng([settings.seed, n_classes, 1])
        level: dict[Hashable, Candidate] = {}
        for variant, search in zip(variants, searches, strict=True):
            if (identity := variant.identity(n_classes)) in level:
                continue
            if len(variants) > 1:
                lent = [other.search.lend(n_classes) for other in list(level.values())[-1:]]
                search.screen(n_classes, [one for one in lent if one is not None], rng)
            level[identity] = Candidate(variant, search, n_classes)
        if n_classes in class_counts:
            candidates += level.values()
    if len(variants) > 1:
        scores = [candidate.score(criterion) for candidate in candidates]
        for candidate, score in zip(candidates, scores, strict=True):
            if settings.starts:
                candidate.search.solve(candidate.n_classes)
            elif score == np.inf or score <= min(scores) + CONTENDING:
                candidate.search.deepen(candidate.n_classes)
        for search in searches:
            search.catch_up()
    return candidates
