"""Maximise sum_i log sum_k softmax(g'c_i)_k N(y_i; W_i m_k + X_i b, Z_i Psi_k Z_i' + R_ik).

A visit is the row [Z, W, X, y], or [W, X, y] where W begins with Z. All that follows comes from each
subject's cross-products of those rows under V^-1, so with one residual variance per class a step costs
nothing per visit. Loops run innermost over a block of tiles, since the matrices are too small to pay.
"""

import math
from typing import NamedTuple

import numpy as np

from lgmix.kernels.em import COLLAPSE, COLLAPSED, RUNNING
from lgmix.kernels.growth_arrays import BLOCK, Data, Index, Work, at
from lgmix.kernels.growth_sums import add_block
from lgmix.kernels.jit import Floats, Ints, kernel, routine
from lgmix.kernels.lanes import QUAD, WIDTH, quads, tiles, total
from lgmix.kernels.linalg import fill, multiply
from lgmix.kernels.quasi_newton import ascend


class Probe(NamedTuple):
    """Asks for one evaluation, on every `n_parts`-th block of subjects from `part`. Such parts add up."""

    part: int
    n_parts: int
    gradient: Floats
    information: Floats  # skipped if empty


NO_PROBE = Probe(0, 1, np.zeros(0), np.zeros((0, 0)))


@routine
def _unpack(index: Index, point: Floats, work: Work) -> None:
    n_terms, q = index.means.shape[1], index.factors.shape[1]
    for k in range(len(index.groups)):
        for a in range(n_terms):
            work.coefficients[k, a - n_terms - 1] = -point[index.means[k, a]]
        work.coefficients[k, -1], scale = 1.0, math.exp(at(point, index.scales[k]))
        for a in range(q):
            for b in range(a + 1):
                work.factors[k, a, b] = scale * point[index.factors[k, a, b]]
        multiply(work.factors[k], work.factors[k], work.psi[k])
        for t in range(index.log_noise.shape[1]):
            work.precisions[k, t] = math.exp(-point[index.log_noise[k, t]])
            work.log_variances[k, t] = point[index.log_noise[k, t]] + math.log(2 * math.pi)


@routine
def _add_gradient(index: Index, point: Floats, k: int, work: Work, gradient: Floats) -> None:
    sums, coefficients, q = tiles(work.sums)[k], work.coefficients[k], work.psi.shape[1]
    first_mean, squares = len(sums) - 1 - index.means.shape[1], 0.0
    for a in range(first_mean, len(sums)):
        pull = 0.0
        for b in range(first_mean, len(sums)):
            pull += total(sums[max(a, b), min(a, b)]) * coefficients[b]
        squares += coefficients[a] * pull
        if a < len(sums) - 1:
            gradient[index.means[k, a - first_mean]] += pull
    for c in range(index.logits.shape[1] if k else 0):
        gradient[index.logits[k, c]] = total(tiles(work.counts)[k, 1 + c])
    scale, in_scale = math.exp(at(point, index.scales[k])), 0.0
    for a in range(q):
        for b in range(q):
            high, low = max(a, b), min(a, b)
            twice = total(tiles(work.pull_sums)[k, high, low] - sums[high, low])
            in_scale += twice * work.psi[k, a, b]
            for effect in range(low + 1):
                gradient[index.factors[k, a, effect]] += twice * scale * work.factors[k, b, effect]
    if index.scales[k] >= 0:
        gradient[index.scales[k]] += in_scale
    visits = quads(work.visit_sums)
    for t in range(index.log_noise.shape[1]):
        # Without occasions, this is the gradient in the scale of all V, less Psi's part of it.
        seen = work.precisions[k, t] * total(visits[1, k, t]) if len(index.scores) else squares - in_scale
        gradient[index.log_noise[k, t]] += 0.5 * (seen - total(visits[0, k, t]))
        if len(index.scores) and index.scores[t] >= 0:
            gradient[index.scores[t]] -= work.precisions[k, t] * total(visits[2, k, t])


@routine
def _inform(index: Index, work: Work, information: Floats) -> None:
    """The complete-data information: exact for the means, and of the right size for the rest."""
    sums, counts, visits = tiles(work.sums), tiles(work.counts), quads(work.visit_sums)
    q, first_mean = work.psi.shape[1], sums.shape[1] - 1 - index.means.shape[1]
    fill(information, 0.0)
    n_subjects = 0.0
    for k in range(len(counts)):
        n_subjects += total(counts[k, 0])
    for place in range(len(information)):
        information[place, place] = 1e-2
    for k in range(len(counts)):
        count = total(counts[k, 0])
        for a in range(index.means.shape[1]):
            for b in range(index.means.shape[1]):
                value = total(sums[k, first_mean + max(a, b), first_mean + min(a, b)])
                information[index.means[k, a], index.means[k, b]] += value
        for a in range(q):
            for b in range(q):
                for effect in range(min(a, b) + 1):
                    value = 1.5 * total(sums[k, max(a, b), min(a, b)])
                    information[index.factors[k, a, effect], index.factors[k, b, effect]] += value
        if index.scales[k] >= 0:
            information[index.scales[k], index.scales[k]] += 2 * q * count
        for other in range(1, len(counts) if k else 0):
            value = count * ((k == other) - total(counts[other, 0]) / n_subjects)
            for c in range(index.logits.shape[1]):
                information[index.logits[k, c], index.logits[other, c]] += value
        for t in range(index.log_noise.shape[1]):
            information[index.log_noise[k, t], index.log_noise[k, t]] += 0.5 * total(visits[0, k, t])
            if len(index.scores) and index.scores[t] >= 0:
                value = work.precisions[k, t] * total(visits[3, k, t])
                information[index.scores[t], index.scores[t]] += value


@routine
def _collapsed(index: Index, work: Work, gradient: Floats) -> bool:
    """A vanishing variance is a collapse only if the likelihood keeps rising; else it is a boundary."""
    n_classes, n_noises = index.log_noise.shape
    count = pooled_noise = 0.0
    for k in range(n_classes):
        subjects = total(tiles(work.counts)[k, 0])
        for t in range(n_noises):
            count += subjects
            pooled_noise += subjects / work.precisions[k, t]
    collapsed, floor = False, COLLAPSE * max(pooled_noise / count, COLLAPSE)
    for k in range(n_classes):
        for t in range(n_noises):
            collapsed |= work.precisions[k, t] * floor > 1 and gradient[index.log_noise[k, t]] < -0.25
    return collapsed


@routine
def _evaluate(
    context: tuple[Data, Index, Work, Floats, int, int],
    point: Floats,
    guide: Floats,
    gradient: Floats,
    information: Floats,
) -> tuple[float, bool]:
    data, index, work, posterior, part, n_parts = context
    _unpack(index, point, work)
    fill(work.sums, 0.0)
    fill(work.pull_sums, 0.0)
    fill(work.counts, 0.0)
    fill(work.visit_sums, 0.0)
    fill(gradient, 0.0)
    loglik = 0.0
    for first in range(part * BLOCK, len(data.subjects), n_parts * BLOCK):
        loglik += add_block(data, index, point, first, first == part * BLOCK, guide, work, posterior)
    for k in range(len(index.groups)):
        _add_gradient(index, point, k, work, gradient)
    if len(information):
        _inform(index, work, information)
    return loglik, _collapsed(index, work, gradient)


@kernel
def run(
    data: Data,
    index: Index,
    points: Floats,
    guides: Floats,
    max_steps: int,
    tolerance: float,
    posterior: Floats,
    probe: Probe,
) -> tuple[Floats, Ints]:
    """Ascend from each point, or probe the first. Returns the log-likelihoods and the states.

    `posterior` may have K more rows for the log joint densities, and then K q more for Z'V^-1 r.
    """
    k, q, m, t = len(index.groups), index.factors.shape[1], len(data.time_column), index.log_noise.shape[1]
    block, columns = min(BLOCK, len(data.subjects)) * WIDTH, m + q if len(index.scores) else m
    n_noises = 0 if not len(index.scores) else 1 if index.log_noise[0, 0] == index.log_noise[-1, 0] else k
    work = Work(
        np.zeros((k, m)),
        np.zeros((k, q, q)),
        np.zeros((k, q, q)),
        np.zeros((k, t)),
        np.zeros((k, t)),
        np.zeros((BLOCK if len(index.scores) > 2 and index.scores[1] >= 0 else 0, m, t * WIDTH)),
        np.zeros(t * WIDTH),
        np.zeros((index.groups[-1] + 1, columns * (columns + 1) // 2 + 1, block)),
        np.zeros((n_noises, m * (m + 1) // 2 + 2, block)),
        np.zeros((k, q, block)),
        np.zeros((3, k, block)),
        np.zeros((columns + 2, block)),
        np.zeros((k, m, m * WIDTH)),
        np.zeros((k, q, q * WIDTH)),
        np.zeros((k, (1 + index.logits.shape[1]) * WIDTH)),
        np.zeros((4, k, t * QUAD)),
    )
    context = (data, index, work, posterior, probe.part, probe.n_parts)
    if len(probe.gradient):
        objectives, states = np.empty(1), np.empty(1, np.int64)
        objectives[0], collapsed = _evaluate(context, points[0], guides, probe.gradient, probe.information)
        states[0] = COLLAPSED if collapsed else RUNNING
        return objectives, states
    return ascend(_evaluate, context, points, guides, max_steps, tolerance)
