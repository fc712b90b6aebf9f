"""What the search needs to know of a model on one panel."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from lgmix.kernels.jit import Floats, Ints
from lgmix.kernels.lanes import WIDTH, padded
from lgmix.kernels.starts import CARVE, SCATTER, SLICE, SPLIT

NO_POSTERIOR = np.zeros((0, 0))
_MOST_FEATURES = 24


class Start(NamedTuple):
    kind: int  # see kernels/starts.py
    sphered: bool = False  # drawn regardless of the features' units and correlations


EVERY_KIND = tuple(Start(kind, sphered=True) for kind in (SPLIT, CARVE, SCATTER, SLICE))


class Effort(NamedTuple):
    kinds: tuple[Start, ...]  # SPLIT first
    starts: int  # of each kind in one round
    scouting_steps: int  # for every start
    finalists: int  # the best of each kind, which run on
    rounds: int = 2  # at most; another follows while only one start has reached the best value
    screening: tuple[Start, ...] = EVERY_KIND  # one of each makes a short search


class Runs(NamedTuple):
    points: Floats  # (runs, P)
    objectives: Floats
    states: Ints


class Run(NamedTuple):
    objective: float
    state: int
    point: Floats
    tolerance: float


def ranked(values: Floats) -> Ints:
    """Subjects in an order set by their data, so that rounding cannot make row order matter.

    Those with the same gaps are adjacent.
    """
    missing = np.isnan(values)
    if not missing.any():
        return np.argsort(np.einsum("ij,ij->i", values, values))
    return np.lexsort((np.nansum(values**2, axis=1), *np.packbits(missing, axis=1).T))


class Features:
    """A few numbers per subject, from which starts are drawn."""

    def __init__(self, values: Floats) -> None:
        values = values - np.ones(len(values)) @ values / len(values)
        if values.shape[1] > _MOST_FEATURES:
            values = values @ np.linalg.eigh(values.T @ values)[1][:, -_MOST_FEATURES:]
        squares = np.einsum("ij,ij->i", values, values)
        # Subjects in an order that follows from their data alone.
        self.order = np.argsort(squares, kind="stable")
        self.values = padded(values.T / (math.sqrt(squares.sum() / len(values)) or 1.0))
        self.scatter = self.values @ self.values.T + 1e-9 * np.eye(len(self.values))
        self.everyone = padded(np.ones((1, len(values))))


class Problem(ABC):
    """Points are vectors of the problem's own making. Posteriors are (K, N), padded to whole tiles."""

    effort: Effort
    n_subjects: int
    subjects: Ints | None = None  # the panel's position of each subject, if they are in another order
    cost: int  # multiplications in one step, per subject and class

    @property
    @abstractmethod
    def features(self) -> Features: ...

    @abstractmethod
    def start(self, posteriors: Floats, parent: Solution | None, steps: int, tolerance: float) -> Runs:
        """Climb from each of `posteriors` (starts, K, N). `parent` is the solution with a class less."""

    @abstractmethod
    def climb(
        self, points: Floats, n_classes: int, steps: int, tolerance: float, posterior: Floats = NO_POSTERIOR
    ) -> Runs:
        """Go on from `points`, which are overwritten. `posterior` receives the last step's."""

    @abstractmethod
    def subset(self, subjects: Ints) -> Problem:
        """The problem on these subjects."""

    def carried(self, point: Floats, subset: Problem, n_classes: int) -> Floats:
        """A point of a subset's, as one of this problem."""
        return point

    def tolerance_met(self, asked: float) -> float:
        return asked

    def rare_subjects(self) -> Ints:
        """Those without whom a sample might leave some parameter unknown."""
        return np.zeros(0, np.int64)

    def evaluate(self, point: Floats, n_classes: int) -> tuple[float, Floats]:
        """The objective and the posterior at a point."""
        posterior = np.empty((n_classes, self.n_subjects + -self.n_subjects % WIDTH))
        return self.climb(point[None], n_classes, 1, 0.0, posterior).objectives[0], posterior

    def shares(self, point: Floats, n_classes: int) -> Floats:
        return self.evaluate(point, n_classes)[1].sum(axis=1) / self.n_subjects


class Solution(NamedTuple):
    """The best point found for one number of classes, and the evidence that it is the best."""

    point: Floats
    objective: float
    converged: bool
    posterior: Floats
    finished: list[Run]  # every start that ran to the end, best first
    n_starts: int
    n_collapsed: int
