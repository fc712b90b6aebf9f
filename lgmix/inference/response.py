"""How far the fixed point of a map moves when the map is pushed: solve (I - J) move = push."""

from collections.abc import Callable

import numpy as np

from lgmix.kernels.jit import Floats

_STEP = 1e-6  # The point's entries are of order one.
_ACCURACY = 3e-3
_SLOW = 0.1  # A direction that one step shrinks further than this is not worth keeping.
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
        move, left, enough = np.zeros_like(push), push, _ACCURACY * np.linalg.norm(push)
        first = 0  # What is left is orthogonal to the effects before this one.
        for _ in range(_MOST_STEPS):
            shares = self._effects[first : self._count] @ left
            move += shares @ self._directions[first : self._count]
            left = left - shares @ self._effects[first : self._count]
            if not (size := np.linalg.norm(left)) > enough:
                return move + left
            direction = left / size
            echo = (self._step(self._point + _STEP * direction) - self.image) / _STEP
            if np.linalg.norm(echo) < _SLOW:
                move, left, first = move + left, size * echo, 0
            elif self._keep(direction, direction - echo):
                first = self._count - 1
            else:
                break
        return np.full_like(push, np.nan)

    def _keep(self, direction: Floats, effect: Floats) -> bool:
        self._count %= len(self._effects)  # When full, start again.
        known, removed = self._effects[: self._count], np.zeros(self._count)
        for _ in range(2):  # A pass that cancels most of the effect leaves it far from orthogonal.
            shares = known @ effect
            effect -= shares @ known
            removed += shares
            if (length := np.linalg.norm(effect)) > np.linalg.norm(shares):
                break
        if not length > 1e-7:
            return False
        direction -= removed @ self._directions[: self._count]
        self._directions[self._count], self._effects[self._count] = direction / length, effect / length
        self._count += 1
        return True
