"""A Monte Carlo study: a table of conditions, `generate` and `analyse`."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lgmix.data.checks import MAX_SEED, as_names, whole_number
from lgmix.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Condition = dict[str, Any]
Row = dict[str, Any]

MAX_CONDITIONS = 100_000
MAX_REPLICATIONS = 100_000_000


@dataclass(frozen=True)
class Presentation:
    """How the report shows a study. Changing it never invalidates results.

    `x` is the factor on the x axis. `within` names the columns that tell the rows of one dataset
    apart (default: `method`, if there is one). `measures` defaults to every numeric or boolean
    column but `seconds`. `labels` maps a column or a level to its display text.
    """

    title: str = ""
    x: str | None = None
    within: Sequence[str] | None = None
    measures: Sequence[str] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Take the form that JSON gives back, so that a stored presentation equals its original.
        for name in ("within", "measures"):
            columns = getattr(self, name)
            if columns is not None:
                object.__setattr__(self, name, as_names(columns))
        object.__setattr__(self, "labels", {str(key): str(text) for key, text in self.labels.items()})
        _as_json(asdict(self), "presentation")


@dataclass(frozen=True)
class Study:
    """Every combination of the factors' levels, each replicated `replications` times.

    `generate(condition, rng)` returns a dataset, and `analyse(dataset, condition, rng)` a list of
    dicts, one per result row. `condition` maps each factor to its level and each setting to its value.
    Settings are constants that, unlike factors, enter neither the seeds nor the results' columns.
    """

    name: str
    factors: Mapping[str, Sequence[Any]]
    replications: int
    generate: Callable[[Condition, np.random.Generator], Any]
    analyse: Callable[[Any, Condition, np.random.Generator], Iterable[Row]]
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    presentation: Presentation = field(default_factory=Presentation)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"\w[\w .+-]{0,99}", self.name):
            raise InputError(
                f"The study's name {self.name!r} cannot name a folder. "
                "Use up to 100 letters, digits, spaces and _ . + -, starting with a letter or digit."
            )
        if not (callable(self.generate) and callable(self.analyse)):
            raise InputError("`generate` and `analyse` must be functions: pass them without calling them.")
        if not isinstance(self.factors, Mapping):
            raise InputError("`factors` must map each factor to its levels, as in {'n': [100, 400]}.")
        cleaned = {
            "factors": {factor: _levels(factor, levels) for factor, levels in self.factors.items()},
            "replications": whole_number("replications", self.replications, 1, MAX_REPLICATIONS),
            "seed": whole_number("seed", self.seed, 0, MAX_SEED),
            "settings": _as_json(dict(self.settings), "settings"),
        }
        for name, value in cleaned.items():
            object.__setattr__(self, name, value)
        if (count := math.prod(map(len, self.factors.values()))) > MAX_CONDITIONS:
            raise InputError(f"{count:,} conditions exceed the limit of {MAX_CONDITIONS:,}. Split the study.")
        if both := self.factors.keys() & self.settings.keys():
            raise InputError(f"{sorted(both)} are both factors and settings. Rename one of each pair.")
        if self.presentation.x not in (None, *self.factors):
            raise InputError(f"The presentation's x={self.presentation.x!r} is none of {list(self.factors)}.")

    @cached_property
    def conditions(self) -> list[Condition]:
        """The design table, with the last factor varying fastest."""
        return cross(self.factors)

    def with_settings(self, /, **changes: Any) -> Study:
        """The same study, on the same seeds, with other values for some of its settings."""
        if unknown := changes.keys() - self.settings.keys():
            raise InputError(
                f"Study {self.name!r} has no setting {', '.join(sorted(unknown))}. "
                f"Its settings: {describe(self.settings) or 'none'}."
            )
        return replace(self, settings={**self.settings, **changes})

    def run(
        self, out: str | Path | None = None, client: Any = None, replications: int | None = None
    ) -> pd.DataFrame:
        """Compute what the folder `out` does not hold yet, and return a row per result.

        Runs in this process unless given a Dask `client`. Without `out`, nothing is kept on disk.
        """
        from lgmix.study.runner import run

        return run(self if replications is None else replace(self, replications=replications), out, client)

    def replay(self, condition: Mapping[str, Any], replication: int) -> pd.DataFrame:
        """The rows of one replication, computed in this process. Errors keep their own traceback."""
        from lgmix.study.replicate import replicate
        from lgmix.study.table import to_frame, to_table

        levels = {factor: condition.get(factor) for factor in self.factors}
        if levels not in self.conditions or condition.keys() - self.factors.keys():
            raise InputError(
                f"{describe(condition)} is not a condition of {self.name!r}. "
                f"Give one level of each factor: {describe(self.factors)}."
            )
        # The study's own levels, since 100.0 equals 100 but cannot size an array.
        levels = self.conditions[self.conditions.index(levels)]
        rows = replicate(self, levels, whole_number("replication", replication, 0, MAX_REPLICATIONS))
        return to_frame([(levels, to_table(rows))], self.factors)


def cross(factors: Mapping[str, Sequence[Any]]) -> list[Condition]:
    return [dict(zip(factors, levels, strict=True)) for levels in itertools.product(*factors.values())]


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _levels(factor: str, levels: Any) -> list[Any]:
    if not isinstance(factor, str) or factor in ("replication", "status", "error_message"):
        raise InputError(
            f"{factor!r} cannot name a factor. Use text that is not one of the runner's columns."
        )
    # A set has no order that holds from one process to the next.
    if isinstance(levels, str | Mapping | set | frozenset) or not isinstance(levels, Iterable):
        raise InputError(f"Factor {factor!r} needs a list of levels, not {levels!r}.")
    first = itertools.islice(levels, MAX_CONDITIONS + 1)
    values = [level.item() if isinstance(level, np.generic) else level for level in first]
    for level in values:
        if not (isinstance(level, str) or (isinstance(level, int | float) and math.isfinite(level))):
            raise InputError(
                f"Level {level!r} of factor {factor!r} is not text, a finite number or a boolean. "
                "Give it a name, and look the name up in a dict inside `generate` or `analyse`."
            )
    if not values or len(set(values)) < len(values):
        raise InputError(f"Factor {factor!r} needs at least one level and no repeats, not {values}.")
    return values


def _as_json(value: Any, what: str) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} must hold only text, numbers, lists and dicts: {error}.") from error
