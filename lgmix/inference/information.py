"""Sampling variances from the observed information, by the delta method."""

from collections.abc import Callable

import numpy as np

from lgmix.kernels.jit import Floats

_STEP = 1e-5  # The parameters are standardised.
_FLAT = 1e-2  # Less information than this is a standard error of over ten standard deviations.


def jacobian(function: Callable[[Floats], Floats], point: Floats) -> Floats:
    """By central differences, with the parameters on the last axis."""
    moves = _STEP * np.eye(len(point))
    slopes = np.array([(function(point + move) - function(point - move)) / (2 * _STEP) for move in moves])
    return np.moveaxis(slopes, 0, -1)


class Information:
    """The curvature of the log-likelihood at its maximum."""

    def __init__(self, hessian: Floats) -> None:
        hessian = np.nan_to_num(hessian)
        curvatures, directions = np.linalg.eigh(-(hessian + hessian.T) / 2)
        curved = curvatures > _FLAT + 1e-10 * curvatures[-1]
        self._root, self._flat = directions[:, curved] / np.sqrt(curvatures[curved]), directions[:, ~curved]

    def variances(self, slopes: Floats) -> Floats:
        """Of quantities with these derivatives (..., P). NaN for one that the data cannot pin down."""
        undetermined = ((slopes @ self._flat) ** 2).sum(axis=-1) > 1e-3 * (slopes**2).sum(axis=-1)
        return np.where(undetermined, np.nan, ((slopes @ self._root) ** 2).sum(axis=-1))
