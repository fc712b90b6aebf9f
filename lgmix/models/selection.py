"""The candidates that `select` tried, and the one that it chose."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from lgmix.data.panel import Panel
from lgmix.display.summary import Summary
from lgmix.errors import InputError
from lgmix.inference.criteria import CRITERIA
from lgmix.models.candidates import Candidate
from lgmix.models.summarised import Summarised

_PRINTED_ROWS, _PRINTED_PER_COUNT = 20, 3
_SHORT_SCALE = 10  # values


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Summarised):
    model: Any
    panel: Panel
    candidates: tuple[Candidate, ...]
    criterion: str
    extra_columns: Mapping[str, list[float]] = field(default_factory=dict)
    preference: tuple[int, ...] | None = None  # rows, best first, where the criterion is not a score
    extra_notes: tuple[str, ...] = ()
    draws: int | None = None  # of each bootstrap test

    @property
    def class_counts(self) -> list[int]:
        return sorted({candidate.n_classes for candidate in self.candidates})

    @cached_property
    def ranking(self) -> list[int]:
        """All rows, by the criterion where it is a score, and else by BIC."""
        criterion = self.criterion if self.criterion in CRITERIA else "bic"
        return sorted(range(len(self.candidates)), key=lambda row: self.candidates[row].score(criterion))

    @cached_property
    def best_row(self) -> int:
        return self._first_sound(self.preference or self.ranking)

    def _first_sound(self, rows: Sequence[int]) -> int:
        fitted = [row for row in rows if self.candidates[row].solution]
        if len(fitted) < 2:
            return (fitted or rows)[0]
        return next((row for row in fitted if not self.candidates[row].faults), fitted[0])

    @property
    def best(self) -> Any:
        return self.candidates[self.best_row].fit

    def fit(self, n_classes: int, **options: Any) -> Any:
        """The fit in the table's row with these values, or the best of several such rows."""
        rows = [
            row
            for row in self.ranking
            if self.candidates[row].n_classes == n_classes
            and options.items() <= self.candidates[row].variant.model.options.items()
        ]
        if not rows:
            wanted = [f"{n_classes!r} classes", *(f"{name}={value!r}" for name, value in options.items())]
            raise InputError(f"No candidate has {' and '.join(wanted)}. See `table` for those tried.")
        return self.candidates[self._first_sound(rows)].fit

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per candidate. One whose every start collapsed has its flag and no figures."""
        rows: list[dict[str, Any]] = []
        for candidate in self.candidates:
            failed = "collapsed_or_small" if candidate.search.settings.min_share else "collapsed"
            figures = (
                candidate.fit.table_row() if candidate.solution else {"converged": False, "flags": failed}
            )
            rows.append({"n_classes": candidate.n_classes, **candidate.variant.model.options, **figures})
        fullest = max(rows, key=len)
        table = pd.DataFrame(rows, columns=list(fullest))
        flags = table.pop("flags")
        return table.assign(**self.extra_columns, flags=flags, chosen=table.index == self.best_row)

    @property
    def notes(self) -> list[str]:
        """What a user should know about the choice."""
        order, notes = list(self.preference or self.ranking), list(self.extra_notes)
        for row in order[: order.index(self.best_row)]:
            if (candidate := self.candidates[row]).solution:
                notes.append(
                    f"{candidate.variant.model!r} with {candidate.n_classes} classes is better by "
                    f"{self.criterion}, but was passed over as {' and '.join(candidate.faults)}."
                )
        if self.candidates[self.best_row].solution:
            notes += self._doubts()
            notes += [f"The chosen fit: {explanation}" for explanation in self.best.flags.values()]
        return notes

    def _doubts(self) -> Iterator[str]:
        """Why the data may have another number of classes."""
        best, counts = self.candidates[self.best_row], self.class_counts
        if self.criterion != "blrt" and counts[0] < best.n_classes == counts[-1]:
            yield "The chosen model has the most classes that were tried. More may fit better."
        if self.criterion == "silhouette":
            return
        more = [one.solution for one in self.candidates if one.n_classes == best.n_classes + 1]
        if more and all(not found or 2 * found.n_collapsed > found.n_starts for found in more):
            or_small = " or left a class under `min_share`" * bool(best.search.settings.min_share)
            yield (
                f"With {best.n_classes + 1} classes most starts collapsed{or_small}, so the choice may have "
                "too few. Shared variances seldom collapse."
            )
        for name, count in zip(self.panel.outcome_names, self.panel.scales[:, 0], strict=True):
            if best.n_classes > 1 and count <= _SHORT_SCALE:
                yield (
                    f"{name} takes only {count:.0f} values, and the model takes it as normal within a class. "
                    "Classes can then follow the points of the scale rather than subgroups."
                )

    def summary(self) -> Summary:
        facts = {
            "Model": repr(self.model),
            "Subjects": f"{self.panel.n_subjects:,}",
            "Chosen by": self.criterion,
        }
        if self.draws:
            facts["Bootstrap"] = f"{self.draws:,} draws for each test"
        table, title = self.table, "Candidates"
        if len(table) > _PRINTED_ROWS:
            leading = table.loc[self.ranking].groupby("n_classes").head(_PRINTED_PER_COUNT).index
            tested = table.filter(["blrt_p"]).notna().any(axis=1)
            table = table[table.index.isin(leading) | table["chosen"] | tested]
            title = f"The {len(table)} leading candidates; `table` has all {len(self.table)}"
        marks = table["chosen"].map({True: "*", False: ""})
        table = table.drop(columns=["converged", "chosen"])
        return Summary("Selection", facts, {title: pd.concat([marks.rename(""), table], axis=1)}, self.notes)

    def plot(self, backend: str = "bokeh") -> Any:
        """The elbow plot: each criterion's best value against the number of classes."""
        from lgmix.display.criteria import plot_criteria

        chosen = self.candidates[self.best_row].n_classes
        return plot_criteria(self.table, self.model.criteria, self.criterion, chosen, backend)
