"""Maximise -sum_k n_k log|S_k| + tr(W_k S_k^-1) over S_k = volume x axes' shape axes.

Each of the three factors is the identity, equal across classes, or variable (Celeux and Govaert,
1995). Where no closed form exists, one call makes one round of conditional updates from the last.
"""

import math
from typing import NamedTuple

from lgmix.kernels.jit import Floats, inlined, routine
from lgmix.kernels.linalg import add_scaled, copy, fill, inner, invert, multiply, scale

IDENTITY, EQUAL, VARIABLE = 0, 1, 2


class Structure(NamedTuple):
    volume: int
    shape: int
    orientation: int


class Covariances(NamedTuple):
    precisions: Floats  # (K, p, p)
    log_volumes: Floats  # (K,): log|S_k| / p
    axes: Floats  # (K, p, p), one axis a row
    axis_precisions: Floats  # (K, p)


@inlined
def _turn_rows(matrix: Floats, i: int, j: int, cosine: float, sine: float) -> None:
    for column in range(matrix.shape[1]):
        a, b = matrix[i, column], matrix[j, column]
        matrix[i, column], matrix[j, column] = cosine * a + sine * b, cosine * b - sine * a


@routine
def rotate(scatters: Floats, axes: Floats, axis_precisions: Floats) -> None:
    """One sweep of the best plane rotations of axes that all these scatters share.

    With no `axis_precisions` it is Jacobi's method on their sum, largest eigenvalue first.
    """
    size = scatters.shape[1]
    for i in range(size - 1):
        for j in range(i + 1, size):
            along, across = 0.0, 0.0
            for k in range(len(scatters)):
                weight = axis_precisions[k, j] - axis_precisions[k, i] if len(axis_precisions) else 1.0
                along += weight * 0.5 * (scatters[k, i, i] - scatters[k, j, j])
                across += weight * scatters[k, i, j]
            if abs(across) <= 1e-9 * along or along == across == 0.0:
                continue
            radius = math.sqrt(along * along + across * across)
            cosine, sine = (radius + along, across) if along > 0 else (across, radius - along)
            norm = 1.0 / math.sqrt(cosine * cosine + sine * sine)
            cosine, sine = cosine * norm, sine * norm
            for k in range(len(scatters)):
                _turn_rows(axes[k], i, j, cosine, sine)
                _turn_rows(scatters[k], i, j, cosine, sine)
                for row in range(size):
                    a, b = scatters[k, row, i], scatters[k, row, j]
                    scatters[k, row, i], scatters[k, row, j] = cosine * a + sine * b, cosine * b - sine * a


@routine
def set_identity(matrices: Floats) -> None:
    fill(matrices, 0.0)
    for k in range(len(matrices)):
        for i in range(matrices.shape[1]):
            matrices[k, i, i] = 1.0


@routine
def from_axes(axes: Floats, values: Floats, matrix: Floats) -> None:
    """The symmetric matrix with these eigenvectors and eigenvalues."""
    for i in range(len(values)):
        lower = matrix[i, : i + 1]
        fill(lower, 0.0)
        for axis in range(len(values)):
            add_scaled(lower, values[axis] * axes[axis, i], axes[axis])
        for j in range(i):
            matrix[j, i] = lower[j]


@routine
def update_covariances(
    structure: Structure, scatters: Floats, counts: Floats, cold: bool, state: Covariances, spare: Floats
) -> None:
    """Update `state` from the scatters W_k, which are overwritten. Singular ones leave NaN volumes."""
    n_classes, size = len(scatters), scatters.shape[1]
    precisions, log_volumes = state.precisions, state.log_volumes
    # Where shape and axes are both shared or both free, whole matrices need no axes.
    turned = structure.orientation != IDENTITY and structure.orientation != structure.shape
    if turned:
        if cold:
            set_identity(state.axes)
        for k in range(n_classes):
            multiply(state.axes[k], scatters[k], spare)
            multiply(spare, state.axes[k], scatters[k])
        weights = state.axis_precisions[: 0 if cold or structure.orientation == VARIABLE else n_classes]
        together = n_classes if structure.orientation == EQUAL else 1
        for _ in range(4 if cold else 1):
            for k in range(0, n_classes, together):
                rotate(scatters[k : k + together], state.axes[k : k + together], weights)
    count = pooled_volume = 0.0
    for k in range(n_classes):
        count += counts[k]
        if structure.shape == VARIABLE:
            copy(scatters[k], precisions[k])
        elif k == 0:
            fill(precisions[0], 0.0)
            for other in range(n_classes):
                relative = 1.0 if structure.volume == EQUAL else math.exp(log_volumes[0] - log_volumes[other])
                add_scaled(precisions[0], relative, scatters[other])
        if structure.shape == VARIABLE or k == 0:
            if turned or structure.orientation == IDENTITY:
                logdet = 0.0
                for i in range(size):
                    variance = 1.0 if structure.shape == IDENTITY else precisions[k, i, i]
                    fill(precisions[k, i], 0.0)
                    precisions[k, i, i] = 1.0 / variance
                    logdet += math.log(variance)
            else:
                logdet = invert(precisions[k], size)
            scale(precisions[k], math.exp(logdet / size))
        else:
            copy(precisions[0], precisions[k])
        pooled_volume += inner(precisions[k], scatters[k])
    for k in range(n_classes):
        own = structure.volume == VARIABLE
        volume = (inner(precisions[k], scatters[k]) / counts[k] if own else pooled_volume / count) / size
        log_volumes[k] = math.log(volume)
        scale(precisions[k], 1.0 / volume)
        if turned:
            for i in range(size):
                state.axis_precisions[k, i] = precisions[k, i, i]
            from_axes(state.axes[k], state.axis_precisions[k], precisions[k])
