"""From formulas to the standardised rows that the kernels see."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lgmix.data.basis import orthonormal_basis
from lgmix.data.formula import Design, columns_used, quote
from lgmix.data.panel import Panel
from lgmix.errors import InputError
from lgmix.kernels.jit import Floats, Ints
from lgmix.kernels.threads import map_calls

TIME = "<time>"  # Stands for the panel's time column.
MAX_OCCASIONS = 200  # where each has a parameter
MAX_TERMS = 100
ROWS_AT_ONCE = 1 << 15  # They stay in the processor's cache.
_MOST_REMEMBERED = 64
_remembered: dict[Hashable, Designs] = {}


@dataclass(frozen=True, eq=False)
class Units:
    """The kernels see Z @ random, [W, X] @ mean, c @ membership and (y - [W, X] @ mean @ offset) / scale.

    Those terms are orthonormal, which makes the fit independent of the units of time and outcome.
    """

    random: Floats
    mean: Floats
    membership: Floats
    offset: Floats
    scale: float


def formula_of(given: str | None, panel: Panel) -> str | None:
    return quote(panel.time_name) if given == TIME else given


def designs_of(model: Any, panel: Panel) -> Designs:
    """Studies and bootstraps fit thousands of panels with the same visits, so those are learnt once."""
    if not _same_for_all(model, panel):
        return Designs(model, panel)
    key = (model, panel.time_name, panel.occasions.tobytes(), panel.n_subjects)
    if not (designs := _remembered.get(key)):
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        designs = _remembered[key] = Designs(model, panel)
    return designs


def _same_for_all(model: Any, panel: Panel) -> bool:
    complete = panel.n_rows == panel.n_subjects * len(panel.occasions)
    return complete and set(model.columns(panel)) <= {panel.time_name}


class Designs:
    """A model's formulas, as learnt from the fitted panel."""

    def __init__(self, model: Any, panel: Panel) -> None:
        self.model, self.time_name = model, panel.time_name
        self.mean = trajectory = Design.learn(
            formula_of(model.trajectory, panel) or "1", panel, role="trajectory"
        )
        self.n_own, self._mean_order = len(trajectory.names), list(range(len(trajectory.names)))
        self._written: tuple[Design, ...] = ()  # what `mean` joins
        if model.common:
            common = Design.learn(model.common, panel, role="common")
            if twice := sorted(set(common.names[1:]) & set(trajectory.names)):
                raise InputError(
                    f"{', '.join(twice)} is in both `trajectory` and `common`, which makes the terms "
                    "collinear. Keep it in one; an interaction alone is written a:b."
                )
            # Learnt together, a factor's interaction with time leaves out the level that time spans.
            self.mean = Design.learn(f"{trajectory.formula} + {common.formula}", panel, role="common")
            self._written = trajectory, common
            others = [name for name in self.mean.names if name not in trajectory.names]
            self._mean_order = [self.mean.names.index(name) for name in (*trajectory.names, *others)]
        self.mean_names = tuple(self.mean.names[column] for column in self._mean_order)
        random = formula_of(model.random, panel)
        self.random = None if random is None else trajectory
        if random is not None and random != trajectory.formula:
            self.random = Design.learn(random, panel, role="random")
        self.random_names = self.random.names if self.random else ()
        # The kernels' rows hold Z only where W does not begin with it.
        q = len(self.random_names)
        self.first_mean = 0 if self.random_names == self.mean_names[:q] else q
        self.membership = None
        if model.membership:
            table = panel.subject_table(columns_used(model.membership, panel))
            self.membership = Design.learn(model.membership, table, role="membership")
        self.membership_names = self.membership.names if self.membership else ("Intercept",)
        self.by_occasion = model.latent_basis or model.residual.endswith("occasion")
        self.occasions = panel.occasions if self.by_occasion else np.zeros(0)
        self._check(panel)
        # One subject's Z and [W, X], where all subjects have the same.
        self.grid = None
        if _same_for_all(model, panel):
            self.grid = self.matrices(pd.DataFrame({panel.time_name: panel.occasions}))

    @cached_property
    def random_index(self) -> pd.Index:
        return pd.Index(self.random_names)

    def _check(self, panel: Panel) -> None:
        if set(panel.outcome_names) & set(self.model.columns(panel)):
            raise InputError(
                f"The outcome {panel.outcome_names[0]!r} cannot also be a covariate. Remove it from the "
                "formulas."
            )
        if len(self.mean_names) + len(self.random_names) > MAX_TERMS:
            raise InputError(f"The formulas give more than {MAX_TERMS} terms. Shorten them.")
        if self.by_occasion and not (panel.has_common_occasions and len(self.occasions) <= MAX_OCCASIONS):
            raise InputError(
                f"Residual variances by occasion and a latent basis need at most {MAX_OCCASIONS} common "
                f"occasions, but there are {len(self.occasions):,} distinct times. Use the visit's number "
                "as time, or leave that option out."
            )
        if self.model.latent_basis and (
            len(self.occasions) < 3 or not self._time_columns(self.mean_names[: self.n_own])
        ):
            raise InputError(
                "A latent basis needs three occasions, and time itself as a term of `trajectory`."
            )
        q, times = len(self.random_names), len(panel.occasions)
        wanted = q * (q + 1) // 2 + (times if self.model.residual.endswith("occasion") else 1)
        too_few = (
            self.random and set(self.random.columns) <= {self.time_name} and wanted > times * (times + 1) // 2
        )
        if too_few or (q and panel.n_rows == panel.n_subjects):
            raise InputError(
                f"These visits are too few to tell {q} random effects from the residual. Use fewer random "
                "effects (random='1' or None) or a shared residual variance."
            )

    def _time_columns(self, names: tuple[str, ...]) -> list[int]:
        return [
            column for column, name in enumerate(names) if name in (self.time_name, quote(self.time_name))
        ]

    @property
    def mean_time(self) -> list[int]:
        """The column of [W, X] that a latent basis replaces, if any."""
        return self._time_columns(self.mean_names) if self.model.latent_basis else []

    @property
    def random_time(self) -> list[int]:
        return self._time_columns(self.random_names) if self.model.latent_basis else []

    def occasion_of(self, times: Floats) -> Ints:
        occasion = pd.Index(self.occasions).get_indexer(times)
        if (occasion < 0).any():
            raise InputError(
                f"This model has parameters for each fitted occasion, and {self.time_name} "
                f"{times[occasion < 0][0]:.10g} is not one. Use the times "
                f"{', '.join(f'{time:.10g}' for time in self.occasions)}."
            )
        return occasion

    def matrices(self, data: Panel | pd.DataFrame) -> tuple[Floats, Floats]:
        """Z and [W, X], in the user's units."""
        try:
            mean = self.mean.matrix(data)
        except InputError:
            for design in self._written:  # Blame the formula as the user wrote it.
                design.matrix(data)
            raise
        if self._mean_order != sorted(self._mean_order):
            mean = mean[:, self._mean_order]
        if self.random and self.first_mean:
            return self.random.matrix(data), mean
        return mean[:, : len(self.random_names)], mean

    def subject_terms(self, panel: Panel) -> Floats:
        if not self.membership:
            return np.ones((panel.n_subjects, 1))
        return self.membership.matrix(panel.subject_table(self.membership.columns))

    def _bases(self, random: Floats, mean: Floats) -> tuple[Floats, Floats]:
        role = "trajectory" if len(self.mean_names) == self.n_own else "trajectory and common"
        basis = orthonormal_basis(mean, self.mean_names, role)
        if not self.first_mean:
            return basis[: random.shape[1], : random.shape[1]], basis
        return orthonormal_basis(random, self.random_names, "random"), basis

    @cached_property
    def _grid_bases(self) -> tuple[Floats, Floats] | None:
        return self.grid and self._bases(*self.grid)

    def units(self, panel: Panel, random: Floats, mean: Floats) -> Units:
        """`random` and `mean` may be one subject's rows, if all subjects have the same."""
        random_basis, basis = self._grid_bases or self._bases(random, mean)
        membership = np.ones((1, 1))
        if self.membership:
            membership = orthonormal_basis(self.subject_terms(panel), self.membership_names, "membership")
        values = panel.values.reshape(-1, len(mean))
        pieces = [slice(first, first + ROWS_AT_ONCE) for first in range(0, len(mean), ROWS_AT_ONCE)]

        def cross(piece: slice) -> Floats:
            return np.ones(len(values)) @ values[:, piece] @ (mean[piece] @ basis)

        def squares(piece: slice) -> float:
            residuals = values[:, piece] - mean[piece] @ basis @ offset
            return float(np.vdot(residuals, residuals))

        offset = np.asarray(sum(map_calls(cross, pieces, 10 * mean.size))) / values.size
        scale = math.sqrt(sum(map_calls(squares, pieces, 10 * mean.size)) / values.size)
        if not scale > 1e-12 * abs(offset).max():
            raise InputError(
                f"{panel.outcome_names[0]!r} is constant, or the formulas fit it exactly. Check the outcome."
            )
        return Units(random_basis, basis, membership, offset, scale)

    def time_column(self, units: Units) -> Floats:
        """How the kernel's row [Z, W, X, y] changes when a time score grows by the whole span of time."""
        in_random, in_mean = (
            units.random[self.random_time].sum(axis=0),
            units.mean[self.mean_time].sum(axis=0),
        )
        span = np.ptp(self.occasions) if self.model.latent_basis else 0.0
        return span * np.concatenate(
            [in_random[: self.first_mean], in_mean, [-in_mean @ units.offset / units.scale]]
        )

    def standard_rows(self, units: Units, random: Floats, mean: Floats, outcome: Floats | float) -> Floats:
        """The kernels' rows, transposed: (Z, W, X, y) by visits."""
        first = self.first_mean
        rows = np.empty((first + mean.shape[1] + 1, len(mean)))
        np.matmul(units.random.T[:first], random.T, out=rows[:first])
        np.matmul(units.mean.T, mean.T, out=rows[first:-1])
        rows[-1] = (outcome - units.offset @ rows[first:-1]) / units.scale
        return rows
