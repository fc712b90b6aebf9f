"""Information criteria. Lower is better, and the sample size is the number of subjects."""

import math

import numpy as np

from lgmix.errors import InputError

_PENALTIES = {
    "aic": lambda _: 2.0,
    "bic": math.log,
    "sabic": lambda n: math.log((n + 2) / 24),
    "caic": lambda n: math.log(n) + 1,
    "icl": math.log,
}
CRITERIA = tuple(_PENALTIES)


def information_criterion(
    name: str, loglik: float, n_params: int, n_subjects: int, posterior: np.ndarray
) -> float:
    """ICL is BIC plus twice the entropy of the posterior."""
    if (name := str(name).lower()) not in _PENALTIES:
        raise InputError(f"There is no criterion {name!r}. Choose among {', '.join(CRITERIA)}.")
    value = -2 * loglik + n_params * _PENALTIES[name](n_subjects)
    if name == "icl":
        positive = posterior[posterior > 0]
        value -= 2 * float(positive @ np.log(positive))
    return value
