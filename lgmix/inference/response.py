"""How far the fixed point of a map moves when the map is pushed: solve (I - J) move = push."""

from collections.abc import Callable

import numpy as np

from lgmix.kernels.jit import Floats

_STEP = 1e-6  # The point's entries are of order one.
_ACCURACY = 3e-3
_MOST_STEPS = 200
_MOST_NUMBERS = 40_000_000


class Response:
    """Generalised conjugate residuals. The directions are kept from one push to the next, so EM's
    few slow modes are learnt once and each later push takes a step or two."""

    def __init__(self, step: Callable[[Floats], Floats], point: Floats) -> None:
        self._step, self._point, self.image = step, point, step(point)
        room = max(min(len(point), _MOST_NUMBERS // len(point)), 2)
        self._directions, self._effects = np.empty((2, room, len(point)))
        self._count = 0

    def to(self, push: Floats) -> Floats:
        """NaN where the fixed point is not isolated."""
        shares = self._effects[: self._count] @ push
        move, left = shares @ self._directions[: self._count], push - shares @ self._effects[: self._count]
        for _ in range(_MOST_STEPS):
            size = np.linalg.norm(left)
            if not size > _ACCURACY * np.linalg.norm(push):
                return move + left
            self._count %= len(self._effects)  # When full, start again.
            direction = left / size
            effect = direction - (self._step(self._point + _STEP * direction) - self.image) / _STEP
            shares = self._effects[: self._count] @ effect
            effect -= shares @ self._effects[: self._count]
            direction -= shares @ self._directions[: self._count]
            if not (length := np.linalg.norm(effect)) > 1e-7:
                break
            self._directions[self._count], self._effects[self._count] = direction / length, effect / length
            self._count += 1
            share = effect @ left / length**2
            move, left = move + share * direction, left - share * effect
        return np.full_like(push, np.nan)
