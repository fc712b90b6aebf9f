"""The growth mixture on complete balanced data, with shared variances and random effects on every term.

Under an orthonormal basis of the curves, the q least-squares scores are a Gaussian mixture with one
covariance Psi + s2 I, and the residual sum of squares is all that remains of the data.
"""

import math
from typing import NamedTuple

import numpy as np

from lgmix.kernels.covariance import from_axes, rotate, set_identity
from lgmix.kernels.em import climb
from lgmix.kernels.jit import Floats, Ints, inlined, kernel
from lgmix.kernels.linalg import inner
from lgmix.kernels.moments import Sample, Scratch, allocate, expect


class Variances(NamedTuple):
    axes: Floats  # (1, q, q)
    values: Floats  # (q + 1,): the eigenvalues of Psi + s2 I, then s2


class _Context(NamedTuple):
    sample: Sample
    tolerance: float
    noise: tuple[float, float]  # per subject: the residual sum of squares and its degrees of freedom
    posterior: Floats
    variances: Variances
    scatter: Floats  # (1, q, q)
    spare: Floats  # (1, q)
    forms: Floats
    scratch: Scratch


@inlined
def _step(context: _Context, point: Floats, image: Floats) -> float:
    scatter, forms, (axes, values) = context.scatter, context.forms, context.variances
    n_classes, size, entries = len(forms), scatter.shape[1], context.sample.entries
    count, largest = 0.0, 0
    for k in range(n_classes):
        if not point[k * (size + 1)] > 1e-10:
            return math.nan
        count += point[k * (size + 1)]
        largest = k if point[k * (size + 1)] > point[largest * (size + 1)] else largest
    for j in range(size + 1, len(entries.rows)):
        a, b, value = entries.rows[j], entries.columns[j], entries.totals[j] * count / entries.totals[0]
        for k in range(n_classes):
            sums = point[k * (size + 1) :]
            value -= sums[a] * sums[b] / sums[0]
        scatter[0, a - 1, b - 1] = scatter[0, b - 1, a - 1] = value / count
    set_identity(axes)
    for _ in range(1 if size <= 2 else 8):
        rotate(scatter, axes, context.spare[:0])
    # Psi stays positive semi-definite: eigenvalues under s2 are pooled with it, as in probabilistic PCA.
    squares, degrees = context.noise
    for a in range(size - 1, -1, -1):
        if scatter[0, a, a] < squares / degrees:
            squares, degrees = squares + scatter[0, a, a], degrees + 1
    values[size] = squares / degrees
    deviance = context.noise[1] * math.log(2 * math.pi * values[size]) + context.noise[0] / values[size]
    for a in range(size):
        values[a] = max(scatter[0, a, a], values[size])
        context.spare[0, a] = -0.5 / values[a]
        deviance += math.log(2 * math.pi * values[a])
    from_axes(axes[0], context.spare[0], scatter[0])
    for k in range(n_classes):
        sums, form = point[k * (size + 1) :], forms[k]
        form[0] = math.log(sums[0] / count) - 0.5 * deviance
        for a in range(size):
            form[1 + a] = -2.0 * inner(scatter[0, a], sums[1:]) / sums[0]
            form[0] -= 0.5 * form[1 + a] * sums[1 + a] / sums[0]
        for j in range(size + 1, len(entries.rows)):
            a, b = entries.rows[j], entries.columns[j]
            form[j] = (1.0 if a == b else 2.0) * scatter[0, a - 1, b - 1]
    return expect(
        context.sample, forms, largest, context.tolerance, context.scratch, image, context.posterior
    )


@kernel
def run(
    sample: Sample,
    noise: tuple[float, float],
    points: Floats,
    max_steps: int,
    tolerance: float,
    posterior: Floats,
) -> tuple[Floats, Ints, Floats, Floats]:
    """Climb from each point. Returns the objectives, the states and the last step's Variances."""
    size = sample.entries.n_own - 1
    n_classes = points.shape[1] // (size + 1)
    variances = Variances(np.zeros((1, size, size)), np.zeros(size + 1))
    context = _Context(
        sample,
        tolerance,
        noise,
        posterior,
        variances,
        np.zeros((1, size, size)),
        np.zeros((1, size)),
        np.zeros((n_classes, len(sample.entries.rows))),
        allocate(n_classes, sample),
    )
    objectives, states, _ = climb(_step, context, points, points.shape[1], max_steps, tolerance)
    return objectives, states, variances.axes[0], variances.values
