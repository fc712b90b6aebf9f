"""Populations of growth curves to simulate from, with their true parameters."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lgmix.data.checks import MAX_SUBJECTS, whole_number
from lgmix.data.panel import Panel
from lgmix.errors import InputError
from lgmix.kernels.jit import Floats, Ints
from lgmix.mixture import Mixture
from lgmix.models.base import Model
from lgmix.models.fit import LikelihoodFit
from lgmix.models.growth.model import GrowthMixture
from lgmix.models.options import MAX_CLASSES
from lgmix.models.tidy import covariance_rows, rows_of, time_names

MAX_TIMES = 200
MAX_VALUES = 50_000_000  # subjects x times in one sample


class Population:
    """K classes seen at T times. A subject's outcome is the class's curve + random effects + error.

    coefficients: (K, terms), each class's coefficients of 1, t, t**2 and so on.
    curves: (K, T), each class's mean at each time, in place of `coefficients`.
    time_scores: (T,), beginning 0, 1. They replace t, as in a latent basis.
    shares: (K,), the chance of each class; equal by default.
    random: the covariance of the random effects on 1, t, ..., as (q, q), or (K, q, q) by class.
    residual: the error variance, as a number, (K,) by class, (1, T) by time or (K, T).
    skew: the errors' skewness. They follow a gamma distribution with mean 0 and the same variance.
    dropout: the chance of leaving for good after a visit, for a subject at that visit's mean.
    dropout_slope: the change in its log odds per standard deviation of the value just observed.
    """

    def __init__(
        self,
        coefficients: ArrayLike | None = None,
        *,
        curves: ArrayLike | None = None,
        times: ArrayLike = (0, 1, 2, 3, 4),
        time_scores: ArrayLike | None = None,
        shares: ArrayLike | None = None,
        random: ArrayLike | None = None,
        residual: ArrayLike = 1.0,
        skew: float = 0.0,
        dropout: float = 0.0,
        dropout_slope: float = 0.0,
    ) -> None:
        self._times = _numbers("times", times, "a list", (None,))
        n_times = len(self._times)
        if not (2 <= n_times <= MAX_TIMES and (np.diff(self._times) > 0).all()):
            raise InputError(f"Give `times` as 2 to {MAX_TIMES} increasing numbers.")
        self._scores = None
        if time_scores is not None:
            self._scores = _numbers("time_scores", time_scores, "one for each time", (n_times,))
            if list(self._scores[:2]) != [0, 1]:
                raise InputError("`time_scores` must begin 0, 1, as a fit's do. Rescale them and the slopes.")

        if (coefficients is None) == (curves is None):
            raise InputError("Give the classes' means as either `coefficients` or `curves`.")
        self._coefficients = None
        if curves is None:
            self._coefficients = _numbers("coefficients", coefficients, "a row per class", (None, None))
            self._curves = self._coefficients @ self._powers(self._coefficients.shape[1]).T
        else:
            self._curves = _numbers("curves", curves, "a row per class, a column per time", (None, n_times))
        self.n_classes = k = whole_number("the number of classes", len(self._curves), 1, MAX_CLASSES)

        self._shares = _numbers("shares", [1 / k] * k if shares is None else shares, "one per class", (k,))
        if not (self._shares.min() > 0 and abs(self._shares.sum() - 1) < 1e-6):
            raise InputError(f"`shares` must be positive and sum to 1, unlike {self._shares.tolist()}.")
        self._shares /= self._shares.sum()

        self._random = np.zeros((0, 0)) if random is None else _covariances(random, k)
        self._loadings = self._powers(self._random.shape[-1])
        forms = f"a number, ({k},) by class, (1, {n_times}) by time or ({k}, {n_times})"
        noise = _numbers("residual", residual, forms, (), (k,), (1, n_times), (k, n_times))
        if noise.min() <= 0:
            raise InputError("`residual` is the error variance. Make it positive.")
        self._noise = noise if noise.ndim == 2 else noise.reshape(-1, 1)

        self._skew = float(_numbers("skew", skew, "one", ()))
        self._dropout = float(_numbers("dropout", dropout, "one", ()))
        self._dropout_slope = float(_numbers("dropout_slope", dropout_slope, "one", ()))
        if not 0 <= self._dropout < 1 or (self._dropout_slope and not self._dropout):
            raise InputError("Give `dropout` as a chance below 1, and above 0 if there is a `dropout_slope`.")

    @staticmethod
    def from_fit(fit: Any) -> Population:
        """A fit's estimates as the truth. Visits and covariates are resampled from its subjects."""
        if not isinstance(fit, LikelihoodFit):
            raise InputError(
                f"A {type(fit).__name__} describes no population. Give a Population, or a fit of a mixture "
                "model (of a selection, its `best`)."
            )
        return _FittedPopulation(fit)

    def sample(self, n: int, rng: int | np.random.Generator = 0) -> Panel:
        """`n` subjects, each drawn into a class by its share. The column `true_class` counts from 1."""
        n = whole_number("n", n, 1, min(MAX_SUBJECTS, MAX_VALUES // len(self._times)))
        rng = np.random.default_rng(rng)
        classes = rng.choice(self.n_classes, n, p=self._shares)
        effects = rng.standard_normal((n, self._loadings.shape[1]))
        values = self._errors((n, len(self._times)), rng)
        factors = np.linalg.cholesky(self._by_class(self._random))
        spreads = np.sqrt(np.broadcast_to(self._noise, self._curves.shape))
        for k in range(self.n_classes):
            own = classes == k
            own_curves = self._curves[k] + effects[own] @ (self._loadings @ factors[k]).T
            values[own] = own_curves + spreads[k] * values[own]
        if self._dropout:
            values[:, 1:][self._has_left(values[:, :-1], rng)] = np.nan
        return Panel.from_arrays(values, self._times, {"true_class": classes + 1})

    def mixture(self) -> Mixture:
        """The distribution of a subject's outcomes at all the times, before any dropout."""
        if self._skew:
            raise InputError("With skewed errors the population is no Gaussian mixture. Set skew=0 for one.")
        return Mixture(self._shares, self._curves, self._covariances)

    @cached_property
    def params(self) -> pd.DataFrame:
        """component, class, term and truth, named as in the `params` of growth and Gaussian mixtures."""
        times = time_names(self._times)
        cells = [f"y[{time}]" for time in times]
        noise_terms = ["variance"] if self._noise.shape[1] == 1 else [f"variance[{time}]" for time in times]
        parts = [rows_of("weight", ["share"], self._shares[:, None])]
        if self._coefficients is not None:
            parts.append(rows_of("trajectory", _terms(self._coefficients.shape[1]), self._coefficients))
        parts += [
            covariance_rows("random", _terms(self._random.shape[-1]), self._random),
            rows_of("residual", noise_terms, self._noise if len(self._noise) > 1 else self._noise[0]),
        ]
        if self._scores is not None:
            parts.append(rows_of("time_score", times[2:], self._scores[2:]))
        parts += [
            rows_of("mean", cells, self._curves),
            covariance_rows("covariance", cells, self._covariances),
        ]
        return _as_truth(pd.concat([part for part in parts if len(part)], ignore_index=True))

    @property
    def model(self) -> Model:
        """The growth mixture with this population's curves and variances."""
        by_class, by_time = (size > 1 for size in self._noise.shape)
        q = self._random.shape[-1]
        return GrowthMixture(
            "C(time)" if self._coefficients is None else _formula(self._coefficients.shape[1]),
            _formula(q) if q else None,
            covariance="free" if self._random.ndim == 3 else "shared",
            residual="_".join(["class"] * by_class + ["occasion"] * by_time) or "shared",
            latent_basis=self._scores is not None,
        )

    def __repr__(self) -> str:
        return (
            f"<Population: shares {self._shares.round(3).tolist()}, {len(self._times)} times, "
            f"skew {self._skew:g}, dropout {self._dropout:g} with slope {self._dropout_slope:g}>"
        )

    def _powers(self, count: int) -> Floats:
        if count > len(self._times) or (count > 2 and self._scores is not None):
            raise InputError(
                f"{count} terms are too many. Give at most one per time, and with `time_scores` only an "
                "intercept and a slope."
            )
        return np.vander(self._times if self._scores is None else self._scores, count, increasing=True)

    def _by_class(self, matrices: Floats) -> Floats:
        return np.broadcast_to(matrices, (self.n_classes, *matrices.shape[-2:]))

    @property
    def _covariances(self) -> Floats:
        between = self._loadings @ self._by_class(self._random) @ self._loadings.T
        return between + self._noise[:, :, None] * np.eye(len(self._times))

    def _errors(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        if not self._skew:
            return rng.standard_normal(shape)
        from scipy.stats import pearson3

        return pearson3.rvs(self._skew, size=shape, random_state=rng)

    def _has_left(self, values: Floats, rng: np.random.Generator) -> np.ndarray:
        """Whether each subject is gone after each of these visits, which are all but the last."""
        mean = self._shares @ self._curves
        variance = self._shares @ (np.diagonal(self._covariances, 0, 1, 2) + (self._curves - mean) ** 2)
        standard = (values - mean[:-1]) / np.sqrt(variance[:-1])
        log_odds = np.log(self._dropout / (1 - self._dropout)) + self._dropout_slope * standard
        return np.logical_or.accumulate(rng.logistic(size=values.shape) < log_odds, axis=1)


class _FittedPopulation(Population):
    def __init__(self, fit: Any) -> None:
        self._fit, self.n_classes = fit, fit.n_classes

    def sample(self, n: int, rng: int | np.random.Generator = 0) -> Panel:
        panel = self._fit.panel
        most = min(MAX_SUBJECTS, MAX_VALUES * panel.n_subjects // panel.values.size)
        return self._fit.simulate(rng, whole_number("n", n, 1, most))

    def mixture(self) -> Mixture:
        if not hasattr(self._fit, "mixture"):
            raise InputError("Only growth and Gaussian mixtures give a Mixture. Use `params` or `sample`.")
        return self._fit.mixture()

    @cached_property
    def params(self) -> pd.DataFrame:
        return _as_truth(self._fit.params)

    @property
    def model(self) -> Model:
        return self._fit.model

    def __repr__(self) -> str:
        return f"<Population: {self.n_classes} classes fitted to {self._fit.panel.n_subjects:,} subjects>"


def true_classes(panel: Panel) -> Ints:
    """Each subject's class in a simulated panel, counted from 0."""
    return np.asarray(panel.column("true_class"), np.int64)[panel.offsets[:-1]] - 1


def _as_truth(params: pd.DataFrame) -> pd.DataFrame:
    return params[["component", "class", "term"]].astype({"term": "str"}).assign(truth=params["estimate"])


def _terms(count: int) -> list[str]:
    return ["Intercept", "time", *(f"I(time ** {power})" for power in range(2, count))][:count]


def _formula(count: int) -> str:
    return " + ".join(_terms(count)[1:]) or "1"


def _numbers(name: str, given: Any, wanted: str, *shapes: tuple[int | None, ...]) -> Floats:
    """A finite array of one of these shapes, in which None stands for any length."""
    try:
        if np.asarray(given).dtype.kind in "mM":
            raise TypeError("It holds dates or durations.")
        array = np.array(given, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Give `{name}` as numbers: {wanted}. {error}") from error
    fits = any(
        len(shape) == array.ndim
        and all(size in (None, got) for size, got in zip(shape, array.shape, strict=True))
        for shape in shapes
    )
    if not (fits and array.size and np.isfinite(array).all()):
        raise InputError(f"Give `{name}` as finite numbers: {wanted}. Its shape is {array.shape}.")
    return array


def _covariances(given: ArrayLike, n_classes: int) -> Floats:
    matrices = _numbers("random", given, "a matrix, or one per class", (None, None), (n_classes, None, None))
    is_symmetric = matrices.shape == matrices.mT.shape and np.allclose(matrices, matrices.mT, atol=0)
    if not (is_symmetric and np.linalg.eigvalsh(matrices).min() > 0):
        raise InputError(
            "`random` must be a symmetric, positive definite covariance. For a random intercept alone give "
            "[[variance]], and for no random effects leave it out."
        )
    return matrices
