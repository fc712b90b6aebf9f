"""The Hessian by Louis's identity: that for known classes, plus the variance of the score over the classes.

With the posterior held fixed, a class's own parameter touches no other class. One central difference
so serves that parameter in all classes, where differences of the plain gradient need one for each.
"""

import numpy as np

from lgmix.inference.information import jacobian
from lgmix.kernels.jit import Floats, Ints
from lgmix.kernels.threads import map_calls
from lgmix.models.growth.general import GeneralProblem
from lgmix.models.growth.parameters import Shape, index_of

_SUBJECTS_AT_ONCE, _MOST_TASKS = 2048, 8


def hessian(problem: GeneralProblem, point: Floats, n_classes: int) -> Floats:
    move, owner = _moves(problem.shape, n_classes)
    chunks = np.array_split(np.arange(problem.n_subjects), -(-problem.n_subjects // _SUBJECTS_AT_ONCE))

    def task(first: int) -> Floats:
        result = np.zeros((len(point), len(point)))
        for chunk in chunks[first::_MOST_TASKS]:
            result += _of_chunk(problem.subset(chunk), point, n_classes, move, owner)
        return result

    work = 2 * move.max() * n_classes * problem.n_subjects * problem.cost
    return np.sum(map_calls(task, range(min(len(chunks), _MOST_TASKS)), work), axis=0)


def _moves(shape: Shape, n_classes: int) -> tuple[Ints, Ints]:
    """For each parameter, the difference that moves it, and the one class that it touches or else -1."""
    index, size = index_of(shape, n_classes)
    places = np.column_stack(
        [index.means, index.factors.reshape(n_classes, -1), index.scales, index.log_noise]
    )
    places = places[:, places[0] != places[-1]]
    move, owner = np.arange(size + 1), np.full(size + 1, -1)  # The spare entry takes the place -1.
    move[places], owner[places] = places[-1], np.arange(n_classes)[:, None]
    return np.unique(move[:-1], return_inverse=True)[1], owner[:-1]


def _of_chunk(problem: GeneralProblem, point: Floats, n_classes: int, move: Ints, owner: Ints) -> Floats:
    posterior, size, n_moves = problem.evaluate(point.copy(), n_classes)[1], len(point), move.max() + 1
    slopes = jacobian(lambda steps: problem.given(posterior, point + steps[move]), np.zeros(n_moves)).T
    known, scores = slopes[move, :size], slopes[:, size:].reshape(n_moves, *posterior.shape)
    # A move of several classes' parameters adds up their effects on a shared one, so those come by symmetry.
    result = np.where(
        owner[:, None] < 0, known, np.where(owner < 0, known.T, known * (owner[:, None] == owner))
    )
    expected = np.zeros((size, posterior.shape[1]))
    for k, weights in enumerate(posterior):
        touched = np.flatnonzero((owner < 0) | (owner == k))
        own = scores[move[touched], k]
        weighted = own * weights
        result[np.ix_(touched, touched)] += weighted @ own.T
        expected[touched] += weighted
    return result - expected @ expected.T
