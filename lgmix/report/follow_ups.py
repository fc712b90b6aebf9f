"""Analyses of the chosen fit: checked before a long search, and each a section of the report."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from lgmix.data.basis import orthonormal_basis
from lgmix.data.checks import whole_number
from lgmix.data.formula import Design, columns_used
from lgmix.data.panel import Panel
from lgmix.errors import InputError
from lgmix.inference.three_step import ThreeStepResult
from lgmix.models.base import LikelihoodModel, Model
from lgmix.models.compare import Comparison, compare
from lgmix.models.gaussian import GaussianMixture
from lgmix.models.growth.model import GrowthMixture
from lgmix.models.kmeans import KMeans
from lgmix.models.options import MAX_REFITS
from lgmix.models.stability import DISSOLVED, Stability
from lgmix.report.page import Block, Facts, Figure, Notice, Table

# A section's title, the analysis, and what turns its result into blocks.
Analysis = tuple[str, Callable[[], Any], Callable[[Any], list[Block]]]


@dataclass(frozen=True)
class FollowUps:
    predictors: str | None
    distal: Iterable[str]
    stability: int | None
    compare: bool

    def check(self, model: Any, panel: Panel, most_classes: int) -> None:
        """Raise what can be known without the fit."""
        external = [name for name in ("predictors", "distal") if getattr(self, name)]
        if external and not isinstance(model, LikelihoodModel):
            raise InputError(
                f"`{external[0]}` needs posterior probabilities, which k-means lacks. Leave it out."
            )
        if self.stability is not None:
            whole_number("stability", self.stability, 1, MAX_REFITS)
        if most_classes == 1 and (external or self.stability):
            raise InputError(f"`{[*external, 'stability'][0]}` needs two classes or more. Raise `n_classes`.")
        columns = [] if self.predictors is None else columns_used(self.predictors, panel)
        if self.predictors is not None:
            complete = panel.subject_table(columns).dropna()
            if complete.empty:
                raise InputError("`predictors` must name columns that have values, as in 'sex + age'.")
            design = Design.learn(self.predictors, complete, role="class predictors")
            orthonormal_basis(
                design.matrix(complete), design.names, "class predictors"
            )  # names collinear terms
        for name in self.distal:
            if panel.subject_table([name])[name].nunique() < 2:
                raise InputError(f"{name!r} is the same for all subjects. Leave it out of `distal`.")
        membership = getattr(model, "membership", None)
        inside = {*panel.outcome_names, *(columns_used(membership, panel) if membership else [])}
        for name in inside.intersection([*columns, *self.distal]):
            raise InputError(
                f"The classes are fitted with {name!r} as an outcome or in `membership`, so it cannot also "
                "be in `predictors` or `distal`. Keep it in one place."
            )
        if self.compare and not panel.has_common_occasions:
            raise InputError(
                "k-means and Gaussian mixtures need common occasions, but the times are irregular. Leave out "
                "`compare`, or use the visit's number as time."
            )

    def analyses(self, fit: Any, model: Model, class_counts: list[int], progress: bool) -> Iterator[Analysis]:
        seed = fit.search.settings.seed
        if self.predictors:
            yield (
                "Predictors of class",
                partial(fit.class_predictors, self.predictors),
                partial(_three_step, "predictors"),
            )
        for name in self.distal:
            yield (
                f"Distal outcome: {name}",
                partial(fit.distal_outcome, name),
                partial(_three_step, f"distal_{name}"),
            )
        if self.stability:
            yield "Stability", partial(fit.stability, self.stability, seed, progress=progress), _stability
        if self.compare:
            # The user's own model stands in for the default of its kind.
            models = {
                type(one).__name__: one for one in (KMeans(), GaussianMixture(), GrowthMixture(), model)
            }
            yield (
                "Comparison of methods",
                partial(compare, fit.panel, class_counts, seed, models, progress=progress),
                _comparison,
            )


def _three_step(name: str, result: ThreeStepResult) -> list[Block]:
    subjects = f"{result.n_subjects:,} subjects; {result.n_missing:,} left out for missing values."
    return [
        *map(Notice, result.notes),
        Table(name, result.table, f"{result.title}; {subjects}"),
        Table(f"{name}_tests", result.tests, "Wald tests, not adjusted for multiplicity."),
    ]


def _stability(result: Stability) -> list[Block]:
    caption = (
        "The model was refitted on subjects drawn with replacement. The Jaccard index is a class's overlap "
        f"with its match in a refit, and 'dissolved' the share of refits where that was {DISSOLVED} or less."
    )
    return [
        Facts(result.summary().facts),
        *map(Notice, result.notes),
        Table("stability", result.table, caption),
    ]


def _comparison(result: Comparison) -> list[Block]:
    summary = result.summary()
    caption = "Each method chooses by its own default criterion and search."
    return [
        Facts(summary.facts),
        *map(Notice, summary.notes),
        Table("comparison", result.table, caption, next(iter(summary.tables.values()))),
        Table("agreement", result.agreement, "Adjusted Rand index: 1 for the same classes, 0 for chance."),
        Figure(
            "comparison_curves", result.drawing, "Classes that share most subjects share a colour and number."
        ),
    ]
