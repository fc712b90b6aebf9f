"""The growth mixture's E-step: the sums over a block of subjects from which growth.py takes a step.

Symmetric matrices of lanes are lower triangles, row by row.
"""

import math
from typing import NamedTuple

from lgmix.kernels.jit import Floats, Ints, inlined, routine
from lgmix.kernels.lanes import Lanes, spread, tiles, total
from lgmix.kernels.softmax import log, normalise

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
    rows: Floats  # a block of `visits` with the time scores of a latent basis; else empty
    # The last axis of these is a block.
    products: Floats  # (groups + 1, pairs + 1): the cross-products under V^-1 (see _extend), then log|2 pi V|
    pulls: Floats  # (K, q): Z'V^-1 r
    classes: Floats  # (3, K): the posterior, the prior and its logarithm
    spare: Floats  # (columns of `products` + 2,)
    # These are sums over subjects, weighted by the posterior, in lanes.
    sums: Floats  # (K, m, m): of `products`
    pull_sums: Floats  # (K, q, q): of the products of `pulls`
    counts: Floats  # (K, 1 + terms of c): subjects, then the gradient in the logits
    visit_sums: Floats  # (K, 4, T or 1): visits, and the expected e e, e e' and e'e' (' by the time score)


@inlined
def at(point: Floats, place: int) -> float:
    return point[place] if place >= 0 else 0.0


@inlined
def _pair(a: int, b: int) -> int:
    return max(a, b) * (max(a, b) + 1) // 2 + min(a, b)


@inlined
def _set(target: Lanes, factor: float, source: Lanes, count: int) -> None:
    for tile in range(count):
        target[tile] = factor * source[tile]


@inlined
def _add(target: Lanes, factor: float, source: Lanes, count: int) -> None:
    for tile in range(count):
        target[tile] += factor * source[tile]


@inlined
def _dot(a: Lanes, b: Lanes, count: int) -> Lanes:
    value = spread(0.0)
    for tile in range(count):
        value += a[tile] * b[tile]
    return value


@routine
def _weigh(rows: Lanes, precisions: Floats, log_noise: Ints, point: Floats, products: Lanes) -> None:
    """Write the cross-products under R^-1, then log|2 pi R|."""
    for tile in range(len(rows)):
        entry, value = 0, spread(0.0)
        for t in range(len(precisions)):
            value += rows[tile, 0, t] * (at(point, log_noise[t]) + math.log(2 * math.pi))
        products[len(products) - 1, tile] = value
        for a in range(rows.shape[1]):
            for b in range(a + 1):
                value = spread(0.0)
                for t in range(len(precisions)):
                    value += precisions[t] * rows[tile, a, t] * rows[tile, b, t]
                products[entry, tile] = value
                entry += 1


@routine
def _extend(products: Lanes, size: int, q: int, count: int) -> None:
    """Add q columns whose products are I with Z and 0 with all else.

    Whitening turns their own products into minus the random effects' posterior covariance. Unlike
    Psi - Psi Z'V^-1 Z Psi, that keeps its digits as an occasion's residual variance goes to zero.
    """
    for a in range(size, size + q):
        for b in range(a + 1):
            for tile in range(count):
                products[_pair(a, b), tile] = spread(1.0 if b == a - size else 0.0)


@routine
def _whiten(factor: Floats, products: Lanes, spare: Lanes, count: int) -> None:
    """From R to V. Each column of L adds a rank-one term, which Sherman and Morrison's formula takes in."""
    size, q = len(spare) - 2, len(factor)
    pivots, determinants = spare[size], spare[size + 1]
    for effect in range(q):
        for a in range(size):
            _set(spare[a], factor[effect, effect], products[_pair(a, effect)], count)
            for b in range(effect + 1, q):
                _add(spare[a], factor[b, effect], products[_pair(a, b)], count)
        for tile in range(count):
            pivot = spread(1.0)
            for b in range(effect, q):
                pivot += factor[b, effect] * spare[b, tile]
            pivots[tile] = 1.0 / pivot
            determinants[tile] = determinants[tile] * pivot if effect else pivot
        entry = 0
        for a in range(size):
            for b in range(a + 1):
                for tile in range(count):
                    products[entry, tile] -= spare[a, tile] * pivots[tile] * spare[b, tile]
                entry += 1
    for tile in range(count if q else 0):
        products[len(products) - 1, tile] += log(determinants[tile])


@routine
def _priors(subjects: Lanes, logits: Ints, point: Floats, prior: Lanes, log_prior: Lanes) -> None:
    for tile in range(len(subjects)):
        for k in range(len(logits)):
            logit = spread(at(point, logits[k, 0]))
            for c in range(1, logits.shape[1]):
                logit += at(point, logits[k, c]) * subjects[tile, 1 + c]
            prior[k, tile] = log_prior[k, tile] = logit
        peak, factor = normalise(prior, tile, spread(1.0))
        peak += log(factor)
        for k in range(len(logits)):
            log_prior[k, tile] -= peak


@routine
def _add_errors(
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
            _add(own[a], -psi[a, b], pulls[b], count)
    for a in range(size):
        for b in range(a + 1):
            for tile in range(count):
                value = own[a, tile] * own[b, tile]
                if a < q:
                    value -= products[_pair(size + a, size + b), tile]
                errors[_pair(a, b), tile] += weights[tile] * value
    _add(errors[len(errors) - 1], 1.0, weights, count)


@routine
def _add_visits(rows: Lanes, errors: Lanes, time_column: Floats, scored: bool, sums: Lanes) -> None:
    """Share `errors` out over the occasions."""
    size, n_occasions = rows.shape[1:]
    for tile in range(len(rows)):
        weight, curvature = errors[len(errors) - 1, tile], spread(0.0)
        for t in range(n_occasions):
            sums[0, t] += weight * rows[tile, 0, t]
        for a in range(size):
            for b in range(a + 1):
                weight = errors[_pair(a, b), tile] * (1.0 if a == b else 2.0)
                for t in range(n_occasions):
                    sums[1, t] += weight * rows[tile, a, t] * rows[tile, b, t]
        for a in range(size if scored else 0):
            weight = spread(0.0)
            for b in range(size):
                weight += time_column[b] * errors[_pair(a, b), tile]
            curvature += time_column[a] * weight
            for t in range(n_occasions):
                sums[2, t] += weight * rows[tile, a, t]
        for t in range(n_occasions if scored else 0):
            sums[3, t] += curvature * rows[tile, 0, t]


@routine
def _densities(data: Data, index: Index, point: Floats, first: int, rows: Lanes, work: Work) -> None:
    """Write each class's `products`, `pulls` and log joint density."""
    subjects, given = tiles(data.subjects)[first : first + BLOCK], tiles(data.products)[first : first + BLOCK]
    joint, log_prior, count = tiles(work.classes)[0], tiles(work.classes)[2], len(subjects)
    weighed, size, q = tiles(work.products)[-1], len(data.time_column), work.psi.shape[1]
    first_mean, last = size - 1 - index.means.shape[1], len(weighed) - 1
    for k in range(len(joint)):
        products, pulls = tiles(work.products)[index.groups[k]], tiles(work.pulls)[k]
        if index.groups[k] == k:
            if len(index.scores):
                if k == 0 or index.log_noise[k, 0] != index.log_noise[0, 0]:
                    _weigh(rows, work.precisions[k], index.log_noise[k], point, weighed)
                for entry in range(last + 1):
                    _set(products[entry], 1.0, weighed[entry], count)
                _extend(products, size, q, count)
            else:
                precision, log_noise = work.precisions[k, 0], point[index.log_noise[k, 0]]
                for tile in range(count):
                    products[last, tile] = subjects[tile, 0] * (log_noise + math.log(2 * math.pi))
                    for entry in range(last):
                        products[entry, tile] = precision * given[tile, entry]
            _whiten(work.factors[k], products, tiles(work.spare), count)
        coefficients = work.coefficients[k]
        for tile in range(count):
            squares = products[_pair(size - 1, size - 1), tile]
            joint[k, tile] = log_prior[k, tile] - 0.5 * (products[last, tile] + squares)
        for a in range(first_mean, size):
            for b in range(first_mean, min(a + 1, size - 1)):
                factor = coefficients[a] * coefficients[b] * (-0.5 if a == b else -1.0)
                _add(joint[k], factor, products[_pair(a, b)], count)
        for a in range(q):
            _set(pulls[a], 1.0, products[_pair(a, size - 1)], count)
            for b in range(first_mean, size - 1):
                _add(pulls[a], coefficients[b], products[_pair(a, b)], count)


@routine
def add_block(
    data: Data,
    index: Index,
    point: Floats,
    first: int,
    fresh: bool,
    guide: Floats,
    work: Work,
    posterior: Floats,
) -> float:
    """Add the tiles from `first` on, and return their log-likelihood. `fresh`: at a new point."""
    subjects, rows = tiles(data.subjects)[first : first + BLOCK], tiles(data.visits)[first : first + BLOCK]
    joint, prior, count = tiles(work.classes)[0], tiles(work.classes)[1], len(subjects)
    n_classes, size, q = len(joint), len(data.time_column), work.psi.shape[1]
    if fresh or index.logits.shape[1] > 1:
        _priors(subjects, index.logits, point, prior, tiles(work.classes)[2])
    if len(work.rows):
        given, rows = rows, tiles(work.rows)[:count]
        for tile in range(count):
            for a in range(size):
                for t in range(len(index.scores)):
                    move = at(point, index.scores[t]) * data.time_column[a]
                    rows[tile, a, t] = given[tile, a, t] + move * given[tile, 0, t]
    _densities(data, index, point, first, rows, work)
    for k in range(n_classes if len(posterior) > n_classes else 0):
        _set(tiles(posterior)[n_classes + k, first:], 1.0, joint[k], count)
    loglik, factors = spread(0.0), spread(1.0)
    for tile in range(count):
        peak, factor = normalise(joint, tile, subjects[tile, 1])
        loglik, factors = loglik + peak, factors * factor
    errors, spare = tiles(work.products)[-1], tiles(work.spare)
    for k in range(n_classes):
        products, pulls = tiles(work.products)[index.groups[k]], tiles(work.pulls)[k]
        weights = tiles(guide)[0, k, first : first + count] if len(guide) else joint[k, :count]
        if len(posterior):
            _set(tiles(posterior)[k, first:], 1.0, weights, count)
        for a in range(q if len(posterior) > 2 * n_classes else 0):
            _set(tiles(posterior)[2 * n_classes + k * q + a, first:], 1.0, pulls[a], count)
        subject_sum, visit_sum = spread(0.0), spread(0.0)
        for tile in range(count):
            subject_sum, visit_sum = (
                subject_sum + weights[tile],
                visit_sum + weights[tile] * subjects[tile, 0],
            )
        tiles(work.counts)[k, 0] += subject_sum
        for c in range(1, subjects.shape[1] if k else 0):
            value = spread(0.0)
            for tile in range(count):
                value += (weights[tile] - prior[k, tile]) * subjects[tile, c]
            tiles(work.counts)[k, c] += value
        for a in range(size):
            for b in range(a + 1):
                tiles(work.sums)[k, a, b] += _dot(weights, products[_pair(a, b)], count)
        for a in range(q):
            for b in range(a + 1):
                value = spread(0.0)
                for tile in range(count):
                    value += weights[tile] * pulls[a, tile] * pulls[b, tile]
                tiles(work.pull_sums)[k, a, b] += value
        if not len(index.scores):
            tiles(work.visit_sums)[k, 0, 0] += visit_sum
            continue
        # Classes with the same residual variances pass over the occasions together.
        by_class = index.log_noise[0, 0] != index.log_noise[-1, 0]
        for entry in range(len(errors) if by_class or k == 0 else 0):
            for tile in range(count):
                errors[entry, tile] = spread(0.0)
        _add_errors(work.psi[k], work.coefficients[k], products, pulls, weights, spare, errors)
        if by_class or k == n_classes - 1:
            _add_visits(rows, errors, data.time_column, len(work.rows) > 0, tiles(work.visit_sums)[k])
    return total(loglik + log(factors))
