"""Finish what EM crawls over: BFGS, started from the complete-data information.

Its first step is thus a scoring version of an EM step, and later ones learn the missing information.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lgmix.kernels.em import COLLAPSED, CONVERGED, RUNNING
from lgmix.kernels.jit import Floats, Ints, inlined, kernel, template
from lgmix.kernels.linalg import inner, invert

_GUIDED_STEPS = 3  # M-steps under a start's posterior, before the model supplies its own
_LONGEST = 1.5  # Parameters are standardised, so a longer step is a leap in the dark.


@inlined
def _apply(symmetric: Floats, vector: Floats, image: Floats) -> None:
    """As a sum of rows, which vectorises where inner products would not."""
    for j in range(len(vector)):
        image[j] = 0.0
    for i in range(len(vector)):
        factor = vector[i]
        for j in range(len(vector)):
            image[j] += factor * symmetric[i, j]


@kernel
def _learn(
    inverse: Floats, direction: Floats, length: float, old: Floats, new: Floats, spare: Floats
) -> None:
    """The BFGS update, with Powell's damping: on a convex stretch it lengthens the next step fivefold."""
    change, image = spare[0], spare[1]
    expected = length * inner(direction, old)
    seen = inner(direction, old) - inner(direction, new)
    trust = 1.0 if seen >= 0.2 * expected else 0.8 * expected / (expected - seen)
    for j in range(len(old)):
        change[j] = trust * (old[j] - new[j]) + (1 - trust) * length * old[j]
    _apply(inverse, change, image)
    curvature = inner(direction, change)
    stretch = (length + inner(change, image) / curvature) / curvature
    for i in range(len(old)):
        along, across = stretch * direction[i] - image[i] / curvature, direction[i] / curvature
        for j in range(len(old)):
            inverse[i, j] += along * direction[j] - across * image[j]


@kernel
def _invert(information: Floats) -> bool:
    """In place. Most parameters of a large model come last and stand alone on the diagonal."""
    coupled = 0
    for i in range(len(information)):
        for j in range(i):
            if information[i, j] != 0.0:
                coupled = i + 1
    for i in range(coupled, len(information)):
        if not information[i, i] > 0.0:
            return False
        information[i, i] = 1.0 / information[i, i]
    return not math.isnan(invert(information, coupled))


@kernel
def _aim(inverse: Floats, gradient: Floats, direction: Floats) -> tuple[float, float]:
    """Write the step's direction. Returns how much of it to try, and the slope along it."""
    largest = _LONGEST
    _apply(inverse, gradient, direction)
    for j in range(len(gradient)):
        largest = max(largest, abs(direction[j]))
    return _LONGEST / largest, inner(gradient, direction)


@kernel
def _move(source: Floats, length: float, direction: Floats, target: Floats) -> None:
    for j in range(len(source)):
        target[j] = source[j] + length * direction[j] if length else source[j]


@template
def ascend(
    evaluate: Callable[..., tuple[float, bool]],
    context: Any,
    points: Floats,
    guides: Floats,
    max_steps: int,
    tolerance: float,
) -> tuple[Floats, Ints]:
    """Improve each row of `points` in place. Returns their objectives and states.

    It calls nothing but kernels, so Python can run it too, with an `evaluate` that uses threads.

    `evaluate(context, point, guide, gradient, information)` returns the objective and whether the point
    has collapsed. A `guide` that is not empty replaces the posterior; an empty `information` is skipped.
    """
    size = points.shape[1]
    objectives = np.empty(len(points))
    states = np.empty(len(points), np.int64)
    inverse, vectors = np.zeros((size, size)), np.zeros((6, size))
    trial, gradient, new_gradient, direction = vectors[0], vectors[1], vectors[2], vectors[3]
    for start in range(len(points)):
        point, guide = points[start], guides[start : start + 1]
        _move(point, 0.0, direction, trial)
        best, length, promise = -math.inf, 0.0, 0.0
        state, steps, calm, age = RUNNING, 0, 0, 0  # age: steps since the information was computed
        while state == RUNNING and steps < max_steps:
            guided = len(guide) > 0 and steps < _GUIDED_STEPS
            objective, collapsed = evaluate(
                context, trial, guide[: 1 if guided else 0], new_gradient, inverse[: 0 if age else size]
            )
            steps += 1
            if age and not objective >= best + 1e-4 * length * promise:
                if length * promise < max(1e-3 * tolerance, 1e-14 * abs(best)):
                    # Rounding hides any gain. Start afresh, unless this already was a fresh start.
                    state = CONVERGED if age == 1 and promise < 1e-3 else RUNNING
                    length, age = 0.0, 0
                else:
                    shortfall = length * promise - (objective - best)
                    length *= min(max(0.5 * length * promise / shortfall, 0.1), 0.5) if shortfall > 0 else 0.1
            elif collapsed or not math.isfinite(objective) or (not age and not _invert(inverse)):
                best, state = -math.inf, COLLAPSED
            else:
                if age:
                    _learn(inverse, direction, length, gradient, new_gradient, vectors[4:])
                gain = objective - best
                best, age = (-math.inf, 0) if guided else (objective, age + 1)
                _move(trial, 0.0, direction, point)
                _move(new_gradient, 0.0, direction, gradient)
                length, promise = _aim(inverse, gradient, direction)
                calm = calm + 1 if max(promise, gain) <= tolerance else 0
                if not guided and (calm == 3 or promise <= 1e-6 * tolerance):
                    state = CONVERGED
            _move(point, length, direction, trial)
        objectives[start], states[start] = best, state
    return objectives, states
