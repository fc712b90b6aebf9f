"""k-means as a problem for the search, its exact solution on one coordinate, and silhouette widths."""

from __future__ import annotations

import copy
import math
from functools import cached_property

import numpy as np

from lgmix.errors import InputError
from lgmix.kernels import kmeans as kernel
from lgmix.kernels.em import COLLAPSED, CONVERGED, RUNNING
from lgmix.kernels.jit import Floats, Ints
from lgmix.kernels.lanes import padded
from lgmix.kernels.silhouette import mean_widths
from lgmix.kernels.starts import SCATTER, SPLIT
from lgmix.kernels.threads import map_calls
from lgmix.models.problem import NO_POSTERIOR, Effort, Features, Problem, Run, Runs, Solution, Start, ranked
from lgmix.models.search import LOOSE, MAX_STEPS

EXACT_SILHOUETTE = 10_000  # subjects; beyond, the mean is over a sample
SILHOUETTE_SAMPLE = 2_000
_SCOUTED = 2e-4  # of the total sum of squares
_TIED = 1e-10  # of the mean squared distance from the overall centre


class KMeansProblem(Problem):
    effort = Effort((Start(SPLIT), Start(SCATTER)), starts=8, scouting_steps=9, finalists=2)

    def __init__(self, values: Floats) -> None:
        missing = np.isnan(values)
        self.centre = np.where(missing, 0.0, values).sum(axis=0) / np.maximum((~missing).sum(axis=0), 1)
        centred = np.where(missing, 0.0, values - self.centre)
        self.scale = math.sqrt(np.vdot(centred, centred) / len(values))
        if not self.scale:
            raise InputError(
                "All subjects have the same values, so there is nothing to cluster. Check the outcome."
            )
        self.n_subjects, self.cost = len(values), 3 * values.shape[1]
        self.subjects = ranked(centred)
        observed = ~missing[self.subjects].T if missing.any() else np.ones((1, len(values)))
        self.points = kernel.Points(padded(centred[self.subjects].T / self.scale), padded(observed))

    @cached_property
    def features(self) -> Features:
        return Features(self.points.values.T[: self.n_subjects])

    @cached_property
    def _single(self) -> kernel.Points:
        """Scouts are only ranked, for which single precision is enough."""
        return kernel.Points(*(padded(array, np.float32) for array in self.points))

    def points_of(self, subjects: Ints) -> kernel.Points:
        return kernel.Points(*(padded(array[:, subjects]) for array in self.points))

    def subset(self, subjects: Ints) -> KMeansProblem:
        part = copy.copy(self)
        for derived in ("features", "_single"):
            vars(part).pop(derived, None)
        part.points, part.n_subjects = self.points_of(subjects), len(subjects)
        return part

    def start(self, posteriors: Floats, parent: Solution | None, steps: int, tolerance: float) -> Runs:
        sums, counts = (posteriors.reshape(-1, posteriors.shape[2]) @ array.T for array in self.points)
        points = (sums / np.maximum(counts, 1e-300)).reshape(len(posteriors), -1)
        return self._scout(points, posteriors.shape[1], steps)

    def _scout(self, points: Floats, n_classes: int, steps: int) -> Runs:
        room = np.empty((n_classes, self._single.values.shape[1]), np.float32)
        objectives, states = kernel.run(self._single, points, steps, room)
        # A scout is never finished: Hartigan's rule has yet to be tried on it.
        return Runs(points, objectives, np.where(states == COLLAPSED, COLLAPSED, RUNNING))

    def climb(
        self, points: Floats, n_classes: int, steps: int, tolerance: float, posterior: Floats = NO_POSTERIOR
    ) -> Runs:
        if posterior.size:
            return Runs(points, *kernel.run(self.points, points, steps, posterior))
        if tolerance >= LOOSE:
            return self._scout(points, n_classes, self.effort.scouting_steps)
        room = np.empty((n_classes, self.points.values.shape[1]))
        return Runs(points, *kernel.finish(self.points, points, steps, room, self.n_subjects))

    def tolerance_met(self, asked: float) -> float:
        """A climb ends exactly, but for the loosest, which ranks a sample's maxima on the whole panel."""
        return 0.0 if asked < LOOSE else _SCOUTED * self.n_subjects

    def with_ties_settled(self, found: Solution | None) -> Solution | None:
        """With gaps, a subject can lie on several centres. As in `predict`, the largest class takes them."""
        if not found or len(self.points.observed) == 1:
            return found
        centres = found.point.reshape(len(found.posterior), -1)
        squares = centres**2 @ self.points.observed - 2 * centres @ self.points.values
        posterior, old = found.posterior, np.zeros(0)
        while not np.array_equal(sizes := posterior.sum(axis=1), old):
            order, old = np.argsort(-sizes, kind="stable"), sizes
            labels = order[first_nearest(squares[order])]
            posterior = (labels == np.arange(len(sizes))[:, None]) * self.features.everyone
        return found._replace(posterior=posterior) if sizes.all() else None

    def exact_solutions(self, counts: list[int]) -> dict[int, Solution | None]:
        """On one coordinate. None where there are fewer distinct values than classes."""
        ordered = np.sort(self.points.values[0, : self.n_subjects])
        cuts = kernel.best_cuts(ordered, max(counts))
        solutions: dict[int, Solution | None] = {}
        for n_classes in counts:
            edges = [self.n_subjects]
            for k in reversed(range(n_classes)):
                edges.insert(0, cuts[k, edges[0]])
            point = (np.add.reduceat(ordered, edges[:-1]) / np.diff(edges))[None]
            posterior = np.empty((n_classes, self.points.values.shape[1]))
            runs = self.climb(point, n_classes, MAX_STEPS, 0.0, posterior)
            run = Run(float(runs.objectives[0]), int(runs.states[0]), point[0], 0.0)
            found = Solution(run.point, run.objective, True, posterior, [run], 1, 0)
            solutions[n_classes] = found if run.state == CONVERGED else None
        return solutions


def first_nearest(squares: Floats) -> Ints:
    """From squared distances (K, N) in the problem's units. Rounding does not decide a tie."""
    return (squares <= squares.min(axis=0) + _TIED).argmax(axis=0)


def silhouettes(problem: KMeansProblem, partitions: list[Ints], seed: int) -> list[float]:
    """Exact up to EXACT_SILHOUETTE subjects; beyond, a seeded sample's exact widths against everyone.

    `partitions` are in the problem's order of subjects.
    """
    if not partitions:
        return []
    count = problem.n_subjects
    labels = np.array(partitions)[:, :count]
    order = np.lexsort(labels)
    changes = np.r_[(labels[:, order[1:]] != labels[:, order[:-1]]).any(axis=0), True]
    ends, cells = np.flatnonzero(changes) + 1, np.empty(count, np.int64)
    cells[order] = changes.cumsum() - changes
    cell_labels = np.ascontiguousarray(labels[:, order[ends - 1]])
    points = kernel.Points(*(np.ascontiguousarray(array.T[order]) for array in problem.points))
    anchors = order
    if count > EXACT_SILHOUETTE:
        anchors = np.random.default_rng(seed).choice(count, SILHOUETTE_SAMPLE, replace=False)

    def total(part: Ints) -> Floats:
        return len(part) * mean_widths(problem.points_of(part), cells[part], points, ends, cell_labels)

    parts = [anchors[low : low + 1024] for low in range(0, len(anchors), 1024)]
    return (
        np.sum(map_calls(total, parts, len(anchors) * count * problem.cost), axis=0) / len(anchors)
    ).tolist()
