"""The growth mixture as users describe it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

from lgmix.data.formula import columns_used
from lgmix.data.panel import Panel
from lgmix.errors import InputError
from lgmix.kernels.blas import serial_blas
from lgmix.kernels.jit import Floats, Ints
from lgmix.models.base import LikelihoodModel
from lgmix.models.candidates import Variant
from lgmix.models.growth.balanced import BalancedProblem, is_balanced
from lgmix.models.growth.designs import TIME, Units, designs_of
from lgmix.models.growth.fit import GrowthEstimates, GrowthFit
from lgmix.models.growth.general import GeneralProblem, shape_of
from lgmix.models.growth.parameters import Shape, index_of

COVARIANCES = ("shared", "proportional", "free")
RESIDUALS = ("shared", "class", "occasion", "class_occasion")


@dataclass(frozen=True)
class GrowthMixture(LikelihoodModel):
    """By default a line in time for each class, a random intercept and slope, and shared variances.

    trajectory: the terms with a coefficient per class. Every formula implies an intercept.
    random: the terms with a random effect; "1" for the intercept alone, None for none (LCGA).
    common: terms with one coefficient for all classes.
    membership: predictors of class, in a multinomial logit with class 1 as the reference.
    covariance: of the random effects, "shared", "proportional" or "free".
    residual: the residual variance, "shared", or by "class", "occasion" or "class_occasion".
    latent_basis: replace the term for time with estimated time scores, the first two fixed at 0 and 1.
    """

    trajectory: str = TIME
    random: str | None = TIME
    common: str | None = None
    membership: str | None = None
    covariance: str = "shared"
    residual: str = "shared"
    latent_basis: bool = False

    def __post_init__(self) -> None:
        for name, known in (("covariance", COVARIANCES), ("residual", RESIDUALS)):
            if getattr(self, name) not in known:
                raise InputError(
                    f"`{name}` cannot be {getattr(self, name)!r}. Choose from {', '.join(known)}."
                )

    def columns(self, panel: Panel) -> list[str]:
        return [
            *_columns(panel, self.trajectory, self.random, self.common),
            *_columns(panel, self.membership),
        ]

    def usable(self, panel: Panel) -> Panel:
        if len(panel.outcome_names) > 1:
            raise InputError("GrowthMixture takes one outcome. Choose one, or use CovariancePatternMixture.")
        return panel.complete_in(
            _columns(panel, self.trajectory, self.random, self.common), _columns(panel, self.membership)
        )

    @serial_blas()
    def _variants(self, panel: Panel) -> list[Variant]:
        designs = designs_of(self, panel)
        problem: BalancedProblem | GeneralProblem
        if designs.grid and is_balanced(designs, panel):
            units = designs.units(panel, *designs.grid)
            problem = BalancedProblem.of(units, panel, designs.grid[1])
        else:
            random, mean = designs.matrices(panel)
            units = designs.units(panel, random, mean)
            problem = GeneralProblem.of(designs, units, panel, (random, mean))
        shape, shift = shape_of(designs), -panel.n_rows * math.log(units.scale)
        estimates = partial(_estimates, problem, units)
        return [Variant(self, panel, problem, partial(_count, shape), estimates, GrowthFit, shift)]


def _count(shape: Shape, n_classes: int) -> int:
    return index_of(shape, n_classes)[1]


def _estimates(
    problem: BalancedProblem | GeneralProblem, units: Units, point: Floats, classes: Ints
) -> GrowthEstimates:
    return GrowthEstimates(units, problem.parameters(point, len(classes)).take(classes))


def _columns(panel: Panel, *formulas: str | None) -> list[str]:
    return [
        name for formula in formulas if formula not in (None, TIME) for name in columns_used(formula, panel)
    ]
