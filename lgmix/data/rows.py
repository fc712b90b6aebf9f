"""Sorting, dropping and resampling the rows of a panel, given as a mapping of its fields."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lgmix.data.checks import counted, listed
from lgmix.errors import InputError

Fields = dict[str, Any]


def array_of(column: pd.Series | pd.Index) -> Any:
    """A NumPy array where pandas only wraps one, else the pandas array."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def ids_of(fields: Fields) -> pd.Index:
    ids = fields.get("_ids")
    return pd.Index(np.arange(1, len(fields["offsets"]))) if ids is None else ids


def number_subjects(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the sorted distinct ids (-1 without an id), and those ids."""
    codes, ids = pd.factorize(column)
    if isinstance(ids, pd.CategoricalIndex):
        ids = ids.astype(ids.categories.dtype)
    if ids.dtype == "Int64":
        ids = ids.astype(np.int64)
    if ids.dtype == object:
        keys = [_sort_key(value) for value in ids]
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)
    else:
        order = ids.argsort()
    rank = np.full(len(ids) + 1, -1, dtype=np.int64)
    rank[order] = np.arange(len(ids))
    return rank[codes], ids.take(order)


def _sort_key(value: object) -> tuple[str, Any]:
    return ("", value) if isinstance(value, Real) else (type(value).__name__, str(value))


def offsets_of(visits: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(visits) + 1, dtype=np.int64)
    np.cumsum(visits, out=offsets[1:])
    return offsets


def in_order(subject: np.ndarray, time: np.ndarray) -> bool:
    """Whether the rows are sorted by subject and time, with no visit twice."""
    later = (subject[1:] == subject[:-1]) & (time[1:] > time[:-1])
    return bool((later | (subject[1:] > subject[:-1])).all())


def at_rows(fields: Fields, positions: np.ndarray) -> Fields:
    return {
        "time": fields["time"].take(positions),
        "values": fields["values"].take(positions, axis=0),
        "covariates": {name: column.take(positions) for name, column in fields["covariates"].items()},
    }


def resampled(fields: Fields, chosen: np.ndarray) -> Fields:
    visits = np.diff(fields["offsets"])[chosen]
    offsets = offsets_of(visits)
    subject = np.repeat(np.arange(len(chosen), dtype=np.int64), visits)
    positions = np.arange(offsets[-1]) + (fields["offsets"][chosen] - offsets[:-1])[subject]
    kept = {name: column.take(chosen) for name, column in fields["_from_dropped_rows"].items()}
    changes = {"subject": subject, "offsets": offsets, "_ids": None, "_from_dropped_rows": kept, "notes": ()}
    return at_rows(fields, positions) | changes


def first_per_subject(column: Any, subject: np.ndarray, among: np.ndarray, n_subjects: int) -> Any:
    """The value on each subject's first row `among` those marked, and missing where there is none."""
    marked = np.flatnonzero(among)
    first = np.full(n_subjects, len(subject))
    np.minimum.at(first, subject[marked], marked)
    first[first == len(subject)] = -1
    return pd.api.extensions.take(column, first, allow_fill=True)


def filled(column: Any, fallback: Any) -> Any:
    if fallback is None:
        return column
    return array_of(pd.Series(column).where(~pd.isna(column), fallback))


def without(fields: Fields, reasons: Mapping[str, np.ndarray], noun: str = "row") -> tuple[Fields, list[str]]:
    """Drop the rows marked in `reasons`, and subjects left with none: the changed fields, and notes.

    A row counts under the first reason that marks it. Rows need not be sorted. The notes call a row
    `noun`, since one of wide data is a whole subject.
    """
    subject, n_subjects = fields["subject"], len(ids_of(fields))
    keep = np.ones(len(subject), dtype=bool)
    notes = []
    for reason, marked in reasons.items():
        if count := int(np.count_nonzero(marked & keep)):
            notes.append(f"Dropped {counted(count, noun)} with {reason}.")
            keep &= ~marked
    if not keep.any():
        raise InputError(f"No {noun}s are left. {' '.join(notes)} Check the columns and the missing codes.")
    positions = np.flatnonzero(keep)
    kept_subject = subject[positions]
    visits = np.bincount(kept_subject, minlength=n_subjects)
    staying = np.flatnonzero(visits)
    changes = at_rows(fields, positions) | {"subject": kept_subject, "offsets": offsets_of(visits[staying])}
    if len(staying) < n_subjects:
        ids = ids_of(fields)
        lost = ids[visits == 0]
        notes.append(f"Dropped {counted(len(lost), 'subject')} left with no {noun}s: {listed(lost, 5)}.")
        changes |= {"_ids": ids.take(staying), "subject": (np.cumsum(visits > 0) - 1)[kept_subject]}
    earlier = fields.get("_from_dropped_rows", {})
    changes["_from_dropped_rows"] = {}
    for name, column in fields["covariates"].items():
        recorded = ~pd.isna(column)
        if name in earlier or not recorded[positions].all():
            first = first_per_subject(column, subject, recorded & ~keep & (subject >= 0), n_subjects)
            changes["_from_dropped_rows"][name] = filled(first, earlier.get(name)).take(staying)
    return changes, notes
