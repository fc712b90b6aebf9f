"""Which candidates get a search, and how long a one: most goes to those that could win."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from lgmix.kernels.threads import map_calls
from lgmix.models.candidates import Candidate, Variant
from lgmix.models.search import LOOSE, Progress, Search, Settings

CONTENDING = 20.0  # A screened candidate this close to the best criterion gets the full search.


def find_all(
    variants: list[Variant], counts: list[int], settings: Settings, criterion: str, progress: Progress
) -> list[Candidate]:
    """Every candidate. Each variant is screened from the solution of the one before it."""
    levels = _levels(variants, counts[-1], settings)
    candidates = [candidate for count in counts for candidate in levels[count]]
    if len(variants) == 1:
        candidates[0].search.solve(counts, progress)
        return candidates
    for count in progress([count for count in levels if count > 1 or count in counts]):
        rng = np.random.default_rng([settings.seed, count, 1])
        for place, candidate in enumerate(levels[count]):
            candidate.search.arena.screen(count, [one.search for one in levels[count][:place][-1:]], rng)
        if count in counts:
            _carry_over(levels[count])
    for candidate in candidates if settings.starts else []:
        candidate.search.solve([candidate.n_classes])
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
        _lead(tried, criterion, rng, briefly=len(leaders) > 1)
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


def _lead(own: list[Candidate], criterion: str, rng: np.random.Generator, briefly: bool) -> None:
    """Search one variant's candidates: in full up to one class more than its best, and briefly beyond."""
    search = own[0].search
    for count in range(2, own[-1].n_classes + 1):
        lesser = [candidate for candidate in own if candidate.n_classes < count]
        best, wanted = _best(lesser, criterion) if lesser else None, own[len(lesser)]
        if briefly or (best and best.n_classes < count - 1):
            search.screen(count, [], rng, LOOSE)
        elif best and wanted.n_classes == count:
            search.deepen(count, wanted.objective_for(best.score(criterion) + CONTENDING, criterion))
        else:
            search.deepen(count)


def _carry_over(level: list[Candidate]) -> None:
    searches, count = [one.search for one in level if one.search.arena is not one.search], level[0].n_classes
    work = sum(count * search.problem.n_subjects * search.problem.cost for search in searches)
    map_calls(lambda search: search.carry_over(count), searches, work)


def _best(candidates: list[Candidate], criterion: str) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.score(criterion))


def _levels(variants: list[Variant], most: int, settings: Settings) -> dict[int, list[Candidate]]:
    """For each number of classes, the first of any variants that are then equivalent."""
    searches = [Search(variant.problem, settings, variant.n_params) for variant in variants]
    levels = {}
    for count in range(1, most + 1):
        distinct: dict[Hashable, Candidate] = {}
        for variant, search in zip(variants, searches, strict=True):
            distinct.setdefault(variant.identity(count), Candidate(variant, search, count))
        levels[count] = list(distinct.values())
    return levels


def _with_contenders_deepened(candidates: list[Candidate], criterion: str) -> list[Candidate]:
    """A short search can miss a real class, so the best variant's lesser counts and next one contend too."""
    waiting, eligible = list(candidates), list(candidates)
    while eligible:
        while contenders := _contenders(waiting, _best(eligible, criterion), criterion):
            contenders[0].search.deepen(contenders[0].n_classes)
            waiting.remove(contenders[0])
        for search in dict.fromkeys(candidate.search for candidate in candidates):
            search.catch_up()
        if not (best := _best(eligible, criterion)).faults:
            break
        eligible.remove(best)  # The choice will pass over it, so the next one needs the full search.
    return candidates


def _contenders(waiting: list[Candidate], best: Candidate, criterion: str) -> list[Candidate]:
    limit = best.score(criterion) + CONTENDING
    return [
        one
        for one in waiting
        if not limit < one.score(criterion) < np.inf
        or (one.search is best.search and one.n_classes <= best.n_classes + 1)
    ]
