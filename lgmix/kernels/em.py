"""The one EM loop, accelerated by momentum that restarts whenever the objective would fall.

A point is a vector of expected sufficient statistics, so that whatever the extrapolation proposes,
the M-step turns it into parameters that obey the model's constraints. Entries past `n_free` carry
warm starts for iterative M-steps and are never extrapolated.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lgmix.kernels.jit import Floats, Ints, kernel, template
from lgmix.kernels.linalg import copy

RUNNING, CONVERGED, COLLAPSED = 0, 1, 2
# A class has collapsed once its variance in some direction is under this share of the pooled one.
COLLAPSE = 1e-5
# Where EM crawls, one step's gain says little, so a climb ends after two calm stretches of steps.
_STRETCH, _CALM_STRETCHES = 3, 2


# These two are kernels because Python runs `climb` too, where it spreads each step over threads.
@kernel
def _copy(source: Floats, target: Floats) -> None:
    copy(source, target)


@kernel
def _extrapolate(image: Floats, last_image: Floats, n_free: int, momentum: float, trial: Floats) -> None:
    copy(image, trial)
    for j in range(n_free):
        trial[j] += momentum * (image[j] - last_image[j])
    copy(image, last_image)


@template
def climb(
    step: Callable[..., float], context: Any, points: Floats, n_free: int, max_steps: int, tolerance: float
) -> tuple[Floats, Ints, Floats]:
    """Improve each row of `points` in place. Returns their objectives and states, and the last step's image.

    `step(context, point, image)` writes the next point and returns the objective of the parameters
    that `point` implies, or NaN if they have collapsed.
    """
    objectives = np.empty(len(points))
    states = np.empty(len(points), np.int64)
    room = np.empty((3, points.shape[1]))
    trial, image, last_image = room[0], room[1], room[2]
    for start in range(len(points)):
        _copy(points[start], trial)
        _copy(trial, last_image)
        best = checkpoint = -math.inf
        state, steps, streak, calm, due = RUNNING, 0, 0, 0, 0
        while state == RUNNING and steps < max_steps:
            objective = step(context, trial, image)
            steps += 1
            if streak > 1 and not objective >= best:
                _copy(last_image, trial)
                streak = 0
            elif math.isnan(objective):
                best, state = -math.inf, COLLAPSED
            else:
                gain, best = objective - best, objective
                if steps >= due:
                    due = steps + _STRETCH
                    calm, checkpoint = calm + 1 if best - checkpoint <= tolerance else 0, best
                if calm == _CALM_STRETCHES or abs(gain) <= 1e-2 * tolerance:
                    state = CONVERGED
                _copy(trial, points[start])
                _extrapolate(image, last_image, n_free, streak / (streak + 0.7), trial)
                streak += 1
        objectives[start], states[start] = best, state
    return objectives, states, image
