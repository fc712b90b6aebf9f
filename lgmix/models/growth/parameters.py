"""The growth mixture's parameters in the kernels' units, and their places in a point."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from lgmix.kernels.growth_arrays import Index
from lgmix.kernels.jit import Floats, Ints


class Shape(NamedTuple):
    n_own: int
    n_common: int
    n_random: int
    n_membership: int
    n_occasions: int  # 0 unless some parameter belongs to an occasion
    covariance: str
    residual: str
    latent_basis: bool


@dataclass(frozen=True, eq=False)
class Parameters:
    """What classes share is repeated for each. Any leading axes count points."""

    means: Floats  # (K, terms of W and X)
    logits: Floats  # (K, terms of c)
    factors: Floats  # (K, q, q): lower triangular, with Psi = L L'
    log_noise: Floats  # (K, occasions or 1)
    scores: Floats  # (occasions,): each time score less its time, in spans of time

    def take(self, classes: Ints) -> Parameters:
        return Parameters(
            self.means[classes],
            self.logits[classes],
            self.factors[classes],
            self.log_noise[classes],
            self.scores,
        )

    def off_boundary(self) -> Parameters:
        """The gradient vanishes with a column of L or a residual variance, so no climb leaves either at 0."""
        noise, factors = np.exp(self.log_noise), self.factors.copy()
        usual, diagonal = noise.mean(axis=-1, keepdims=True), np.einsum("...ii->...i", factors)
        diagonal[:] = np.copysign(np.maximum(abs(diagonal), 0.05 * np.sqrt(usual)), diagonal)
        log_noise = np.where(noise < 1e-3 * usual, np.log(0.05 * usual), self.log_noise)
        return replace(self, factors=factors, log_noise=log_noise)


@cache
def index_of(shape: Shape, n_classes: int) -> tuple[Index, int]:
    """The places of the parameters, and their number."""
    used = 0

    def places(rows: int, columns: int) -> Ints:
        nonlocal used
        used += rows * columns
        return np.arange(used - rows * columns, used, dtype=np.int64).reshape(rows, columns)

    def after_first(columns: int) -> Ints:
        return np.vstack([np.full((1, columns), -1), places(n_classes - 1, columns)])

    q, by_class = shape.n_random, shape.residual.startswith("class")
    means = np.hstack([places(n_classes, shape.n_own), places(1, shape.n_common).repeat(n_classes, axis=0)])
    logits = after_first(shape.n_membership)
    factors = np.full((n_classes, q, q), -1)
    factors[:, *np.tril_indices(q)] = places(n_classes if shape.covariance == "free" else 1, q * (q + 1) // 2)
    scales = after_first(1).ravel() if shape.covariance == "proportional" and q else np.full(n_classes, -1)
    log_noise = np.zeros((n_classes, max(shape.n_occasions, 1)), np.int64)
    log_noise += places(
        n_classes if by_class else 1, shape.n_occasions if shape.residual.endswith("occasion") else 1
    )
    scores = np.full(shape.n_occasions, -1)
    if shape.latent_basis:
        # Fixing the first and the last is sound even if nothing changes between the first two.
        scores[1:-1] = places(1, shape.n_occasions - 2)
    groups = np.arange(n_classes) * (by_class or (shape.covariance != "shared" and q > 0))
    return Index(means, logits, factors, scales, log_noise, scores, groups), used


def unpack(point: Floats, shape: Shape, n_classes: int) -> Parameters:
    index, values = index_of(shape, n_classes)[0], np.append(point, 0.0)
    factors = values[index.factors] * np.exp(values[index.scales])[:, None, None]
    return Parameters(
        values[index.means], values[index.logits], factors, values[index.log_noise], values[index.scores]
    )


def pack(parameters: Parameters, shape: Shape) -> Floats:
    """(..., P)."""
    *leading, n_classes, _ = parameters.means.shape
    index, size = index_of(shape, n_classes)
    values, factors = np.zeros((*leading, size + 1)), parameters.factors
    if shape.covariance == "proportional":
        sizes = np.sqrt((factors**2).sum(axis=(-2, -1))) + 1e-150
        values[..., index.scales] = np.log(sizes / sizes[..., :1])
        # L is read from all classes together, since any one's scale may have gone to 0.
        first = sizes[..., :1] / sizes.sum(axis=-1, keepdims=True)
        factors = factors.sum(axis=-3, keepdims=True) * first[..., None, None]
    values[..., index.means], values[..., index.factors] = parameters.means, factors
    values[..., index.logits] = parameters.logits - parameters.logits[..., :1, :]
    values[..., index.log_noise], values[..., index.scores] = parameters.log_noise, parameters.scores
    return np.ascontiguousarray(values[..., :-1])
