"""Classes that should not be taken at face value."""

import itertools
from collections.abc import Callable

import numpy as np

from lgmix.data.panel import Panel
from lgmix.kernels.jit import Floats, Ints

# A fit with one of these flags yields to any without.
UNSOUND = ("not_converged", "empty", "duplicate", "tied", "spurious")
EMPTY = 0.5  # expected subjects
TINY_SUBJECTS, TINY_SHARE = 5, 0.01
_ALIKE = 0.05  # The spread of two classes' log posterior odds under which no subject tells them apart.
_NARROW = 0.01  # of a usual variance
_FINE = 0.2  # An SD of this many steps of the scale gives a value twice the probability that it can have.


def class_flags(posterior: Floats) -> dict[str, str]:
    # NumPy sums over the rows of a narrow array far slower than it multiplies.
    sizes, flags = (np.ones(len(posterior)) @ posterior).tolist(), {}
    if empty := [k + 1 for k, size in enumerate(sizes) if size < EMPTY]:
        flags["empty"] = f"{_classes(empty)}: under half a subject. Fit fewer classes."
    limit = max(TINY_SUBJECTS, TINY_SHARE * len(posterior))
    assigned = np.bincount(posterior.argmax(axis=1), minlength=len(sizes)).tolist()
    if tiny := [k + 1 for k, size in enumerate(sizes) if size >= EMPTY and min(size, assigned[k]) < limit]:
        flags["tiny"] = (
            f"{_classes(tiny)}: fewer than {TINY_SUBJECTS} subjects or {TINY_SHARE:.0%} of them, perhaps "
            "only outliers. Fit fewer classes, or set `min_share`."
        )
    if posterior.min() > 0:  # Hard classes are never alike.
        logs = np.log(posterior[:: len(posterior) // 5000 + 1])
        means, products = (np.ones(len(logs)) @ logs / len(logs)).tolist(), (logs.T @ logs).tolist()
        for a, b in itertools.combinations(range(len(sizes)), 2):
            square = (products[a][a] - 2 * products[a][b] + products[b][b]) / len(logs)
            if square - (means[a] - means[b]) ** 2 < _ALIKE**2 and min(sizes[a], sizes[b]) >= EMPTY:
                flags["duplicate"] = f"Classes {a + 1} and {b + 1} are the same. Fit fewer classes."
    return flags


def tie_flags(panel: Panel, assigned: Ints, variances: Floats) -> dict[str, str]:
    """Classes whose likelihood comes from a spike on one value, which a stray keeps from collapsing.

    `variances` (K, occasions or 1, outcomes) are those of an observation, given the subject's others, in
    the outcomes' units.
    """
    pooled = np.tensordot(np.bincount(assigned, minlength=len(variances)), variances, 1) / len(assigned)
    narrow = variances < np.maximum(_NARROW * pooled, (_FINE * panel.scales[:, 1]) ** 2)
    for k in np.flatnonzero(narrow.any(axis=(1, 2))):
        rows = np.flatnonzero(assigned[panel.subject] == k)
        for occasion, outcome in np.argwhere(narrow[k]):
            values = panel.values[
                rows[panel.occasion[rows] == occasion] if narrow.shape[1] > 1 else rows, outcome
            ]
            distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            if counts.max(initial=0) > max(counts.sum() / 2, 2):
                when = f" at {panel.time_name} {panel.occasions[occasion]:.10g}" * (narrow.shape[1] > 1)
                value = f"{panel.outcome_names[outcome]} = {distinct[counts.argmax()]:zg}{when}"
                return {
                    "tied": f"Class {k + 1} rests on tied values: most of it has {value}, and its small "
                    "variance there inflates the likelihood. Share the variances, or fit fewer classes."
                }
    return {}


def spurious_flags(
    panel: Panel, assigned: Ints, dimension: float, narrowness: Callable[[int, int], float]
) -> dict[str, str]:
    """Classes of which a few subjects are seen at some occasion, who happen to lie close to a plane.

    `dimension` subjects would give a singular covariance. `narrowness` is the least ratio, over all
    directions, of one class's variance to another's.
    """
    sizes, count = np.bincount(assigned), len(panel.occasions)
    if panel.n_rows < panel.n_subjects * count:
        seen = np.bincount(assigned[panel.subject] * count + panel.occasion, minlength=len(sizes) * count)
        sizes = seen.reshape(-1, count).min(axis=1)
    few, fullest = np.flatnonzero(sizes < max(2 * (dimension + 1), TINY_SUBJECTS)), int(sizes.argmax())
    if found := [k + 1 for k in few.tolist() if narrowness(k, fullest) < _NARROW]:
        return {
            "spurious": f"{_classes(found)}: too few subjects for a covariance of their own, which "
            "has nearly collapsed and inflates the likelihood. Fit fewer classes, or share the variances."
        }
    return {}


def _classes(numbers: list[int]) -> str:
    return f"Class{'es' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
