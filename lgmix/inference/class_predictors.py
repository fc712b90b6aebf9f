"""Predictors of class by the bias-adjusted maximum-likelihood three-step method (Vermunt, 2010).

Maximises sum_i log sum_k softmax(B x_i)_k P(assigned_i | latent = k) over B, whose first row is zero.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from scipy.special import ndtr, softmax

from lgmix.errors import FitError, InputError
from lgmix.inference.three_step import ThreeStepResult, assign
from lgmix.inference.wald import wald_columns, wald_test

MAX_COLUMNS = 200
MAX_ITERATIONS = 200
_SUBJECTS_AT_ONCE = 4096
# Less information than this is a standard error of over 100 logits per standard deviation of a predictor.
FLAT_INFORMATION = 1e-4


def class_predictors(
    posterior: ArrayLike, design: ArrayLike, names: Sequence[str], terms: Sequence[str] | None = None
) -> ThreeStepResult:
    """A multinomial logit of the latent class on `design`, with class 1 as the reference.

    `posterior` is (N, K). `design` is (N, c), intercept first; its rows with NaN are left out and counted.
    `names` labels its columns. `terms` gives each column's term, so that a factor's levels are tested
    together; by default each column is a term.
    """
    design = np.asarray(design, dtype=float)
    column_terms = np.array(names if terms is None else terms)
    if design.ndim != 2 or not design.shape[1] == len(names) == len(column_terms):
        raise InputError("The predictors must be a matrix with one name for each column.")
    if not 2 <= len(names) <= MAX_COLUMNS:
        raise InputError(
            f"The predictors make {len(names) - 1} columns besides the intercept. Use between 1 and "
            f"{MAX_COLUMNS - 1}; a text column makes one for each of its values."
        )
    observed = ~np.isnan(design).any(axis=1)
    assignment = assign(posterior, observed)
    whitened, to_user_units = _whiten(design[observed], names)
    coefficients, information, converged = _maximise(
        whitened, assignment.error_matrix.take(assignment.labels, axis=1)
    )

    n_logits = len(assignment.error_matrix) - 1
    transform = np.kron(np.eye(n_logits), to_user_units)
    eigenvalues, directions = np.linalg.eigh(information)
    if abs(eigenvalues[0]) < FLAT_INFORMATION:
        drift = (transform @ directions[:, 0]).reshape(n_logits, -1) * design[observed].std(axis=0)
        raise FitError(
            f"Separation: the effect of {names[np.abs(drift).max(axis=0).argmax()]!r} has no finite "
            "estimate. Once classification errors are allowed for, some of its values leave a class empty. "
            "Drop that predictor, merge its rare levels, or fit fewer classes."
        )
    if not converged or eigenvalues[0] < 0:
        raise FitError(
            "The model for the class predictors did not converge. Use fewer predictors or classes."
        )

    estimate = transform @ coefficients
    covariance = transform @ np.linalg.solve(information, transform.T)
    table = pd.DataFrame(
        {
            "class": np.repeat(np.arange(2, n_logits + 2), len(names)),
            "term": list(names) * n_logits,
            **wald_columns(estimate, np.diag(covariance)),
        }
    )
    table["p_value"] = 2 * ndtr(-np.abs(estimate / table["std_error"]))
    with np.errstate(over="ignore"):  # an intercept far from the data, as with calendar years
        table["odds_ratio"] = np.exp(estimate)
    tests = []
    for term in dict.fromkeys(column_terms[1:].tolist()):
        tested = np.tile(column_terms == term, n_logits)
        tests.append({"term": term, **wald_test(estimate[tested], covariance[np.ix_(tested, tested)])})
    return ThreeStepResult(
        "Predictors of class (bias-adjusted three-step): log odds against class 1",
        table,
        pd.DataFrame(tests),
        n_subjects=int(observed.sum()),
        n_missing=int((~observed).sum()),
        notes=assignment.notes,
    )


def _whiten(design: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Orthogonal columns of mean square 1, and the matrix T for which they equal `design @ T`.

    The search and its thresholds then do not depend on the predictors' units or origins.
    """
    if not (design[:, 0] == 1).all():
        raise InputError("The first column of the predictors must be the intercept. Keep the intercept.")
    for name, column in zip(names, design.T, strict=True):
        if np.isinf(column).any():
            raise InputError(
                f"The predictor {name!r} has infinite values. Correct them or make them missing."
            )
    if len(design) <= len(names):
        raise InputError(
            f"{len(design)} subjects are too few for {len(names)} columns. Use fewer predictors."
        )
    basis, triangle = np.linalg.qr(design)
    redundant = np.abs(np.diag(triangle)) <= 1e-11 * np.linalg.norm(design, axis=0)
    if redundant.any():
        raise InputError(
            f"The predictor {names[redundant.argmax()]!r} is constant or a combination of those before it, "
            "among the subjects with complete values. Leave it out."
        )
    scale = np.sqrt(len(design))
    return basis * scale, np.linalg.inv(triangle) * scale


def _maximise(design: np.ndarray, emission: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """The coefficients ((K - 1) c,), their observed information, and whether the score vanished.

    `emission` (K, n) is the probability of each subject's assignment under each latent class.
    """
    from scipy.optimize import minimize

    n_subjects, n_columns = design.shape
    terms = np.ascontiguousarray(design.T)

    @lru_cache(maxsize=1)  # The loss and the information are asked for at the same points.
    def probabilities(coefficients: bytes) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood, and the chances of classes 2..K before and after seeing the assignment."""
        logits = np.vstack([np.zeros(n_columns), np.frombuffer(coefficients).reshape(-1, n_columns)]) @ terms
        prior = softmax(logits, axis=0)
        joint = prior * emission
        likelihoods = joint.sum(axis=0) + np.finfo(float).tiny
        return np.log(likelihoods).sum(), prior[1:], joint[1:] / likelihoods

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        loglik, prior, updated = probabilities(coefficients.tobytes())
        return -loglik, ((prior - updated) @ design).ravel()

    def logit_information(chances: np.ndarray, terms: np.ndarray) -> np.ndarray:
        weighted = chances[:, None, :] * terms
        stacked = weighted.reshape(-1, terms.shape[1])
        return block_diag(*(weighted @ terms.T)) - stacked @ stacked.T

    def information(coefficients: np.ndarray) -> np.ndarray:
        """That of known classes, less what is lost by seeing only the assignments."""
        _, prior, updated = probabilities(coefficients.tobytes())
        chunks = [
            np.s_[:, first : first + _SUBJECTS_AT_ONCE] for first in range(0, n_subjects, _SUBJECTS_AT_ONCE)
        ]
        result = np.zeros((len(coefficients), len(coefficients)))
        for chunk in chunks:
            result += logit_information(prior[chunk], terms[chunk]) - logit_information(
                updated[chunk], terms[chunk]
            )
        return result

    # The tolerance is tight so that a separated fit runs on until its likelihood is plainly flat.
    result = minimize(
        loss_and_gradient,
        np.zeros((len(emission) - 1) * n_columns),
        jac=True,
        hess=information,
        method="trust-exact",
        options={"gtol": 1e-8, "maxiter": MAX_ITERATIONS},
    )
    # Rounding can stop the search just short of that, so judge the score on its own scale, sqrt(n).
    return result.x, result.hess, bool(np.abs(result.jac).max() < 1e-4 * np.sqrt(n_subjects))
