"""The multi-start search that all models share.

The search for K classes builds on the best solution with K - 1. Many starts take a few steps, the
best of each kind run to the end, and the winner is polished.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np

from lgmix.kernels.em import COLLAPSED, CONVERGED, RUNNING
from lgmix.kernels.jit import Floats
from lgmix.kernels.starts import SCATTER, propose
from lgmix.kernels.threads import batches, map_calls
from lgmix.models.problem import Problem, Run, Runs, Solution, Start

Progress = Callable[[Sequence[Any]], Iterable[Any]]
SAME_MAXIMUM = 0.01  # Log-likelihoods this close count as one maximum.
LOOSE, ROUGH, CLOSE, FINAL = 0.2, 2e-2, 1e-3, 1e-6  # Gains in log-likelihood at which a climb ends.
MAX_STEPS = 5000
SAMPLE_SIZE = 10_000  # Beyond twice this many subjects, starts compete on a sample of this size.
_WITHIN_REACH = 25  # What a climb may still have to gain, in tolerances.
_STARTS_AT_ONCE = 64
_VETTING_STEPS = 3


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    starts: int | None = None
    min_share: float = 0.0


class Search:
    def __init__(
        self, problem: Problem, settings: Settings, n_params: Callable[[int], int] | None = None
    ) -> None:
        self.problem, self.settings, self._n_params = problem, settings, n_params
        self.solutions: dict[int, Solution | None] = {}  # None: every start collapsed
        self._thorough: set[int] = set()
        self._sample: Search | None = None
        if problem.n_subjects > 2 * SAMPLE_SIZE:
            chosen = np.random.default_rng(settings.seed).choice(
                problem.n_subjects, SAMPLE_SIZE, replace=False
            )
            self._sample = Search(
                problem.subset(np.union1d(problem.features.order[chosen], problem.rare_subjects())), settings
            )

    @property
    def arena(self) -> Search:
        """Where the starts compete: on the sample, if any. Fewer classes than were asked for stay there."""
        return self._sample or self

    def solve(self, counts: Sequence[int], progress: Progress = iter) -> None:
        """Search in full for these numbers of classes, in rising order, and for those that they build on."""
        for n_classes in progress(range(1, counts[-1] + 1)):
            if n_classes in counts:
                self.deepen(n_classes)
            else:
                self.arena.deepen(n_classes)
                self._vet_sample(n_classes)

    def deepen(self, n_classes: int, floor: float = -math.inf) -> None:
        """Search in full for this number of classes, on top of what a screening found.

        If a round of starts leaves the objective under `floor`, nobody needs it more exactly.
        """
        if n_classes in self._thorough:
            return
        self._thorough.add(n_classes)
        if self._sample:
            self._sample.deepen(n_classes)
            return self.carry_over(n_classes)
        finished, n_starts, n_collapsed = self._known(n_classes)
        if n_classes == 1:
            everyone = self.problem.features.everyone
            run = self._start(everyone[None], MAX_STEPS, FINAL)[0]
            found = Solution(run.point, run.objective, run.state == CONVERGED, everyone, [run], 1, 0)
            self.solutions[1] = None if run.state == COLLAPSED else found
            return
        effort, rng = self.problem.effort, np.random.default_rng([self.settings.seed, n_classes])
        each = math.ceil(self.settings.starts / len(effort.kinds)) if self.settings.starts else effort.starts
        # A floor on the classes' share needs the lesser maxima too.
        finalists = each if self.settings.min_share else math.ceil(each * effort.finalists / effort.starts)
        # Any of the parent's classes may hide two, so a round splits each of them.
        kinds = effort.kinds[:1] * ((n_classes - 2) // each * (not self.settings.starts)) + effort.kinds
        for _ in range(effort.rounds):
            scouts = self._scout(n_classes, kinds, each, rng)
            by_kind = [scouts[low : low + each] for low in range(0, len(scouts), each)]
            rough = self._finish(by_kind, n_classes, finalists, ROUGH)
            n_starts += len(scouts)
            n_collapsed += sum(run.state == COLLAPSED for run in rough)
            if -math.inf < max(run.objective for run in (*finished, *rough)) < floor:
                return self._conclude(n_classes, finished + rough, n_starts, n_collapsed, None)
            finished = self._refine([*finished, *rough], n_classes)
            if finished and distinct(finished)[0][1] > 1:
                break
        self._conclude(n_classes, finished, n_starts, n_collapsed, FINAL)

    def screen(
        self, n_classes: int, related: list[Search], rng: np.random.Generator, tolerance: float = ROUGH
    ) -> None:
        """A short search, from the solutions of related models and a few starts of its own."""
        if self._sample:
            self._sample.screen(n_classes, related, rng, tolerance)
            return self.carry_over(n_classes)
        if n_classes == 1:
            return self.deepen(1)
        effort = self.problem.effort
        kinds = effort.screening if n_classes - 1 in self.solutions else effort.kinds
        scouts = self._scout(n_classes, kinds, 1, rng, [other.arena for other in related], tolerance)
        rough = self._finish([scouts], n_classes, len(scouts) if self.settings.min_share else 1, tolerance)
        finished, n_starts, n_collapsed = self._known(n_classes)
        n_collapsed += sum(run.state == COLLAPSED for run in rough)
        self._conclude(
            n_classes, finished + rough, n_starts + len(scouts), n_collapsed, self._polish(n_classes)
        )

    def catch_up(self) -> None:
        """Screen again wherever a deeper search has lifted fewer classes above more."""
        for n_classes in sorted(self.solutions):
            parent, found = self.solutions.get(n_classes - 1), self.solutions[n_classes]
            if parent and found and found.objective < parent.objective - SAME_MAXIMUM:
                self.screen(n_classes, [], np.random.default_rng([self.settings.seed, n_classes, 2]))

    def _polish(self, n_classes: int) -> float | None:
        return FINAL if n_classes in self._thorough else None

    def _known(self, n_classes: int) -> tuple[list[Run], int, int]:
        known = self.solutions.get(n_classes)
        return (known.finished, known.n_starts, known.n_collapsed) if known else ([], 0, 0)

    def _carried(self, run: Run, n_classes: int) -> Run:
        """A run on the sample, as one on the whole panel."""
        return run._replace(point=self.problem.carried(run.point, self.arena.problem, n_classes))

    def _vet_sample(self, n_classes: int) -> None:
        """Let the whole panel choose among any sample's close maxima.

        A class that fits the sample's noise gains about one for each parameter, which can beat a real one.
        """
        if not (self._sample and self._n_params and (found := self._sample.solutions[n_classes])):
            return
        source = self._sample.problem
        lowest = found.objective - (self._n_params(n_classes) - self._n_params(n_classes - 1))
        close = [
            run
            for run, _ in _maxima_from(found)
            if run.objective > lowest and source.shares(run.point, n_classes).min() >= self.settings.min_share
        ]
        if len(close) > 1:
            carried = [self._carried(run, n_classes) for run in close]
            tried = self._climb(carried, n_classes, LOOSE, _VETTING_STEPS)
            best = close[np.argmax([run.objective for run in tried])]
            posterior = source.evaluate(best.point, n_classes)[1]
            self._sample.solutions[n_classes] = found._replace(
                point=best.point, objective=best.objective, posterior=posterior
            )

    def carry_over(self, n_classes: int) -> None:
        """Take any sample's best maxima to the whole panel."""
        if not self._sample:
            return
        self._vet_sample(n_classes)
        found = self._sample.solutions[n_classes]
        polish = self._polish(n_classes)
        if not found:
            self.solutions[n_classes] = None
            return
        carried = [
            (self._carried(run, n_classes), copies)
            for run, copies in _maxima_from(found)[: 2 if polish else 1]
        ]
        finished = self._climb_maxima(carried, n_classes, LOOSE if polish else ROUGH)
        if polish:  # The runner-up may crawl for long, so it goes on only if it is close.
            finished = self._refine(finished, n_classes)
        self._conclude(n_classes, finished, found.n_starts, found.n_collapsed, polish)

    def _scout(
        self, n_classes: int, kinds: Sequence[Start], each: int, rng: np.random.Generator,
        lenders: Sequence[Search] = (), tolerance: float = ROUGH,
    ) -> list[Run]:  # fmt: skip
        """A few steps from the lenders' solutions, then from so many starts of each kind."""
        given = [found.posterior for one in lenders if (found := one.solutions.get(n_classes))]
        parent = next(filter(None, [one.solutions.get(n_classes - 1) for one in (self, *lenders)]), None)
        features, plan = self.problem.features, np.array(kinds).repeat(each, axis=0)
        if parent:
            posterior = parent.posterior
        else:
            posterior = features.everyone.repeat(n_classes - 1, axis=0) / (n_classes - 1)
            plan[:, 0] = plan[:, 0] if n_classes == 2 else SCATTER
        scouts: list[Run] = []
        steps = self.problem.effort.scouting_steps // (2 if tolerance > ROUGH else 1)
        for low in range(0, len(plan), _STARTS_AT_ONCE):
            part, own = plan[low : low + _STARTS_AT_ONCE], len(given)
            starts = np.empty((own + len(part), n_classes, posterior.shape[1]))
            for place in range(own):
                starts[place] = given.pop()
            uniforms = rng.random((len(part), n_classes + 2))
            propose(
                features.values, features.scatter, features.order, posterior, part, uniforms, starts[own:]
            )
            scouts += self._start(starts, steps, tolerance)
        return scouts

    def _in_batches(
        self, run: Callable[[slice], Runs], count: int, n_classes: int, steps: int, tolerance: float
    ) -> list[Run]:
        work = count * n_classes * min(steps, 30) * self.problem.n_subjects * self.problem.cost
        tolerance = self.problem.tolerance_met(tolerance)
        runs: list[Run] = []
        for points, objectives, states in map_calls(run, batches(count, work), work):
            runs += map(Run, objectives.tolist(), states.tolist(), points, repeat(tolerance))
        return runs

    def _start(self, starts: Floats, steps: int, tolerance: float) -> list[Run]:
        count, n_classes = starts.shape[:2]
        parent = self.solutions.get(n_classes - 1)
        return self._in_batches(
            lambda rows: self.problem.start(starts[rows], parent, steps, tolerance),
            count,
            n_classes,
            steps,
            tolerance,
        )

    def _climb(
        self, runs: Sequence[Run], n_classes: int, tolerance: float, steps: int = MAX_STEPS
    ) -> list[Run]:
        points = np.array([run.point for run in runs])
        return (
            self._in_batches(
                lambda rows: self.problem.climb(points[rows], n_classes, steps, tolerance),
                len(runs),
                n_classes,
                steps,
                tolerance,
            )
            if runs
            else []
        )

    def _climb_maxima(self, maxima: list[tuple[Run, int]], n_classes: int, tolerance: float) -> list[Run]:
        """One run climbs for all that reached its maximum."""
        climbed = self._climb([run for run, _ in maxima], n_classes, tolerance)
        return [run for run, (_, copies) in zip(climbed, maxima, strict=True) for _ in range(copies)]

    def _finish(self, groups: list[list[Run]], n_classes: int, finalists: int, tolerance: float) -> list[Run]:
        """The scouts that converged or collapsed, and the best of each group run to the end."""
        ended: list[Run] = []
        chosen: list[Run] = []
        reserves: list[Run] = []
        for group in groups:
            for rank, run in enumerate(_ranked(group)):
                (ended if run.state != RUNNING else chosen if rank < finalists else reserves).append(run)
        reserves = _ranked(reserves)
        while chosen:
            climbed = self._climb(chosen, n_classes, tolerance)
            ended += climbed
            lost = sum(run.state == COLLAPSED for run in climbed)  # The next best take their places.
            chosen, reserves = reserves[:lost], reserves[lost:]
        return ended

    def _refine(self, runs: list[Run], n_classes: int) -> list[Run]:
        """Climb closer with those that could be at the best maximum."""
        runs = _ranked([run for run in runs if run.state != COLLAPSED])
        near: list[Run] = []
        others: list[Run] = []
        for run in runs:
            in_reach = (
                self.settings.min_share or run.objective > runs[0].objective - _WITHIN_REACH * run.tolerance
            )
            (near if in_reach and run.tolerance > CLOSE else others).append(run)
        return _ranked(
            [
                run
                for run in self._climb_maxima(distinct(near), n_classes, CLOSE) + others
                if run.state != COLLAPSED
            ]
        )

    def _conclude(
        self, n_classes: int, runs: list[Run], n_starts: int, n_collapsed: int, polish: float | None
    ) -> None:
        parent, runs = (
            self.solutions.get(n_classes - 1),
            _ranked([run for run in runs if run.state != COLLAPSED]),
        )
        if parent and runs and runs[0].objective < parent.objective:
            # One class twice is as likely as the parent, so the likelihood never falls as K grows.
            halves = np.concatenate([parent.posterior, parent.posterior[:1] / 2])
            halves[0] /= 2
            runs, n_starts = _ranked(runs + self._start(halves[None], MAX_STEPS, CLOSE)), n_starts + 1
        floor = self.settings.min_share * self.problem.n_subjects
        self.solutions[n_classes] = None
        for place, run in enumerate(runs):
            if polish and run.tolerance > polish:
                runs[place] = run = self._climb([run], n_classes, polish)[0]
            if run.state == COLLAPSED:
                n_collapsed += 1
                continue
            objective, posterior = self.problem.evaluate(run.point, n_classes)
            runs[place] = run = run._replace(objective=objective)  # The climb's may be in single precision.
            if not floor or posterior.sum(axis=1).min() >= floor:
                kept = _ranked([other for other in runs if other.state != COLLAPSED])
                found = Solution(
                    run.point, run.objective, run.state == CONVERGED, posterior, kept, n_starts, n_collapsed
                )
                self.solutions[n_classes] = found
                return


def _ranked(runs: list[Run]) -> list[Run]:
    return sorted(runs, key=attrgetter("objective"), reverse=True)


def _maxima_from(found: Solution) -> list[tuple[Run, int]]:
    """The solution's own maximum and the lower ones. Any higher were turned down."""
    return distinct([run for run in found.finished if run.objective <= found.objective])


def distinct(ranked: list[Run]) -> list[tuple[Run, int]]:
    """The best run at each distinct maximum, and how many runs reached it."""
    maxima: list[tuple[Run, int]] = []
    for run in ranked:
        if maxima and maxima[-1][0].objective - run.objective <= SAME_MAXIMUM:
            maxima[-1] = (maxima[-1][0], maxima[-1][1] + 1)
        else:
            maxima.append((run, 1))
    return maxima
