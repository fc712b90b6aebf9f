"""Maximise sum_i log sum_k pi_k MN(Y_i; X_i Theta_k, Phi_k, Omega_k), with Y_i of T x p.

A Gaussian mixture is the case T = 1, X = 1. A subject's vector holds G covariate slots, then Y by
rows; X[t, c] = factors[t, c] * v[slots[t, c]], so what all subjects share costs only slot 0.
"""

import math
from typing import NamedTuple

import numpy as np

from lgmix.kernels.covariance import Covariances, Structure, set_identity, update_covariances
from lgmix.kernels.em import COLLAPSE, climb
from lgmix.kernels.jit import Floats, Indices, Ints, inlined, kernel, template
from lgmix.kernels.linalg import copy, fill, inner, invert, scale
from lgmix.kernels.moments import Entries, Sample, Scratch, allocate, expect
from lgmix.kernels.temporal import Pattern, Temporal, update_temporal

COLD, WARM, FIXED = 0.0, 1.0, 2.0  # FIXED parameters skip the M-step: for new subjects.
_COLD_ROUNDS = 3


class Layout(NamedTuple):
    slots: Ints  # (T, q)
    factors: Floats  # (T, q)
    occasions: Indices  # each entry's place in a flat (T, T) matrix
    outcomes: Indices  # and in a flat (p, p) one


class Parameters(NamedTuple):
    """Views of one vector, which is the tail of a point."""

    vector: Floats  # vector[0] is COLD, WARM or FIXED
    weights: Floats  # (K,)
    theta: Floats  # (K, q, p)
    phi: Temporal
    omega: Covariances


class Work(NamedTuple):
    forms: Floats  # (K, entries); until they are written, the residual scatters
    front: Floats  # (G, D): one class's moments of the slots
    means: Floats  # (K, G, D): the mean of Y as a linear map of the slots, in the columns of Y
    over_time: Floats  # (K, T, T)
    over_outcomes: Floats  # (K, p, p)
    spare_outcomes: Floats  # (p, p)
    spare: Floats  # square, at least T and q
    narrowest: Floats  # (entries,): the covariance under which a class has collapsed
    counts: Floats  # (K,)


def parameter_count(n_classes: int, occasions: int, terms: int, outcomes: int) -> int:
    return 1 + n_classes * (3 + outcomes * (terms + 2 * outcomes + 1) + occasions * (2 * occasions + 1))


@template
def split(vector: Floats, n_classes: int, occasions: int, terms: int, outcomes: int) -> Parameters:
    k, t, p = n_classes, occasions, outcomes
    theta = 1 + k
    phi = theta + k * terms * p
    omega = phi + k * (2 * t * t + t + 1)
    over_time = vector[phi : phi + 2 * k * t * t].reshape((2 * k, t, t))
    over_outcomes = vector[omega : omega + 2 * k * p * p].reshape((2 * k, p, p))
    phi, omega = phi + 2 * k * t * t, omega + 2 * k * p * p
    innovations, axis_precisions = vector[phi + k : phi + k + k * t], vector[omega + k : omega + k + k * p]
    return Parameters(
        vector,
        vector[1:theta],
        vector[theta : theta + k * terms * p].reshape((k, terms, p)),
        Temporal(over_time[:k], vector[phi : phi + k], over_time[k:], innovations.reshape((k, t))),
        Covariances(
            over_outcomes[:k], vector[omega : omega + k], over_outcomes[k:], axis_precisions.reshape((k, p))
        ),
    )


@inlined
def _update_theta(
    layout: Layout, moments: Floats, phi_inverse: Floats, pull: Floats, theta: Floats, spare: Floats
) -> None:
    """Generalised least squares. `pull` (q, p) comes in as the tilt and is overwritten."""
    (occasions, terms), outcomes = layout.slots.shape, theta.shape[1]
    first = len(moments)
    for c in range(terms):
        fill(spare[c], 0.0)
        for s in range(occasions):
            weight = 0.0
            for t in range(occasions):
                weight += layout.factors[t, c] * phi_inverse[s, t]
                # Occasions that read the same slot are taken together.
                if weight != 0.0 and (t == occasions - 1 or layout.slots[t + 1, c] != layout.slots[t, c]):
                    row = moments[layout.slots[t, c]]
                    for other in range(terms):
                        spare[c, other] += weight * layout.factors[s, other] * row[layout.slots[s, other]]
                    for i in range(outcomes):
                        pull[c, i] += weight * row[first + s * outcomes + i]
                    weight = 0.0
    fill(theta, math.nan if math.isnan(invert(spare, terms)) else 0.0)
    for c in range(terms):
        for other in range(terms):
            for i in range(outcomes):
                theta[c, i] += spare[c, other] * pull[other, i]


@inlined
def _map_means(layout: Layout, theta: Floats, means: Floats) -> None:
    first, outcomes = len(means), theta.shape[1]
    fill(means, 0.0)
    for t in range(len(layout.slots)):
        for c in range(len(theta)):
            for i in range(outcomes):
                means[layout.slots[t, c], first + t * outcomes + i] += layout.factors[t, c] * theta[c, i]


@inlined
def _among_outcomes(entries: Entries, n_slots: int) -> range:
    return range(entries.row_starts[n_slots], entries.row_starts[-1])


@inlined
def _write_scatter(entries: Entries, own: Floats, front: Floats, means: Floats, scatter: Floats) -> None:
    """The scatter of Y less its mean. Where classes share a covariance only its sum over them is right."""
    share = own[0] / entries.totals[0]
    for j in _among_outcomes(entries, len(means)):
        scatter[j] = own[j] if j < len(own) else share * entries.totals[j]
    for g in range(len(means)):
        cross, mean = front[g], means[g]
        for other in range(len(means)):
            weight = 0.5 * cross[other]
            for a in range(len(mean)):
                cross[a] -= weight * means[other, a]
        for j in _among_outcomes(entries, len(means)):
            a, b = entries.rows[j], entries.columns[j]
            scatter[j] -= mean[a] * cross[b] + cross[a] * mean[b]


@inlined
def _contract(
    entries: Entries, n_slots: int, scatters: Floats, own: Indices, other: Indices, precisions: Floats,
    results: Floats,
) -> None:  # fmt: skip
    """The scatters over one side of the Kronecker product, weighted by the other side's precisions."""
    fill(results, 0.0)
    for k in range(len(results)):
        result, precision = results[k], precisions[k]
        for j in _among_outcomes(entries, n_slots):
            half = 0.5 if entries.rows[j] == entries.columns[j] else 1.0
            result.flat[own[j]] += half * scatters[k, j] * precision.flat[other[j]]
        for a in range(len(result)):
            for b in range(a + 1):
                result[a, b] = result[b, a] = result[a, b] + result[b, a]


@inlined
def _write_form(
    entries: Entries, layout: Layout, phi_inverse: Floats, omega_inverse: Floats, means: Floats, form: Floats
) -> None:
    """-(Y - mean)' (Phi x Omega)^-1 (Y - mean) / 2. The slots' rows of the entries are whole."""
    for j in _among_outcomes(entries, len(means)):
        half = 0.5 if entries.rows[j] == entries.columns[j] else 1.0
        form[j] = -half * phi_inverse.flat[layout.occasions[j]] * omega_inverse.flat[layout.outcomes[j]]
    for g in range(len(means)):
        row, mean = form[entries.row_starts[g] - g :], means[g]
        fill(row[g : len(mean)], 0.0)
        for a in range(len(means), len(mean)):
            own, centre = 0.0, mean[a]
            for j in range(entries.row_starts[a], entries.row_starts[a + 1]):
                own += form[j] * mean[entries.columns[j]]
                row[entries.columns[j]] -= form[j] * centre
            row[a] -= own
        for other in range(g, len(means)):
            row[other] = (-0.5 if other == g else -1.0) * inner(means[other], row)


@template
def _maximise(
    point: Floats, entries: Entries, layout: Layout, pattern: Pattern, structure: Structure, tilt: Floats,
    cold: bool, state: Parameters, work: Work,
) -> None:  # fmt: skip
    """One round of conditional updates: weights, Theta, Phi, Omega."""
    n_classes, terms, outcomes = state.theta.shape
    occasions, n_slots, size = len(layout.slots), len(work.front), entries.n_own
    count = 0.0
    for k in range(n_classes):
        own = point[k * size : (k + 1) * size]
        for j in range(entries.row_starts[n_slots]):
            work.front[entries.rows[j], entries.columns[j]] = own[j]
            if entries.columns[j] < n_slots:
                work.front[entries.columns[j], entries.rows[j]] = own[j]
        state.weights[k] = own[0] + (tilt[k, 0] if len(tilt) else 0.0)
        count += state.weights[k]
        pull = work.spare[len(work.spare) - terms :]
        fill(pull, 0.0)
        if len(tilt) and inner(tilt[k, 1:], tilt[k, 1:]) > 0.0:
            copy(state.omega.precisions[k], work.spare_outcomes)
            invert(work.spare_outcomes, outcomes)
            for c in range(terms):
                for i in range(outcomes):
                    pull[c, i] = inner(work.spare_outcomes[i], tilt[k, 1 + c * outcomes :])
        _update_theta(layout, work.front, state.phi.precisions[k], pull, state.theta[k], work.spare)
        _map_means(layout, state.theta[k], work.means[k])
        _write_scatter(entries, own, work.front, work.means[k], work.forms[k])
    scale(state.weights, 1.0 / count)
    # Against the pooled spread within classes, and the whole spread in case all collapse together.
    for j in _among_outcomes(entries, n_slots):
        pooled = COLLAPSE * count * entries.sizes[j] if entries.rows[j] == entries.columns[j] else 0.0
        for k in range(n_classes):
            pooled += work.forms[k, j]
        work.narrowest[j] = pooled * (COLLAPSE / count)
    times, outcome_pairs = layout.occasions, layout.outcomes
    if occasions > 1:
        _contract(entries, n_slots, work.forms, times, outcome_pairs, state.omega.precisions, work.over_time)
        for k in range(n_classes):
            work.counts[k] = outcomes * point[k * size]
        update_temporal(pattern, work.over_time, work.counts, state.phi, work.spare)
    _contract(entries, n_slots, work.forms, outcome_pairs, times, state.phi.precisions, work.over_outcomes)
    for k in range(n_classes):
        work.counts[k] = occasions * point[k * size]
    update_covariances(structure, work.over_outcomes, work.counts, cold, state.omega, work.spare_outcomes)


class _Context(NamedTuple):
    sample: Sample
    layout: Layout
    pattern: Pattern
    structure: Structure
    tolerance: float
    tilt: Floats
    posterior: Floats
    state: Parameters
    work: Work
    scratch: Scratch


@inlined
def _step(context: _Context, point: Floats, image: Floats) -> float:
    state, work, layout, tilt = context.state, context.work, context.layout, context.tilt
    entries, n_free = context.sample.entries, len(point) - len(state.vector)
    size = work.front.shape[1] - len(work.front)
    copy(point[n_free:], state.vector)
    mode, state.vector[0] = state.vector[0], WARM
    if mode == COLD:
        set_identity(state.phi.precisions)
        set_identity(state.omega.precisions)
    for turn in range(
        0 if mode == FIXED else 1 if mode == WARM else _COLD_ROUNDS if len(layout.slots) > 1 else 1
    ):
        cold = mode == COLD and turn == 0
        _maximise(point, entries, layout, context.pattern, context.structure, tilt, cold, state, work)
    objective, largest = 0.0, 0
    for k in range(len(state.weights)):
        largest = k if state.weights[k] > state.weights[largest] else largest
        log_weight, form = math.log(state.weights[k]), work.forms[k]
        constant = log_weight - 0.5 * size * (
            math.log(2 * math.pi) + state.phi.log_volumes[k] + state.omega.log_volumes[k]
        )
        if mode == FIXED:
            _map_means(layout, state.theta[k], work.means[k])
        _write_form(entries, layout, state.phi.precisions[k], state.omega.precisions[k], work.means[k], form)
        form[0] += constant
        tightness = -2.0 * inner(work.narrowest, form)
        if not (math.isfinite(constant) and (tightness < 1.0 or mode == FIXED)):
            objective = math.nan
        if len(tilt) and context.sample.part == 0:
            objective += tilt[k, 0] * log_weight + inner(state.theta[k], tilt[k, 1:])
    if not math.isnan(objective):
        copy(state.vector, image[n_free:])
        sample, scratch, tolerance = context.sample, context.scratch, context.tolerance
        objective += expect(sample, work.forms, largest, tolerance, scratch, image, context.posterior)
    return objective


@kernel
def run(
    sample: Sample,
    layout: Layout,
    model: tuple[int, int, int, int, int, int, int, int],
    points: Floats,
    max_steps: int,
    tolerance: float,
    tilt: Floats,
    posterior: Floats,
) -> tuple[Floats, Ints, Floats]:
    """Climb from each point. Returns the objectives, the states and the last step's image.

    `model` is the numbers of classes and outcomes, a Pattern and a Structure, flattened. A `tilt`
    (K, 1 + q p) adds its product with (log pi_k, Theta_k) to the objective.
    """
    (k, p), (t, q), entries = model[:2], layout.slots.shape, sample.entries
    width, n_free = len(entries.row_starts) - 1, k * entries.n_own
    work = Work(
        np.zeros((k, len(entries.rows))),
        np.zeros((width - t * p, width)),
        np.zeros((k, width - t * p, width)),
        np.zeros((k, t, t)),
        np.zeros((k, p, p)),
        np.zeros((p, p)),
        np.zeros((t + 2 * q, max(t, q, p))),
        np.zeros(len(entries.rows)),
        np.zeros(k),
    )
    state = split(np.zeros(points.shape[1] - n_free), k, t, q, p)
    pattern, structure = Pattern(model[2], model[3], model[4]), Structure(model[5], model[6], model[7])
    scratch = allocate(k, sample)
    context = _Context(sample, layout, pattern, structure, tolerance, tilt, posterior, state, work, scratch)
    return climb(_step, context, points, n_free, max_steps, tolerance)
