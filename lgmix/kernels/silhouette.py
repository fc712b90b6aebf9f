"""Mean silhouette widths (Rousseeuw, 1987) of several partitions, from one pass over the distances."""

import math

import numpy as np

from lgmix.kernels.jit import Floats, Ints, inlined, kernel, routine
from lgmix.kernels.kmeans import Points
from lgmix.kernels.lanes import WIDTH, Lanes, if_less, maximum, spread, sqrt, tiles


@inlined
def _complete_distances(values: Lanes, tile: int, others: Floats) -> Lanes:
    """The distances from a tile of complete anchors to the rows of `others`, summed."""
    distances = spread(0.0)
    if len(values) == 1:
        for i in range(len(others)):
            gap = values[0, tile] - others[i, 0]
            distances += maximum(gap, 0.0 - gap)
        return distances
    last = len(others) - 1
    # Four at a time, since one sum would wait for its own last term.
    for i in range(0, len(others), 4):
        rows = others[i], others[min(i + 1, last)], others[min(i + 2, last)], others[min(i + 3, last)]
        first = second = third = fourth = spread(0.0)
        for j in range(len(values)):
            own = values[j, tile]
            a, b, c, d = own - rows[0][j], own - rows[1][j], own - rows[2][j], own - rows[3][j]
            first, second, third, fourth = first + a * a, second + b * b, third + c * c, fourth + d * d
        for squares in (first, second, third, fourth):
            if i <= last:
                distances, i = distances + sqrt(squares), i + 1
    return distances


@routine
def _sum_distances(anchors: Points, tile: int, points: Points, ends: Ints, sums: Floats) -> None:
    """sums[cell]: the distances from a tile of anchors to the subjects of each cell, which are adjacent.

    With gaps, a distance comes from the coordinates that both have, scaled up to all of them; a pair
    with none in common is left out. sums[cells + cell] counts the pairs.
    """
    values, observed, out = tiles(anchors.values), tiles(anchors.observed), tiles(sums)
    size, first = len(values), 0
    for cell in range(len(ends)):
        distances, pairs = spread(0.0), spread(0.0)
        if len(observed) == 1:
            pairs += ends[cell] - first
            distances = _complete_distances(values, tile, points.values[first : ends[cell]])
        else:
            for other in range(first, ends[cell]):
                squares, shared = spread(0.0), spread(0.0)
                for j in range(size):
                    if points.observed[other, j]:
                        gap = values[j, tile] - points.values[other, j]
                        squares += gap * gap * observed[j, tile]
                        shared += observed[j, tile]
                distances += sqrt(squares * size / maximum(shared, 1.0))
                pairs += if_less(0.0, shared, 1.0, 0.0)
        out[cell, 0], out[len(ends) + cell, 0], first = distances, pairs, ends[cell]


@kernel
def mean_widths(anchors: Points, anchor_cells: Ints, points: Points, ends: Ints, labels: Ints) -> Floats:
    """The mean width over `anchors`, for each row of `labels` (partitions, cells).

    `points` has a row for each subject, so that they are read in order. A cell is a run of them, ending at
    ends[cell], that shares its class in every partition.
    """
    n_cells, n_classes = len(ends), labels.max() + 1
    sums, by_class = np.zeros((2 * n_cells, WIDTH)), np.zeros((2, n_classes, WIDTH))
    widths = np.zeros(len(labels))
    for low in range(0, len(anchor_cells), WIDTH):
        _sum_distances(anchors, low // WIDTH, points, ends, sums)
        for partition in range(len(labels)):
            by_class.fill(0.0)
            for cell in range(n_cells):
                for lane in range(WIDTH):
                    by_class[0, labels[partition, cell], lane] += sums[cell, lane]
                    by_class[1, labels[partition, cell], lane] += sums[n_cells + cell, lane]
            for lane in range(min(WIDTH, len(anchor_cells) - low)):
                own, nearest = labels[partition, anchor_cells[low + lane]], math.inf
                for k in range(n_classes):
                    if k != own and by_class[1, k, lane]:
                        nearest = min(nearest, by_class[0, k, lane] / by_class[1, k, lane])
                if by_class[1, own, lane] > 1 and 0 < nearest < math.inf:
                    within = by_class[0, own, lane] / (by_class[1, own, lane] - 1)
                    widths[partition] += (nearest - within) / max(nearest, within) / len(anchor_cells)
    return widths
