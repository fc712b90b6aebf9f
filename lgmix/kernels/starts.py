"""Starting posteriors for K classes, from subjects' features and the solution with K - 1.

Every draw goes through `order`, a ranking of the subjects by their data, so row order does not matter.
"""

import math
from typing import NamedTuple

import numpy as np

from lgmix.kernels.jit import Floats, Ints, inlined, kernel, routine
from lgmix.kernels.lanes import Lanes, if_less, spread, tiles, total
from lgmix.kernels.linalg import copy, inner, invert
from lgmix.kernels.softmax import normalise

SPLIT, CARVE, SCATTER, SLICE = 0, 1, 2, 3
_PLAIN, _OVERALL, _WITHIN = 0, 1, 2


class _Context(NamedTuple):
    features: Floats  # (f, N)
    order: Ints
    parent: Floats  # (K - 1, N)
    means: Floats  # (K - 1, f): of the parent's classes
    metrics: Floats  # (3, f, f): the identity, and the inverse covariances overall and within those classes
    centre: Floats  # (f,)
    direction: Floats  # (f,)
    remoteness: Floats  # (N,)


@routine
def _draw(weights: Floats, order: Ints, uniform: float) -> int:
    """A subject, with probability proportional to its weight."""
    whole = spread(0.0)
    for tile in range(len(tiles(weights))):
        whole += tiles(weights)[tile]
    left = uniform * total(whole)
    for subject in order:
        left -= weights[subject]
        if left < 0.0:
            return subject
    return order[0]


@inlined
def _face(metric: Floats, centre: Floats, direction: Floats) -> None:
    for j in range(len(centre)):
        direction[j] = inner(metric[j], centre)


@inlined
def _height(features: Lanes, tile: int, direction: Floats) -> Lanes:
    result = spread(0.0)
    for j in range(len(direction)):
        result += direction[j] * features[j, tile]
    return result


@routine
def _describe(context: _Context, scatter: Floats) -> None:
    """Write the means and the metrics."""
    values, old, means, metrics = (
        tiles(context.features),
        tiles(context.parent),
        context.means,
        context.metrics,
    )
    size, count = len(values), len(context.order)
    for a in range(size):
        metrics[_PLAIN, a, a] = 1.0
        for b in range(size):
            metrics[_OVERALL, a, b] = metrics[_WITHIN, a, b] = scatter[a, b] * (1 + 1e-6) / count
    for k in range(len(old)):
        for a in range(size):
            moment, members = spread(0.0), spread(1e-300)
            for tile in range(old.shape[1]):
                moment += old[k, tile] * values[a, tile]
                members += old[k, tile]
            means[k, a] = total(moment) / total(members)
            for b in range(a + 1):
                metrics[_WITHIN, a, b] -= total(moment) * means[k, b] / count
                metrics[_WITHIN, b, a] = metrics[_WITHIN, a, b]
    for metric in range(_OVERALL, _WITHIN + 1):
        invert(metrics[metric], size)


@routine
def _measure_remoteness(context: _Context, metric: Floats) -> None:
    """The sixth power of each subject's distance from their class."""
    values, old, remote = tiles(context.features), tiles(context.parent), tiles(context.remoteness)
    for k in range(len(old)):
        mean, direction = context.means[k], context.direction
        _face(metric, mean, direction)
        for tile in range(len(remote)):
            square = spread(0.0)
            for j in range(len(mean)):
                square += (values[j, tile] - mean[j]) * (_height(values, tile, metric[j]) - direction[j])
            remote[tile] += old[k, tile] * square
    for tile in range(len(remote)):
        remote[tile] *= remote[tile] * remote[tile]


@routine
def _afresh(context: _Context, kind: int, metric: Floats, uniforms: Floats, start: Floats) -> None:
    """SCATTER: classes around random subjects. SLICE: parallel slabs, for maxima whose classes are thin."""
    values, old, new, order = tiles(context.features), tiles(context.parent), tiles(start), context.order
    n_classes, centre, direction, squares = len(start), context.centre, context.direction, spread(1e-300)
    for k in range(n_classes if kind == SCATTER else 1):
        for j in range(len(centre)):
            centre[j] = context.features[j, order[int(uniforms[k] * len(order))]]
        _face(metric, centre, direction)
        level = 0.5 * inner(centre, direction) if kind == SCATTER else 0.0
        for tile in range(new.shape[1]):
            new[k, tile] = 4.0 * (_height(values, tile, direction) - level)
            squares += new[k, tile] * new[k, tile]
    thickness = math.sqrt(total(squares) / len(order)) * (3 + 2 * uniforms[1]) / n_classes
    for tile in range(new.shape[1]):
        position = new[0, tile] * (1 / thickness) + (0.5 * n_classes - uniforms[2])
        for k in range(n_classes if kind == SLICE else 0):
            new[k, tile] = -8.0 * (position - k) * (position - k)
        present = spread(0.0)
        for k in range(len(old)):
            present += old[k, tile]
        normalise(new, tile, present)


@routine
def _cut(context: _Context, kind: int, cut: int, metric: Floats, uniforms: Floats, start: Floats) -> None:
    """Cut a class with a plane that faces a subject. SPLIT: through its middle. CARVE: near an outlier."""
    parent, centre, direction, reach = context.parent, context.centre, context.direction, 0.0
    subject = _draw(context.remoteness if kind == CARVE else parent[cut], context.order, uniforms[0])
    if kind == CARVE:
        reach, context.remoteness[subject] = 0.99 - 0.5 * uniforms[1] ** 2, 0.0
        for k in range(len(parent)):
            if parent[k, subject] > parent[cut, subject]:
                cut = k
    for j in range(len(centre)):
        centre[j] = context.features[j, subject] - context.means[cut, j]
    _face(metric, centre, direction)
    level = inner(direction, context.means[cut]) + reach * inner(direction, centre)
    copy(parent, start)
    values, new = tiles(context.features), tiles(start)
    for tile in range(new.shape[1]):
        new[len(parent), tile] = if_less(level, _height(values, tile, direction), new[cut, tile], 0.0)
        new[cut, tile] -= new[len(parent), tile]


@kernel
def propose(
    features: Floats,
    scatter: Floats,
    order: Ints,
    parent: Floats,
    kinds: Ints,
    uniforms: Floats,
    starts: Floats,
) -> None:
    """Fill `starts` (S, K, N) from centred features (f, N), their scatter and a posterior (K - 1, N).

    Each start has K + 2 `uniforms`, and a row of `kinds`: its kind, and whether the features are sphered.
    """
    (size, length), n_old = features.shape, len(parent)
    room = np.zeros((n_old + 2, size))
    context = _Context(
        features, order, parent, room[2:], np.zeros((3, size, size)), room[0], room[1], np.zeros(length)
    )
    _describe(context, scatter)
    for start in range(len(starts)):
        kind, sphered = kinds[start, 0], kinds[start, 1]
        if kind in (SCATTER, SLICE):
            _afresh(context, kind, context.metrics[_OVERALL * sphered], uniforms[start], starts[start])
            continue
        metric, cut = context.metrics[_WITHIN * sphered], (start + int(uniforms[0, 2] * n_old)) % n_old
        if kind == CARVE and (start == 0 or kinds[start - 1, 0] != CARVE):
            _measure_remoteness(context, metric)
        _cut(context, kind, cut, metric, uniforms[start], starts[start])
