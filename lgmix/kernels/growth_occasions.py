"""The growth mixture's passes over the occasions, where residual variances or time scores belong to those.

They take most of such a step, so the product of two terms is formed once for several classes.
"""

from lgmix.kernels.growth_arrays import add_tiles, pair
from lgmix.kernels.jit import Floats, inlined, routine
from lgmix.kernels.lanes import Lanes, quads, spread, tiles


@inlined
def _weighted_sums(a: Lanes, b: Lanes, weights: Floats, products: Lanes, entry: int, tile: int) -> None:
    # The sums of two classes fill the registers, and neither waits for the other.
    for k in range(0, len(weights), 2):
        other = min(k + 1, len(weights) - 1)
        first = second = spread(0.0)
        for t in range(len(a)):
            product = a[t] * b[t]
            first += weights[k, t] * product
            second += weights[other, t] * product
        products[k, entry, tile], products[other, entry, tile] = first, second


@routine
def weigh(rows: Lanes, precisions: Floats, log_variances: Floats, products: Lanes) -> None:
    """For each R, write the cross-products under R^-1, then log|2 pi R|."""
    for tile in range(len(rows)):
        _weighted_sums(rows[tile, 0], rows[tile, 0], log_variances, products, products.shape[1] - 1, tile)
        for a in range(rows.shape[1]):
            for b in range(a + 1):
                _weighted_sums(rows[tile, a], rows[tile, b], precisions, products, pair(a, b), tile)


@routine
def extend(products: Lanes, size: int, q: int, count: int) -> None:
    """Add q columns whose products are I with Z and 0 with all else.

    Whitening turns their own products into minus the random effects' posterior covariance. Unlike
    Psi - Psi Z'V^-1 Z Psi, that keeps its digits as an occasion's residual variance goes to zero.
    """
    for a in range(size, size + q):
        for b in range(a + 1):
            for tile in range(count):
                products[pair(a, b), tile] = spread(1.0 if b == a - size else 0.0)


@routine
def add_errors(
    psi: Floats,
    coefficients: Floats,
    products: Lanes,
    pulls: Lanes,
    weights: Lanes,
    own: Lanes,
    errors: Lanes,
) -> None:
    """Add the weighted E[c c'], where a row's product with c is its error e = r - Z b."""
    count, size, q = len(weights), len(coefficients), len(psi)
    for a in range(size):
        for tile in range(count):
            own[a, tile] = spread(coefficients[a])
        for b in range(q if a < q else 0):
            add_tiles(own[a], -psi[a, b], pulls[b], count)
    for a in range(size):
        for b in range(a + 1):
            for tile in range(count):
                value = own[a, tile] * own[b, tile]
                if a < q:
                    value -= products[pair(size + a, size + b), tile]
                errors[pair(a, b), tile] += weights[tile] * value
    add_tiles(errors[len(errors) - 1], 1.0, weights, count)


@inlined
def _share(
    factor: float, a: Lanes, b: Lanes, line: Floats, errors: Lanes, entry: int, tile: int, sums: Lanes
) -> None:
    """sums[k, t] += errors[k, entry, tile] factor a[t] b[t]. As quads, all the sums stay in the cache."""
    for t in range(len(a)):
        tiles(line)[t] = factor * a[t] * b[t]
    parts = quads(line)
    for k in range(len(errors)):
        own = errors[k, entry, 4 * tile :]
        w, x, y, z = own[0], own[1], own[2], own[3]
        for t in range(len(a)):
            half = sums[k, t] + w * parts[4 * t] + x * parts[4 * t + 1]
            sums[k, t] = half + y * parts[4 * t + 2] + z * parts[4 * t + 3]


@routine
def add_visits(rows: Lanes, errors: Floats, time_column: Floats, line: Floats, sums: Lanes) -> None:
    """Share `errors` out over the occasions. `time_column` is empty unless time scores are estimated."""
    spare, weight = errors.shape[1] - 2, errors.shape[1] - 1
    for tile in range(len(rows)):
        row = rows[tile]
        _share(1.0, row[0], row[0], line, quads(errors), weight, tile, sums[0])
        for a in range(len(row)):
            for b in range(a + 1):
                _share(1.0 if a == b else 2.0, row[a], row[b], line, quads(errors), pair(a, b), tile, sums[1])
        for a in range(len(time_column)):
            for k in range(len(errors)):
                slope = spread(0.0)
                for b in range(len(row)):
                    slope += time_column[b] * tiles(errors)[k, pair(a, b), tile]
                tiles(errors)[k, spare, tile] = slope
            _share(1.0, row[a], row[0], line, quads(errors), spare, tile, sums[2])
            _share(time_column[a], row[0], row[0], line, quads(errors), spare, tile, sums[3])
