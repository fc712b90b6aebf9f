"""Distal outcomes by the method of Bolck, Croon and Hagenaars (BCH).

A subject assigned to class s counts towards class k with the weight inverse(error matrix)[s, k].
"""

from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lgmix.errors import InputError
from lgmix.inference.three_step import ThreeStepResult, assign
from lgmix.inference.wald import wald_columns, wald_test

MAX_CATEGORIES = 50
# A sandwich variance from a handful of subjects is far too small, and from one subject it is zero.
MIN_ASSIGNED = 10


def distal_outcome(posterior: ArrayLike, values: pd.Series) -> ThreeStepResult:
    """Class means of numbers, or class proportions of text, Boolean and categorical values.

    `values` has a row for each row of the (N, K) `posterior`, in its order; missing ones are left out and
    counted. The first test compares all classes, and the rest compare pairs, unadjusted for multiplicity.
    """
    name = "outcome" if values.name is None else str(values.name)
    observed = values.notna().to_numpy()
    assignment = assign(posterior, observed)
    outcome, categories = _encode(values[observed].infer_objects(), name)
    n_classes, n_columns = len(assignment.error_matrix), outcome.shape[1]

    # An influence is linear in [1, outcome], so that matrix's triangular factor can stand for the subjects
    # who are assigned to a class: a few rows with the same cross-products.
    groups = [outcome[assignment.labels == k] for k in range(n_classes)]
    factors = [np.linalg.qr(np.column_stack([np.ones(len(group)), group]), mode="r") for group in groups]
    sizes, rows = np.bincount(assignment.labels), np.concatenate(factors)
    weights = np.linalg.inv(assignment.error_matrix)
    weights /= sizes @ weights
    means = weights.T @ np.array([group.sum(axis=0) for group in groups])  # (K, columns)
    weights = weights.repeat([len(factor) for factor in factors], axis=0)
    influence = weights[:, :, None] * (rows[:, None, 1:] - rows[:, :1, None] * means)  # (rows, K, columns)
    # Where a class is certain and its outcome constant, rounding error must not pass for variance.
    influence[:, np.abs(influence).sum(axis=0) < 1e-9 * outcome.std(axis=0)] = 0
    too_small = sizes < MIN_ASSIGNED
    influence[:, too_small] = np.nan

    classes = np.arange(1, n_classes + 1)
    table = pd.DataFrame(
        {"class": classes.repeat(n_columns), **wald_columns(means.ravel(), np.diag(_sandwich(influence)))}
    )
    if categories:
        table.insert(1, "category", categories * n_classes)

    # Proportions sum to 1, so the first category adds nothing to a test.
    free = slice(1 if categories else 0, None)

    def compare(first: int, others: list[int]) -> dict[str, float]:
        differences = means[others, free] - means[[first], free]
        return wald_test(
            differences.ravel(), _sandwich(influence[:, others, free] - influence[:, [first], free])
        )

    tests = pd.DataFrame(
        [{"classes": "all", **compare(0, list(range(1, n_classes)))}]
        + [
            {"classes": f"{a + 1} vs {b + 1}", **compare(a, [b])}
            for a, b in combinations(range(n_classes), 2)
        ]
    )

    notes = [
        f"Class {k} has fewer than {MIN_ASSIGNED} subjects with a value: too few for standard errors."
        for k in classes[too_small]
    ]
    if not too_small.any() and tests["statistic"].isna().any():
        notes.append("Some tests are undefined, because the outcome varies too little within the classes.")
    slack = 1e-9 * outcome.std(axis=0)
    if ((means < outcome.min(axis=0) - slack) | (means > outcome.max(axis=0) + slack)).any():
        notes.append(
            "Some estimates lie outside the range of the values. The correction has negative weights, "
            "and can overshoot for rare values or poorly separated classes."
        )
    return ThreeStepResult(
        f"Class {'proportions' if categories else 'means'} of {name} (BCH)",
        table,
        tests,
        n_subjects=int(observed.sum()),
        n_missing=int((~observed).sum()),
        notes=(*notes, *assignment.notes),
    )


def _encode(values: pd.Series, name: str) -> tuple[np.ndarray, list[object]]:
    """One column of numbers and no categories, or an indicator column for each category that occurs."""
    n_distinct = values.nunique()
    if n_distinct == 1:
        raise InputError(f"The outcome {name!r} is the same for every subject. Choose one that varies.")
    if values.dtype.kind in "mM":
        raise InputError(
            f"The outcome {name!r} holds dates or durations. Convert it to a number, such as days."
        )
    if pd.api.types.is_any_real_numeric_dtype(values):
        numbers = values.to_numpy(dtype=float)
        if np.isinf(numbers).any():
            raise InputError(f"The outcome {name!r} has infinite values. Correct them or make them missing.")
        return numbers[:, None], []
    if n_distinct > MAX_CATEGORIES:
        raise InputError(
            f"The outcome {name!r} has {n_distinct} categories, and the limit is {MAX_CATEGORIES}. "
            "Merge some; if it is meant to be a number, remove the text from it."
        )
    indicators = pd.get_dummies(values.astype("category").cat.remove_unused_categories(), dtype=float)
    return indicators.to_numpy(), list(indicators.columns)


def _sandwich(influence: np.ndarray) -> np.ndarray:
    """The covariance of estimates, in flattened order, from the rows' influence on them."""
    flat = influence.reshape(len(influence), -1)
    return flat.T @ flat
