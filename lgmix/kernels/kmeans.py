"""Minimise the sum of squared distances to class centres, over the observed coordinates."""

import math
from typing import NamedTuple

import numpy as np

from lgmix.kernels.em import CONVERGED, climb
from lgmix.kernels.jit import Floats, Ints, inlined, kernel, routine
from lgmix.kernels.lanes import WIDTH, Lanes, if_less, like, spread, tiles, total


class Points(NamedTuple):
    values: Floats  # (d, N), padded; zero where missing
    observed: Floats  # (d, N), or (1, N) when the data is complete


@inlined
def _sum_over(member: Lanes, k: int, values: Lanes, j: int) -> float:
    """Coordinate j, summed over class k."""
    sums = like(values, 0.0)
    for tile in range(values.shape[1]):
        sums += member[k, tile] * values[j, tile]
    return total(sums)


@routine
def _step(context: tuple[Points, Floats], centres: Floats, image: Floats) -> float:
    """Lloyd's step: EM with hard classes. The objective is minus the sum of squares."""
    points, posterior = context
    values, observed, member = tiles(points.values), tiles(points.observed), tiles(posterior)
    (size, n_tiles), complete = values.shape, len(observed) == 1
    squares = like(values, 0.0)
    for tile in range(n_tiles):
        nearest, label = like(values, math.inf), like(values, 0.0)
        for k in range(len(member)):
            distance, centre = like(values, 0.0), centres[k * size :]
            for j in range(size):
                gap = values[j, tile] - centre[j]
                distance += gap * gap if complete else gap * gap * observed[j, tile]
            label, nearest = (
                if_less(distance, nearest, k, label),
                if_less(distance, nearest, distance, nearest),
            )
        present = observed[0, tile] if complete else like(values, 1.0)
        squares += nearest * present
        for k in range(len(member)):
            member[k, tile] = if_less((label - k) * (label - k), 0.5, present, 0.0)
    for j in range(size):  # Outermost, so that wide data is read once.
        for k in range(len(member)):
            image[k * size + j] = _sum_over(member, k, values, j)
    for k in range(len(member)):
        count, seen = 0.0, False
        for j in range(size):
            count = _sum_over(member, k, observed, j) if j < len(observed) else count
            image[k * size + j] = image[k * size + j] / count if count else 0.0
            seen = seen or count > 0
        if not seen:
            return math.nan
    return -total(squares)


@kernel
def run(points: Points, centres: Floats, max_steps: int, posterior: Floats) -> tuple[Floats, Ints]:
    """Improve each row of `centres` (starts, K d). `posterior` (K, N) ends as the last step's classes."""
    return climb(_step, (points, posterior), centres, centres.shape[1], max_steps, 0.0)[:2]


@inlined
def _is_settled(
    points: Points, posterior: Floats, tile: int, centres: Floats, joining: Floats, leaving: Floats
) -> bool:
    """Whether none of a tile's subjects gains by moving, which spares asking each."""
    values, observed, member = tiles(points.values), tiles(points.observed), tiles(posterior)
    saving, cost = spread(0.0), spread(math.inf)
    for k in range(len(centres)):
        joined, left = spread(0.0), spread(0.0)
        for j in range(len(values)):
            gap = (values[j, tile] - centres[k, j]) * observed[min(j, len(observed) - 1), tile]
            joined, left = joined + gap * gap * joining[k, j], left + gap * gap * leaving[k, j]
        saving += left * member[k, tile]
        cost = if_less(0.0, member[k, tile], cost, if_less(joined, cost, joined, cost))
    return total(if_less(cost, saving, 1.0, 0.0)) == 0.0


@routine
def _relocate(points: Points, posterior: Floats, centres: Floats, count: int, room: Floats) -> None:
    """Hartigan's rule: move single subjects while that lowers the sum of squares, which Lloyd's can miss."""
    (n_classes, size), last = centres.shape, len(points.observed) - 1
    values, observed = points
    # In one coordinate, a subject adds gap^2 n / (n + 1) on joining and removes gap^2 n / (n - 1) on leaving.
    joining, leaving, counts = room[0], room[1], room[2]
    for k in range(n_classes):
        for j in range(size):
            counts[k, j] = _sum_over(tiles(posterior), k, tiles(observed), j) if j <= last else counts[k, 0]
    calm, i, stale = 0, -1, True
    while calm < count:
        if stale:
            for k in range(n_classes):
                for j in range(size):
                    joining[k, j] = counts[k, j] / (counts[k, j] + 1)
                    leaving[k, j] = counts[k, j] / (counts[k, j] - 1) if counts[k, j] > 1.5 else 0.0
        i = i + 1 if i + 1 < count else 0
        if i % WIDTH == 0 and _is_settled(points, posterior, i // WIDTH, centres, joining, leaving):
            skipped = min(WIDTH, count - i)
            calm, i, stale = calm + skipped, i + skipped - 1, False
            continue
        old, new, saving, cost = 0, 0, 0.0, math.inf
        for k in range(n_classes):
            factors, change = leaving if posterior[k, i] else joining, 0.0
            for j in range(size):
                change += (values[j, i] - centres[k, j]) ** 2 * factors[k, j] * observed[min(j, last), i]
            if posterior[k, i]:
                old, saving = k, change
            elif change < cost:
                new, cost = k, change
        stale = saving - cost > 1e-12 * (1 + saving)  # On tied values both are rounding error.
        calm = 0 if stale else calm + 1
        if stale:
            for k, sign in ((old, -1.0), (new, 1.0)):
                posterior[k, i] += sign
                for j in range(size):
                    if observed[min(j, last), i]:
                        counts[k, j] += sign
                        centres[k, j] += sign * (values[j, i] - centres[k, j]) / max(counts[k, j], 1.0)


@kernel
def finish(
    points: Points, centres: Floats, max_steps: int, posterior: Floats, count: int
) -> tuple[Floats, Ints]:
    """`run`, then Hartigan's rule for the `count` subjects."""
    objectives, states = np.zeros(len(centres)), np.zeros(len(centres), np.int64)
    room = np.zeros((3, len(posterior), len(points.values)))
    for start in range(len(centres)):
        for turn in range(2):
            objective, state = run(points, centres[start : start + 1], max_steps, posterior)
            objectives[start], states[start] = objective[0], state[0]
            if turn == 0 and state[0] == CONVERGED:
                _relocate(points, posterior, centres[start].reshape(room[0].shape), count, room)
    return objectives, states


@kernel
def best_cuts(ordered: Floats, n_classes: int) -> Ints:
    """Exact k-means of sorted numbers, by dynamic programming.

    cuts[k, n] is where the last class begins when the first n numbers form k + 1 classes. It rises
    with n, so halving the range of n finds a row in N log N steps.
    """
    count = len(ordered)
    sums = np.zeros(count + 1)
    for i in range(count):
        sums[i + 1] = sums[i] + ordered[i]
    cuts = np.zeros((n_classes, count + 1), np.int64)
    explained = np.zeros((n_classes, count + 1))  # the sum over classes of n mean^2
    for n in range(1, count + 1):
        explained[0, n] = sums[n] ** 2 / n
    for k in range(1, n_classes):
        stride = 1
        while 2 * stride <= count:
            stride *= 2
        while stride:
            for n in range(stride, count + 1, 2 * stride):
                high = min(cuts[k, n + stride], n - 1) if n + stride <= count else n - 1
                best, best_cut = -math.inf, k
                for cut in range(max(cuts[k, n - stride], k), high + 1):
                    value = explained[k - 1, cut] + (sums[n] - sums[cut]) ** 2 / (n - cut)
                    if value > best:
                        best, best_cut = value, cut
                explained[k, n], cuts[k, n] = best, best_cut
            stride //= 2
    return cuts
