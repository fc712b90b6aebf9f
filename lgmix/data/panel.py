"""The validated, sorted, immutable form of longitudinal data that every model takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lgmix.data import assemble, rows
from lgmix.data.assemble import Columns, Source
from lgmix.data.cells import Missing, Spelling
from lgmix.data.checks import DataWarning as DataWarning
from lgmix.data.checks import as_names, counted, listed, require_columns, shown, warn_of_drops
from lgmix.errors import InputError

MIN_SHARE_SEEN = 0.2


@dataclass(frozen=True, eq=False, repr=False)
class Panel:
    """Visits sorted by subject, then time. Build one with `from_long`, `from_wide` or `from_arrays`.

    The arrays are flagged writable because Numba compiles again for read-only ones. Do not write to them.
    """

    id_name: str
    time_name: str
    outcome_names: tuple[str, ...]
    subject: np.ndarray  # int64 (rows,), 0..N-1
    offsets: np.ndarray  # int64 (N + 1,): subject i has rows offsets[i]:offsets[i + 1]
    time: np.ndarray  # float64 (rows,)
    values: np.ndarray  # float64 (rows, outcomes), with no row all NaN
    covariates: Mapping[str, Any] = field(default_factory=dict)  # NumPy or pandas arrays (rows,)
    time_origin: pd.Timestamp | None = None  # the date at time 0, when time came as dates
    notes: tuple[str, ...] = ()
    missing_codes: Mapping[str, list[str]] = field(default_factory=dict)  # by column, or under "" for all
    _ids: pd.Index | None = None  # None stands for 1..N
    # Per subject, a covariate's value on a dropped row: it may be the only record of, say, education.
    _from_dropped_rows: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_long(
        cls,
        data: Source,
        id: str,
        time: str,
        outcome: str | Sequence[str],
        *,
        missing: Missing = (),
        decimal: str | None = None,
        dayfirst: bool | None = None,
        sheet: str | None = None,
    ) -> Panel:
        """Read a DataFrame or a file with a row per visit. Other columns stay available as covariates.

        `missing` lists codes such as -99, or maps columns to their codes. `decimal` ("." or ","),
        `dayfirst` and `sheet` are needed only where a file is ambiguous, and a message then says so.
        """
        spelling = Spelling(missing, decimal, dayfirst)
        return cls(**assemble.from_long(data, id, time, outcome, spelling, sheet))

    @classmethod
    def from_wide(
        cls,
        data: Source,
        id: str | None = None,
        outcome: Columns = (),
        times: Columns | Sequence[Any] | None = None,
        *,
        covariates: Mapping[str, Sequence[str]] | None = None,
        missing: Missing = (),
        decimal: str | None = None,
        dayfirst: bool | None = None,
        sheet: str | None = None,
    ) -> Panel:
        """Read a DataFrame or a file with a row per subject.

        `outcome` lists a column per visit, or maps each outcome's name to such a list, as `covariates`
        does for those that vary in time. `times` holds the visits' times (0, 1, 2, ... by default), or
        the columns with each subject's own, as a list or as {name: columns}. Without `id`, subjects are
        numbered from 1 in the order of the rows. The other options are those of `from_long`.
        """
        spelling = Spelling(missing, decimal, dayfirst)
        return cls(**assemble.from_wide(data, id, outcome, times, covariates or {}, spelling, sheet))

    @classmethod
    def from_arrays(
        cls,
        values: ArrayLike,
        times: ArrayLike | None = None,
        covariates: Mapping[str, ArrayLike] | None = None,
        outcome_names: Sequence[str] | None = None,
    ) -> Panel:
        """Take `values` (N, T) or (N, T, p), NaN where missing. Ids are 1..N.

        `times` is (T,) or (N, T), and each covariate is (N,) or (N, T).
        """
        given = {} if covariates is None else covariates  # A DataFrame has no truth value.
        return cls(**assemble.from_arrays(values, times, given, outcome_names))

    @classmethod
    def from_parquet(cls, file: IO[bytes]) -> Panel:
        """Read what `to_parquet` wrote."""
        from lgmix.data.stored import read_fields

        return cls(**read_fields(file))

    def to_parquet(self, file: IO[bytes], columns: Iterable[str] = ()) -> None:
        """Write ids, time, outcomes and the covariates among `columns`."""
        from lgmix.data.stored import write_fields

        wanted = as_names(columns)
        require_columns(wanted, self.columns)
        write_fields(vars(self), [name for name in self.covariates if name in wanted], file)

    @property
    def n_subjects(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_rows(self) -> int:
        return len(self.time)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.id_name, self.time_name, *self.outcome_names, *self.covariates)

    @cached_property
    def ids(self) -> pd.Index:
        return rows.ids_of(vars(self)).rename(self.id_name)

    def column(self, name: str) -> Any:
        """One column of `frame`, as a NumPy or pandas array, without building the frame."""
        require_columns([name], self.columns)
        if name == self.time_name:
            return self.time
        if name == self.id_name:
            return rows.array_of(self.ids).take(self.subject)
        if name in self.outcome_names:
            return self.values[:, self.outcome_names.index(name)]
        return self.covariates[name]

    @cached_property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame({name: self.column(name) for name in self.columns})

    @cached_property
    def occasions(self) -> np.ndarray:
        first = self.time[: self.offsets[1]]
        balanced = len(first) * self.n_subjects == self.n_rows
        if balanced and (self.time.reshape(-1, len(first)) == first).all():
            return first.copy()
        return np.unique(self.time)

    @cached_property
    def occasion(self) -> np.ndarray:
        return np.searchsorted(self.occasions, self.time).astype(np.int64, copy=False)

    @cached_property
    def has_common_occasions(self) -> bool:
        """Whether a fifth of the subject x occasion grid is observed, and half the occasions are shared."""
        cells = self.n_subjects * len(self.occasions)
        if self.n_rows == cells:
            return True
        return self.n_rows >= MIN_SHARE_SEEN * cells and bool((np.bincount(self.occasion) > 1).mean() >= 0.5)

    @cached_property
    def scales(self) -> np.ndarray:
        """(outcomes, 2): how many values each outcome takes, and the least step between them."""
        points = (np.unique(column[~np.isnan(column)]) for column in self.values.T)
        return np.array([(len(own), np.diff(own).min() if len(own) > 1 else 0.0) for own in points])

    def wide(self, occasions: ArrayLike | None = None) -> np.ndarray:
        """The values as (subjects, occasions, outcomes), NaN in the gaps, on its own or given `occasions`."""
        if occasions is None:
            return self._wide
        grid = np.asarray(occasions, dtype=np.float64)
        position = pd.Index(grid).get_indexer(self.time)
        if (position < 0).any():
            row = position.argmin()
            raise InputError(
                f"Subject {shown(self.ids[self.subject[row]])} has a visit at {self.time_name} "
                f"{float(self.time[row])!r}, which is not among the fitted occasions ({listed(grid)}). "
                "Give each visit one of those times, or use GrowthMixture, which takes any times."
            )
        return self._spread(position, len(grid))

    @cached_property
    def _wide(self) -> np.ndarray:
        n_occasions = len(self.occasions)
        if self.n_rows == self.n_subjects * n_occasions:
            return self.values.reshape(self.n_subjects, n_occasions, -1)
        if not self.has_common_occasions:
            raise InputError(
                f"The times are irregular: {counted(self.n_subjects, 'subject')} have "
                f"{counted(self.n_rows, 'visit')} at {n_occasions:,} distinct values of "
                f"{shown(self.time_name)}. This method needs common occasions: at least "
                f"{MIN_SHARE_SEEN:.0%} of the subjects seen at the average occasion, and at least half of "
                "the occasions shared by two or more subjects. Use GrowthMixture, which takes any times, "
                "or use the visit's number as time."
            )
        return self._spread(self.occasion, n_occasions)

    def _spread(self, position: np.ndarray, n_occasions: int) -> np.ndarray:
        grid = np.full((self.n_subjects, n_occasions, self.values.shape[1]), np.nan)
        grid[self.subject, position] = self.values
        return grid

    def with_values(self, values: ArrayLike) -> Panel:
        """The same visits and covariates with other outcomes (rows, p). Missing cells stay missing."""
        new = np.array(values, dtype=np.float64, order="C")
        if new.shape != self.values.shape and (*new.shape, 1) != self.values.shape:
            raise InputError(f"The values have shape {new.shape}. Give them as {self.values.shape}.")
        new = new.reshape(self.values.shape)
        if len(self.outcome_names) > 1:
            new[np.isnan(self.values)] = np.nan
        panel = object.__new__(Panel)
        vars(panel).update(vars(self), values=new)
        for stale in ("frame", "scales", "_wide"):
            vars(panel).pop(stale, None)
        return panel

    def take(self, subject_indices: ArrayLike) -> Panel:
        """The subjects at these positions, repeats allowed, under fresh ids 1..n."""
        chosen = np.asarray(subject_indices)
        if chosen.ndim != 1 or not chosen.size or chosen.dtype.kind not in "iu":
            raise InputError("Give the subjects to take as a list of one or more positions.")
        if chosen.min() < 0 or chosen.max() >= self.n_subjects:
            raise InputError(f"Give positions of subjects from 0 to {self.n_subjects - 1}.")
        return replace(self, **rows.resampled(vars(self), chosen))

    def complete_in(self, columns: Iterable[str], subject_columns: Iterable[str] = ()) -> Panel:
        """Drop rows that lack one of `columns`, and subjects with no record of one of `subject_columns`."""
        gaps = {name: pd.isna(self.column(name)) for name in as_names(columns) if name != self.time_name}
        for name in as_names(subject_columns):
            gaps[name] = pd.isna(self._subject_values(name))[self.subject] | gaps.get(name, False)
        gaps = {name: gap for name, gap in gaps.items() if gap.any()}
        if not gaps:
            return self
        changes, notes = rows.without(vars(self), {f"no {shown(name)}": gap for name, gap in gaps.items()})
        warn_of_drops(notes)
        return replace(self, **changes, notes=(*self.notes, *notes))

    def subject_table(self, columns: Iterable[str]) -> pd.DataFrame:
        """A row per subject. A value recorded on only some visits is the subject's; NaN if on none."""
        return pd.DataFrame({name: self._subject_values(name) for name in as_names(columns)}, index=self.ids)

    def _subject_values(self, name: str) -> Any:
        column = self.column(name)
        recorded = ~pd.isna(column)
        first = rows.first_per_subject(column, self.subject, recorded, self.n_subjects)
        seen, owner = column[recorded], self.subject[recorded]
        differs = np.asarray(seen != first.take(owner), dtype=bool)
        if differs.any():
            row = differs.argmax()
            raise InputError(
                f"{shown(name)} varies within subject {shown(self.ids[owner[row]])} "
                f"({shown(first[owner[row]])}, then {shown(seen[row])}), but it must have one value per "
                "subject. Use a column that holds one, such as its first or last value."
            )
        return rows.filled(first, self._from_dropped_rows.get(name))

    def aligned_with(self, training: Panel) -> Panel:
        """This panel with the column names, order of outcomes and time origin of `training`."""
        changes = assemble.aligned(vars(self), vars(training))
        return replace(self, **changes) if changes else self

    def __repr__(self) -> str:
        visits = np.diff(self.offsets)
        spacing = counted(len(self.occasions), "occasion") if self.has_common_occasions else "irregular"
        lines = [
            f"Panel of {counted(self.n_subjects, 'subject')} ({self.id_name}), "
            f"{counted(self.n_rows, 'row')}, {visits.min()} to {visits.max()} per subject",
            f"time: {self.time_name}, {self.time.min():g} to {self.time.max():g}, {spacing}",
            f"outcomes: {listed(self.outcome_names)}",
            f"covariates: {listed(self.covariates) or 'none'}",
        ]
        return "\n  ".join([*lines, *self.notes])
