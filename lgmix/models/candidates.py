"""A variant of a model with a number of classes: its score, and its result."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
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
from lgmix.models.search import Search, distinct

_CERTAIN = np.ones((1, 1))  # A posterior that adds no penalty for overlap.


def _alike(_: int) -> None:
    return None


class Variant(NamedTuple):
    """A model with one value for each option, on one panel. Its functions must pickle."""

    model: Any
    panel: Panel
    problem: Problem
    n_params: Callable[[int], int]
    estimates: Callable[[Floats, Ints], Any]  # from a point and the order of its classes
    result: Callable[..., Fit]
    shift: float = 0.0  # from the problem's objective to the log-likelihood in the user's units
    identity: Callable[[int], Hashable] = _alike  # equal for equivalent variants
    freedom: tuple[int, ...] = ()  # A variant contains those that are nowhere freer.


@dataclass(eq=False)
class Candidate:
    variant: Variant
    search: Search
    n_classes: int
    _result: tuple[Solution, Fit] | None = None  # Further search can replace the solution.

    @property
    def solution(self) -> Solution | None:
        return self.search.solutions.get(self.n_classes)

    @property
    def searched(self) -> bool:
        return self.n_classes in self.search.solutions

    @cached_property
    def n_params(self) -> int:
        return self.variant.n_params(self.n_classes)

    def score(self, criterion: str) -> float:
        if not (solution := self.solution):
            return np.inf
        loglik, n_subjects = solution.objective + self.variant.shift, self.variant.panel.n_subjects
        return information_criterion(criterion, loglik, self.n_params, n_subjects, solution.posterior.T)

    def contains(self, other: Candidate) -> bool:
        freer = map(operator.ge, self.variant.freedom, other.variant.freedom)
        return self.n_classes >= other.n_classes and all(freer)

    def bound(self, other: Candidate, criterion: str) -> float:
        """The best score that this candidate could have, if the other contains it and is at its maximum."""
        if not (other.contains(self) and other.solution):
            return -np.inf
        return self._least_score(other.solution.objective + other.variant.shift, criterion)

    def objective_for(self, score: float, criterion: str) -> float:
        """What the search must reach for this candidate to have such a score."""
        return (self._least_score(self.variant.shift, criterion) - score) / 2

    def _least_score(self, loglik: float, criterion: str) -> float:
        return information_criterion(
            criterion, loglik, self.n_params, self.variant.panel.n_subjects, _CERTAIN
        )

    @property
    def faults(self) -> list[str]:
        return self.fit.faults if self.solution else []

    @property
    def fit(self) -> Fit:
        if not (solution := self.solution):
            raise FitError(_failure(self.n_classes, self.search.settings.min_share))
        if not self._result or self._result[0] is not solution:
            self._result = solution, self._fit_at(solution)
        return self._result[1]

    def _fit_at(self, solution: Solution) -> Fit:
        variant, settings = self.variant, self.search.settings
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
        estimates = variant.estimates(solution.point, classes)
        objective = float(solution.objective + variant.shift)
        return variant.result(
            variant.model, variant.panel, estimates, probabilities, objective, self.n_params, record
        )


def _failure(n_classes: int, min_share: float) -> str:
    floor, remedy = f"min_share={min_share:g}", "Lower `min_share`, or fit fewer classes."
    if n_classes * min_share > 1:
        return f"{n_classes} classes cannot each have {floor} of the subjects. {remedy}"
    if min_share:
        return f"With {n_classes} classes every start left a class under {floor}, or collapsed. {remedy}"
    return (
        f"With {n_classes} classes every start collapsed: a class's variance shrank to nothing, on too few "
        "subjects or on tied values. Fit fewer classes, or share the variances."
    )
