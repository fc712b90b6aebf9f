"""How many subjects it takes to find the right number of classes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from lgmix.data.checks import MAX_SUBJECTS, whole_numbers
from lgmix.data.panel import Panel
from lgmix.display.facets import plot_lines
from lgmix.display.saving import Drawing
from lgmix.display.summary import Summary
from lgmix.errors import FitError, InputError
from lgmix.kernels.jit import Floats
from lgmix.models.base import Model
from lgmix.models.options import MAX_CLASSES
from lgmix.models.summarised import Summarised
from lgmix.study.design import Condition, Presentation, Row, Study
from lgmix.study.population import Population

_LABELS = {"n": "Subjects", "chance": "Chance of the right number of classes"}


def plan(
    population: Any,
    sizes: Iterable[int] = (100, 200, 400, 800, 1600),
    target: float = 0.8,
    *,
    model: Model | None = None,
    n_classes: Iterable[int] | None = None,
    criterion: str | None = None,
    draws: int | None = None,
    replications: int = 200,
    seed: int = 0,
    out: str | Path | None = None,
    client: Any = None,
) -> SampleSizePlan:
    """Simulate `replications` samples of each size from a Population or a pilot fit, and select on each.

    `model` is by default the population's own, and `n_classes` runs to one more than the true number.
    `criterion` and `draws` go to `select`; `out` and `client` go to `Study.run`.
    """
    if not (isinstance(target, Real) and 0 < float(target) < 1):
        raise InputError(f"`target` must be a chance between 0 and 1, such as 0.8, not {target!r}.")
    if not isinstance(population, Population):
        population = Population.from_fit(population)
    model = population.model if model is None else model
    if not isinstance(model, Model):
        raise InputError(f"`model` must be a model such as lgmix.GrowthMixture(), not {model!r}.")
    true = population.n_classes
    if n_classes is None:
        n_classes = range(model.default_classes.start, true + 2)
    counts = whole_numbers("n_classes", n_classes, 1, MAX_CLASSES)
    if true not in counts or len(counts) < 2:
        raise InputError(
            f"`n_classes` must hold the true number, {true}, and another to choose, not {counts}."
        )
    sizes = whole_numbers("sizes", sizes, counts[-1] + 1, MAX_SUBJECTS)
    options = {"criterion": model.criteria[0] if criterion is None else criterion}
    study = Study(
        name="sample-size",
        factors={"n": sizes},
        replications=replications,
        seed=seed,
        generate=partial(_generate, population),
        analyse=partial(_analyse, model),
        settings={
            "true_classes": true,
            "select": {"n_classes": counts, **options, **({} if draws is None else {"draws": draws})},
        },
        presentation=Presentation("Sample size", labels=_LABELS),
    )
    _check_options(study, population, model)
    return SampleSizePlan(population, model, study, study.run(out, client), float(target))


def _generate(population: Population, condition: Condition, rng: np.random.Generator) -> Panel:
    return population.sample(condition["n"], rng)


def _analyse(model: Model, panel: Panel, condition: Condition, rng: np.random.Generator) -> list[Row]:
    try:
        fit = model.select(panel, seed=int(rng.integers(2**63)), **condition["select"]).best
    except InputError as error:
        # The options were checked, so this sample is at fault: it may lack a rare level of a covariate.
        raise FitError(str(error)) from error
    return [
        {
            "chosen_classes": fit.n_classes,
            "correct": fit.n_classes == condition["true_classes"],
            "status": "ok" if fit.converged else "not_converged",
        }
    ]


def _check_options(study: Study, population: Population, model: Model) -> None:
    """One trial at the largest size, so that a mistake stops the plan where it would fail every sample."""
    panel = population.sample(study.factors["n"][-1], study.seed)
    with suppress(FitError):
        model.select(panel, **study.settings["select"])


@dataclass(frozen=True, eq=False, repr=False)
class SampleSizePlan(Summarised):
    """`n` and the ends of `interval` are None where they lie outside the sizes tried."""

    population: Population
    model: Model
    study: Study
    results: pd.DataFrame
    target: float

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per size, with Wilson's 95% interval. A failed sample counts as not finding the classes."""
        from statsmodels.stats.proportion import proportion_confint

        rows, true = self.results, self.population.n_classes
        chosen = rows.reindex(columns=["chosen_classes"])["chosen_classes"]
        kinds = {"too_few": chosen < true, "right": chosen == true, "too_many": chosen > true}
        kinds |= {status: rows["status"] == status for status in ("failed", "not_converged")}
        counts = pd.DataFrame(kinds).groupby(rows["n"]).sum()
        total = self.study.replications
        low, high = proportion_confint(counts["right"], total, method="wilson")
        chances = pd.DataFrame({"chance": counts["right"] / total, "conf_low": low, "conf_high": high})
        return chances.join(counts).reset_index()

    @property
    def n(self) -> int | None:
        """The size from which the chance stays at or above the target."""
        return _inside(self._crossing("chance"))

    @property
    def interval(self) -> tuple[int | None, int | None]:
        """Where the upper and the lower ends of the chances' 95% intervals reach the target."""
        return _inside(self._crossing("conf_high")), _inside(self._crossing("conf_low"))

    @property
    def statement(self) -> str:
        sizes, aim = self.study.factors["n"], f"{100 * self.target:g}%"
        outside = {-math.inf: f"{sizes[0]:,} or fewer", math.inf: f"more than {sizes[-1]:,}"}
        n, low, high = map(self._crossing, ("chance", "conf_high", "conf_low"))
        ends = " to ".join(dict.fromkeys(outside.get(end) or f"{math.ceil(end):,}" for end in (low, high)))
        if math.isfinite(n):
            return f"About {self.n:,} subjects give a chance of {aim} (95% interval: {ends})."
        if n < 0:
            return (
                f"Every size tried reaches {aim}, so the answer lies at or below the smallest "
                f"(95% interval: {ends}). Try smaller sizes."
            )
        largest = self.table.iloc[-1]
        if largest["too_many"] > largest["too_few"] + largest["failed"]:
            return (
                f"The largest size tried does not reach {aim}. It mostly errs toward too many "
                "classes, which more subjects may not cure. Try another model or criterion."
            )
        return (
            f"The largest size tried does not reach {aim}, so the answer lies beyond it "
            f"(95% interval: {ends}). Try larger sizes."
        )

    def summary(self) -> Summary:
        select = self.study.settings["select"]
        facts = {
            "Population": repr(self.population),
            "Model": repr(self.model),
            "Selection": ", ".join(f"{name}={value}" for name, value in select.items()),
            "Samples": f"{self.study.replications:,} of each size, seed {self.study.seed}",
        }
        notes = [self.statement]
        if self.table["failed"].any():
            notes.append(
                f"Failed samples count as misses. The commonest cause: {self.results['error'].mode()[0]}"
            )
        return Summary("Sample size", facts, {_LABELS["chance"]: self.table}, notes)

    def plot(self, backend: str = "bokeh") -> Any:
        """The chance against the number of subjects, with a rule at the target."""
        return self.drawing(backend=backend)

    @property
    def drawing(self) -> Drawing:
        """`plot` with only the table that it needs, so that another process can draw it."""
        bars: dict[str, Any] = {"low": "conf_low", "high": "conf_high"}
        return partial(plot_lines, self.table, "n", "chance", **bars, labels=_LABELS, reference=self.target)

    def _crossing(self, column: str) -> float:
        sizes, chances = self.table["n"].to_numpy(float), self.table[column].to_numpy()
        return crossing(sizes, chances, self.target, self.study.replications)


def crossing(sizes: Floats, chances: Floats, target: float, replications: int) -> float:
    """The size after which `chances` stay at or above the target; -inf or inf if outside `sizes`."""
    below = np.flatnonzero(chances < target)
    if not len(below):
        return -math.inf
    if (last := below[-1]) == len(sizes) - 1:
        return math.inf
    # A test's power is nearly a straight line in the probit against the root of N. 0 and 1 have no probit.
    edge = min(0.5 / replications, target / 2, (1 - target) / 2)
    probits = ndtri(chances[last : last + 2].clip(edge, 1 - edge))
    return round(float(np.interp(ndtri(target), probits, np.sqrt(sizes[last : last + 2])) ** 2), 6)


def _inside(size: float) -> int | None:
    return math.ceil(size) if math.isfinite(size) else None
