"""Which candidates get a search, and how long a one: most goes to those that could win."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from lgmix.kernels.threads import map_calls
from lgmix.models.candidates import Candidate, Variant
from lgmix.models.search import LOOSE, Search, Settings

Progress = Callable[[Sequence[Any]], Iterable[Any]]
CONTENDING = 20.0  # A screened candidate this close to the best criterion gets the full search.


def find_all(
    variants: list[Variant], counts: list[int], settings: Settings, criterion: str, progress: Progress
) -> list[Candidate]:
    """Every candidate. Each variant is screened from the solution of the one before it."""
    levels = _levels(variants, counts[-1], settings)
    candidates = [candidate for count in counts for candidate in levels[count]]
    if len(variants) == 1:
        search = candidates[0].search
        for count in progress(list(levels)):
            (search if count in counts else search.arena).deepen(count)
        return candidates
    for count in progress([count for count in levels if count > 1 or count in counts]):
        rng = np.random.default_rng([settings.seed, count, 1])
        for place, candidate in enumerate(levels[count]):
            candidate.search.arena.screen(count, [one.search for one in levels[count][:place][-1:]], rng)
        if count in counts:
            _carry_over(levels[count])
    for candidate in candidates if settings.starts else []:
        candidate.search.solve(candidate.n_classes)
    # A simpler variant may yet win with the classes that the best one has found.
    best, rng = _best(candidates, criterion), np.random.default_rng([settings.seed, 0, 1])
    for candidate in [] if settings.starts else levels[best.n_classes]:
        if candidate is not best and best.contains(candidate):
            candidate.search.screen(best.n_classes, [best.search], rng)
    return _with_contenders_deepened(candidates, criterion)


def find_contenders(
    variants: list[Variant], counts: list[int], settings: Settings, criterion: str, progress: Progress
) -> list[Candidate]:
    """Only the candidates that could win, by branch and bound.

    The variant that is best with one class leads: it sets a score to beat and lends its solutions. The
    rest follow from the freest down, since none can be more likely than a candidate that contains it.
    If another variant wins, that one leads a new round.
    """
    levels, rng = _levels(variants, counts[-1], settings), np.random.default_rng([settings.seed, 1, 1])
    for candidate in levels[1]:
        candidate.search.screen(1, [], rng)
    candidates = [candidate for count in counts for candidate in levels[count]]
    freest_first, leaders = sorted(candidates, key=lambda candidate: -candidate.n_params), []
    best = _best(levels[1], criterion)
    while best.search not in leaders:
        leaders.append(leader := best.search)
        tried = [candidate for candidate in candidates if candidate.search is leader]
        for count in range(2, counts[-1] + 1):
            lesser = [candidate for candidate in tried if candidate.n_classes < count]
            if len(leaders) > 1 or (lesser and _best(lesser, criterion).n_classes < count - 1):
                leader.screen(count, [], rng, LOOSE)
            elif lesser and count in counts:
                limit = _best(lesser, criterion).score(criterion) + CONTENDING
                leader.deepen(count, tried[len(lesser)].objective_for(limit, criterion))
            else:
                leader.deepen(count)
        best = _best(candidates, criterion)
        limit = best.score(criterion) + CONTENDING
        for candidate in progress(freest_first):
            if candidate not in tried and all(
                candidate.bound(one, criterion) <= limit for one in reversed(tried)
            ):
                candidate.search.screen(candidate.n_classes, [leader], rng, LOOSE)
                tried.append(candidate)
                best = _best([best, candidate], criterion)
                limit = best.score(criterion) + CONTENDING
    return _with_contenders_deepened([one for one in candidates if one.searched], criterion)


def _carry_over(level: list[Candidate]) -> None:
    searches, count = [one.search for one in level if one.search.arena is not one.search], level[0].n_classes
    work = sum(count * search.problem.n_subjects * search.problem.cost for search in searches)
    map_calls(lambda search: search.carry_over(count), searches, work)


def _best(candidates: list[Candidate], criterion: str) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.score(criterion))


def _levels(variants: list[Variant], most: int, settings: Settings) -> dict[int, list[Candidate]]:
    """For each number of classes, the first of any variants that are then equivalent."""
    searches = [Search(variant.problem, settings) for variant in variants]
    levels = {}
    for count in range(1, most + 1):
        distinct: dict[Hashable, Candidate] = {}
        for variant, search in zip(variants, searches, strict=True):
            distinct.setdefault(variant.identity(count), Candidate(variant, search, count))
        levels[count] = list(distinct.values())
    return levels


def _with_contenders_deepened(candidates: list[Candidate], criterion: str) -> list[Candidate]:
    """A short search can miss a real class, so the best variant's lesser counts and next one contend too."""
    waiting = list(candidates)
    while contenders := _contenders(waiting, _best(candidates, criterion), criterion):
        contenders[0].search.deepen(contenders[0].n_classes)
        waiting.remove(contenders[0])
    for search in dict.fromkeys(candidate.search for candidate in candidates):
        search.catch_up()
    return candidates


def _contenders(waiting: list[Candidate], best: Candidate, criterion: str) -> list[Candidate]:
    limit = best.score(criterion) + CONTENDING
    return [
        one
        for one in waiting
        if not limit < one.score(criterion) < np.inf
        or (one.search is best.search and one.n_classes <= best.n_classes + 1)
    ]
