"""Linear algebra on matrices so small that a LAPACK call would cost more than the work."""

import math

from lgmix.kernels.jit import Floats, inlined, reordered, routine


@inlined
def copy(source: Floats, target: Floats) -> None:
    for index in range(source.size):
        target.flat[index] = source.flat[index]


@inlined
def fill(target: Floats, value: float) -> None:
    for index in range(target.size):
        target.flat[index] = value


@inlined
def scale(target: Floats, factor: float) -> None:
    for index in range(target.size):
        target.flat[index] *= factor


@inlined
def add_scaled(target: Floats, factor: float, source: Floats) -> None:
    for index in range(target.size):
        target.flat[index] += factor * source.flat[index]


@reordered
def inner(a: Floats, b: Floats) -> float:
    """The sum of elementwise products: tr(AB) for symmetric matrices."""
    result = 0.0
    for index in range(a.size):
        result += a.flat[index] * b.flat[index]
    return result


@routine
def invert(matrix: Floats, size: int) -> float:
    """Invert the symmetric matrix[:size, :size] in place, by sweeping each pivot.

    Returns the log-determinant it had, or NaN if it was not positive definite.
    """
    logdet, product = 0.0, 1.0
    for pivot in range(size):
        value = matrix[pivot, pivot]
        if not value > 0.0:
            return math.nan
        product *= value
        if not 1e-100 < product < 1e100:
            logdet += math.log(product)
            product = 1.0
        swept, reciprocal = matrix[pivot, :size], 1.0 / value
        for row in range(size):
            if row != pivot:
                factor = -matrix[row, pivot] * reciprocal
                add_scaled(matrix[row, :size], factor, swept)
                matrix[row, pivot] = factor
        scale(swept, reciprocal)
        swept[pivot] = reciprocal
    return logdet + math.log(product)


@routine
def multiply(a: Floats, b: Floats, product: Floats) -> None:
    """product = a b'."""
    for row in range(a.shape[0]):
        for column in range(b.shape[0]):
            product[row, column] = inner(a[row], b[column])
