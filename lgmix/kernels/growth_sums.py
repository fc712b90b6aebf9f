"""The growth mixture's E-step: the sums over a block of subjects from which growth.py takes a step."""

from lgmix.kernels.growth_arrays import BLOCK, Data, Index, Work, add_tiles, at, pair, set_tiles
from lgmix.kernels.growth_occasions import add_errors, add_visits, extend, weigh
from lgmix.kernels.jit import Floats, Ints, inlined, routine
from lgmix.kernels.lanes import Lanes, quads, spread, tiles, total
from lgmix.kernels.linalg import fill
from lgmix.kernels.softmax import log, normalise


@inlined
def _dot(a: Lanes, b: Lanes, count: int) -> Lanes:
    value = spread(0.0)
    for tile in range(count):
        value += a[tile] * b[tile]
    return value


@routine
def _whiten(factor: Floats, products: Lanes, spare: Lanes, count: int) -> None:
    """From R to V. Each column of L adds a rank-one term, which Sherman and Morrison's formula takes in."""
    size, q = len(spare) - 2, len(factor)
    pivots, determinants = spare[size], spare[size + 1]
    for effect in range(q):
        for a in range(size):
            set_tiles(spare[a], factor[effect, effect], products[pair(a, effect)], count)
            for b in range(effect + 1, q):
                add_tiles(spare[a], factor[b, effect], products[pair(a, b)], count)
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
def _densities(data: Data, index: Index, first: int, rows: Lanes, work: Work) -> None:
    """Write each class's `products`, `pulls` and log joint density."""
    subjects, given = tiles(data.subjects)[first : first + BLOCK], tiles(data.products)[first : first + BLOCK]
    joint, log_prior, count = tiles(work.classes)[0], tiles(work.classes)[2], len(subjects)
    size, q, n_noises = len(data.time_column), work.psi.shape[1], len(work.errors)
    first_mean, last = size - 1 - index.means.shape[1], work.products.shape[1] - 1
    if n_noises:
        weigh(rows, work.precisions[:n_noises], work.log_variances[:n_noises], tiles(work.products))
    for group in range(len(work.products) - 1, -1, -1):  # The first is last, since others may copy it.
        products = tiles(work.products)[group]
        if n_noises:
            for entry in range(last + 1 if group >= n_noises else 0):
                set_tiles(products[entry], 1.0, tiles(work.products)[0, entry], count)
            extend(products, size, q, count)
        else:
            precision, log_variance = work.precisions[group, 0], work.log_variances[group, 0]
            for tile in range(count):
                products[last, tile] = subjects[tile, 0] * log_variance
                for entry in range(last):
                    products[entry, tile] = precision * given[tile, entry]
        _whiten(work.factors[group], products, tiles(work.spare), count)
    for k in range(len(joint)):
        products, pulls = tiles(work.products)[index.groups[k]], tiles(work.pulls)[k]
        coefficients = work.coefficients[k]
        for tile in range(count):
            squares = products[pair(size - 1, size - 1), tile]
            joint[k, tile] = log_prior[k, tile] - 0.5 * (products[last, tile] + squares)
        for a in range(first_mean, size):
            for b in range(first_mean, min(a + 1, size - 1)):
                factor = coefficients[a] * coefficients[b] * (-0.5 if a == b else -1.0)
                add_tiles(joint[k], factor, products[pair(a, b)], count)
        for a in range(q):
            set_tiles(pulls[a], 1.0, products[pair(a, size - 1)], count)
            for b in range(first_mean, size - 1):
                add_tiles(pulls[a], coefficients[b], products[pair(a, b)], count)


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
    _densities(data, index, first, rows, work)
    for k in range(n_classes if len(posterior) > n_classes else 0):
        set_tiles(tiles(posterior)[n_classes + k, first:], 1.0, joint[k], count)
    loglik, factors = spread(0.0), spread(1.0)
    for tile in range(count):
        peak, factor = normalise(joint, tile, subjects[tile, 1])
        loglik, factors = loglik + peak, factors * factor
    fill(work.errors, 0.0)
    for k in range(n_classes):
        products, pulls = tiles(work.products)[index.groups[k]], tiles(work.pulls)[k]
        weights = tiles(guide)[0, k, first : first + count] if len(guide) else joint[k, :count]
        if len(posterior):
            set_tiles(tiles(posterior)[k, first:], 1.0, weights, count)
        for a in range(q if len(posterior) > 2 * n_classes else 0):
            set_tiles(tiles(posterior)[2 * n_classes + k * q + a, first:], 1.0, pulls[a], count)
        subject_sum, visit_sum = spread(0.0), spread(0.0)
        for tile in range(count):
            subject_sum += weights[tile]
            visit_sum += weights[tile] * subjects[tile, 0]
        tiles(work.counts)[k, 0] += subject_sum
        for c in range(1, subjects.shape[1] if k else 0):
            value = spread(0.0)
            for tile in range(count):
                value += (weights[tile] - prior[k, tile]) * subjects[tile, c]
            tiles(work.counts)[k, c] += value
        for a in range(size):
            for b in range(a + 1):
                tiles(work.sums)[k, a, b] += _dot(weights, products[pair(a, b)], count)
        for a in range(q):
            for b in range(a + 1):
                value = spread(0.0)
                for tile in range(count):
                    value += weights[tile] * pulls[a, tile] * pulls[b, tile]
                tiles(work.pull_sums)[k, a, b] += value
        if len(work.errors):  # Classes with the same residual variances pass over the occasions together.
            errors = tiles(work.errors)[k % len(work.errors)]
            add_errors(work.psi[k], work.coefficients[k], products, pulls, weights, tiles(work.spare), errors)
        else:
            work.visit_sums[0, k, 0] += total(visit_sum)
    if len(work.errors):
        time_column = data.time_column[: size if len(work.rows) else 0]
        add_visits(rows, work.errors, time_column, work.line, quads(work.visit_sums))
    return total(loglik + log(factors))
