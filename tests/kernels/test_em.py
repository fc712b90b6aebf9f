import itertools

import numpy as np

from lgmix.kernels.em import CONVERGED, climb


def test_rounding_noise_at_the_top_ends_a_climb_whatever_its_rhythm():
    for rhythm in itertools.permutations([0.0, 1e-5, 2e-5]):
        values = itertools.cycle(rhythm)

        def step(_, point, image, values=values):
            image[:] = point
            return next(values)

        assert climb.py_func(step, None, np.zeros((1, 1)), 1, 20, 1e-3)[1][0] == CONVERGED
