"""The arrays that the growth mixture's kernels share.

Symmetric matrices of lanes are lower triangles, row by row.
"""

from typing import NamedTuple

from lgmix.kernels.jit import Floats, Ints, inlined
from lgmix.kernels.lanes import Lanes

BLOCK = 8  # tiles


class Data(NamedTuple):
    """Tiles come first, and the last axis holds lanes. One of `products` and `visits` is empty."""

    subjects: Floats  # the number of visits, then the membership terms, of which the first is 1
    products: Floats  # the cross-products
    visits: Floats  # (m, T): the row of each occasion; zero where missed
    time_column: Floats  # (m,) plain numbers: how a row changes with its occasion's time score


class Index(NamedTuple):
    """Where each parameter is in a point. Classes that share one name the same place; -1 is fixed at 0."""

    means: Ints  # (K, terms of W and X)
    logits: Ints  # (K, terms of c)
    factors: Ints  # (K, q, q): Psi_k = exp(2 scale_k) L L'
    scales: Ints  # (K,)
    log_noise: Ints  # (K, T or 1)
    scores: Ints  # (T or 0,): added to the time scores
    groups: Ints  # (K,): the first class with the same V


class Work(NamedTuple):
    coefficients: Floats  # (K, m): a row's product with these is its residual r
    factors: Floats  # (K, q, q)
    psi: Floats  # (K, q, q)
    precisions: Floats  # (K, T or 1): 1 / residual variance
    log_variances: Floats  # (K, T or 1): log(2 pi residual variance)
    rows: Floats  # a block of `visits` with the time scores of a latent basis; else empty
    line: Floats  # a tile for each occasion
    # The last axis of these is a block.
    products: Floats  # (groups, pairs + 1): the cross-products under V^-1 (see `extend`), then log|2 pi V|
    errors: Floats  # (distinct R, pairs + 2): see `add_errors`; then a spare, and the weight
    pulls: Floats  # (K, q): Z'V^-1 r
    classes: Floats  # (3, K): the posterior, the prior and its logarithm
    spare: Floats  # (columns of `products` + 2,)
    # These are sums over subjects, weighted by the posterior, in lanes.
    sums: Floats  # (K, m, m): of `products`
    pull_sums: Floats  # (K, q, q): of the products of `pulls`
    counts: Floats  # (K, 1 + terms of c): subjects, then the gradient in the logits
    # In quads, (4, K, T or 1): visits, and the expected e e, e e' and e'e' (' by the time score).
    visit_sums: Floats


@inlined
def at(point: Floats, place: int) -> float:
    return point[place] if place >= 0 else 0.0


@inlined
def pair(a: int, b: int) -> int:
    return max(a, b) * (max(a, b) + 1) // 2 + min(a, b)


@inlined
def set_tiles(target: Lanes, factor: float, source: Lanes, count: int) -> None:
    for tile in range(count):
        target[tile] = factor * source[tile]


@inlined
def add_tiles(target: Lanes, factor: float, source: Lanes, count: int) -> None:
    for tile in range(count):
        target[tile] += factor * source[tile]
