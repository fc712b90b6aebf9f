"""Starting posteriors for K classes, from subjects' features and the solution with K - 1.

Every draw goes through `order`, a ranking of the subjects by their data, so row order does not matter.
"""

import math

import numpy as np

from lgmix.kernels.jit import Floats, Ints, inlined, kernel, routine
from lgmix.kernels.lanes import Lanes, if_less, spread, tiles, total
from lgmix.kernels.softmax import normalise

SPLIT, CARVE, SCATTER, SLICE = 0, 1, 2, 3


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
def _squared_distance(features: Lanes, tile: int, centre: Floats) -> Lanes:
    result = spread(0.0)
    for j in range(len(centre)):
        gap = features[j, tile] - centre[j]
        result += gap * gap
    return result


@inlined
def _height(features: Lanes, tile: int, direction: Floats) -> Lanes:
    result = spread(0.0)
    for j in range(len(direction)):
        result += direction[j] * features[j, tile]
    return result


@routine
def _afresh(
    features: Floats, order: Ints, parent: Floats, kind: int, uniforms: Floats, starts: Floats, centre: Floats
) -> None:
    """SCATTER: classes around random subjects. SLICE: parallel slabs, for maxima whose classes are thin."""
    values, old, n_classes = tiles(features), tiles(parent), starts.shape[1]
    for start in range(len(starts)):
        new, squares = tiles(starts)[start], spread(1e-300)
        for k in range(n_classes if kind == SCATTER else 1):
            for j in range(len(centre)):
                centre[j] = features[j, order[int(uniforms[start, k] * len(order))]]
            for tile in range(new.shape[1]):
                new[k, tile] = (
                    -2.0 * _squared_distance(values, tile, centre)
                    if kind == SCATTER
                    else _height(values, tile, centre)
                )
                squares += new[k, tile] * new[k, tile]
        thickness = math.sqrt(total(squares) / len(order)) * (3 + 2 * uniforms[start, 1]) / n_classes
        for tile in range(new.shape[1]):
            position = new[0, tile] * (1 / thickness) + (0.5 * n_classes - uniforms[start, 2])
            for k in range(n_classes if kind == SLICE else 0):
                new[k, tile] = -8.0 * (position - k) * (position - k)
            present = spread(0.0)
            for k in range(len(old)):
                present += old[k, tile]
            normalise(new, tile, present)


@routine
def _cut(
    features: Floats,
    order: Ints,
    parent: Floats,
    kind: int,
    uniforms: Floats,
    starts: Floats,
    means: Floats,
    remoteness: Floats,
) -> None:
    """Cut a class with a plane that faces a subject. SPLIT: through its middle. CARVE: near an outlier."""
    values, old, remote = tiles(features), tiles(parent), tiles(remoteness)
    n_old, (size, n_tiles), direction = len(parent), values.shape, means[-1]
    for k in range(n_old):
        for j in range(size):
            moment, count = spread(0.0), spread(1e-300)
            for tile in range(n_tiles):
                moment += old[k, tile] * values[j, tile]
                count += old[k, tile]
            means[k, j] = total(moment) / total(count)
    for tile in range(n_tiles if kind == CARVE else 0):
        for k in range(n_old):
            remote[tile] += old[k, tile] * _squared_distance(values, tile, means[k])
        remote[tile] *= remote[tile] * remote[tile]
    for start in range(len(starts)):
        cut, reach = (start + int(uniforms[0, 2] * n_old)) % n_old, 0.0
        subject = _draw(remoteness if kind == CARVE else parent[cut], order, uniforms[start, 0])
        if kind == CARVE:
            reach, remoteness[subject] = 0.99 - 0.5 * uniforms[start, 1] ** 2, 0.0
            for k in range(n_old):
                if parent[k, subject] > parent[cut, subject]:
                    cut = k
        level, new = 0.0, tiles(starts)[start]
        for j in range(size):
            direction[j] = features[j, subject] - means[cut, j]
            level += direction[j] * (means[cut, j] + reach * direction[j])
        for tile in range(n_tiles):
            for k in range(n_old):
                new[k, tile] = old[k, tile]
            new[n_old, tile] = if_less(level, _height(values, tile, direction), old[cut, tile], 0.0)
            new[cut, tile] -= new[n_old, tile]


@kernel
def propose(
    features: Floats, order: Ints, parent: Floats, kind: int, uniforms: Floats, starts: Floats
) -> None:
    """Fill `starts` (S, K, N) from features (f, N), a posterior (K - 1, N) and uniforms (S, K + 2)."""
    means = np.zeros((len(parent) + 1, len(features)))
    if kind in (SCATTER, SLICE):
        _afresh(features, order, parent, kind, uniforms, starts, means[0])
    else:
        _cut(features, order, parent, kind, uniforms, starts, means, np.zeros(parent.shape[1]))
