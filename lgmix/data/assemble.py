"""Long tables, wide tables and arrays -> the checked fields of a Panel."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lgmix.data import checks, rows
from lgmix.data.cells import Spelling, Table, code_notes
from lgmix.data.checks import check_limit, counted, listed, shown, warn_of_drops
from lgmix.data.rows import Fields
from lgmix.errors import InputError

Source: TypeAlias = pd.DataFrame | str | PathLike[str]
Columns = Sequence[str] | Mapping[str, Sequence[str]]

# Whole milliseconds survive the trip through float years, so a change of origin is exact.
MILLISECOND = np.timedelta64(1, "ms")
MILLISECONDS_PER_YEAR = 365.25 * 86_400_000
_DEFAULT_OUTCOME = re.compile(r"y\d*_*")


def from_long(
    data: Source, id: str, time: str, outcome: str | Sequence[str], spelling: Spelling, sheet: str | None
) -> Fields:
    id, time, outcomes = str(id), str(time), _names(outcome)
    table = _table(data, [id, time, *outcomes], spelling, sheet)
    _check_shape(len(table.frame), outcomes)
    subject, ids = rows.number_subjects(table.ids(id))
    fields: Fields = {
        "id_name": id,
        "time_name": time,
        "outcome_names": tuple(outcomes),
        "subject": subject,
        "time": table.times([time]).ravel(),
        "values": np.column_stack([table.numbers(name) for name in outcomes]),
        "covariates": {name: table.covariate([name]) for name in _others(table, [id, time, *outcomes])},
        "missing_codes": spelling.codes_by_name({}),
    }
    return _finished(fields, ids, table.notes + code_notes(fields["values"], outcomes))


def from_wide(
    data: Source,
    id: str | None,
    outcome: Columns,
    times: Columns | Sequence[Any] | None,
    covariates: Mapping[str, Sequence[str]],
    spelling: Spelling,
    sheet: str | None,
) -> Fields:
    if isinstance(times, Mapping) and len(times) != 1:
        raise InputError("There is one time. Give it as times={name: [a column per visit]}.")
    if not isinstance(covariates, Mapping):
        raise InputError("Give covariates as {name: [a column per visit]}. Other columns are kept anyway.")
    outcomes, varying = _groups(outcome), _groups(covariates)
    n_visits = len(next(iter(outcomes.values()), ()))
    if not n_visits:
        raise InputError("No outcome was given. List a column per visit, as in outcome=['y0', 'y1', 'y2'].")
    if times is None or isinstance(times, Mapping):
        given: list[Any] = list(range(n_visits))
    else:
        given = list(times) if pd.api.types.is_list_like(times) else [times]
    in_columns = isinstance(times, Mapping) or all(isinstance(time, str) for time in given)
    clock = _groups(times if isinstance(times, Mapping) else given) if in_columns else {}
    for columns in (*outcomes.values(), *varying.values(), *(clock.values() or [given])):
        if len(columns) != n_visits:
            raise InputError(f"There are {n_visits} visits, but [{listed(columns)}] has {len(columns)}. "
                             "Give one column or time per visit.")  # fmt: skip
    used = [name for group in (outcomes, varying, clock) for columns in group.values() for name in columns]
    used += [] if id is None else [str(id)]
    table = _table(data, used, spelling, sheet)
    n_rows = len(table.frame)
    _check_shape(n_rows * n_visits, outcomes)
    constant = _others(table, used)
    taken = [*constant, *varying, *outcomes, *clock, *([] if id is None else [str(id)])]

    subject, ids = rows.number_subjects(
        pd.Series(np.arange(1, n_rows + 1)) if id is None else table.ids(str(id))
    )
    if (repeats := np.bincount(subject[subject >= 0]) > 1).any():
        raise InputError(
            f"Subject {shown(ids[repeats.argmax()])} has more than one row, but wide data has one row per "
            "subject. Remove the duplicate, or read data with a row per visit as long data."
        )
    if clock:
        time = table.times(next(iter(clock.values()))).ravel()
    else:
        time = np.tile(Table(pd.DataFrame({"times": given}), Spelling()).times(["times"]).ravel(), n_rows)
    source_row = np.repeat(np.arange(n_rows), n_visits)
    by_outcome = [np.column_stack([table.numbers(name) for name in group]) for group in outcomes.values()]
    fields: Fields = {
        "id_name": _unused("id", taken) if id is None else str(id),
        "time_name": next(iter(clock), "") or _unused("time", taken),
        "outcome_names": tuple(name or _unused("y", taken) for name in outcomes),
        "subject": subject[source_row],
        "time": time,
        "values": np.stack(by_outcome, axis=2).reshape(len(source_row), -1),
        "covariates": {name: table.covariate([name]).take(source_row) for name in constant}
        | {name: table.covariate(columns) for name, columns in varying.items()},
    }
    _check_distinct([fields["id_name"], fields["time_name"], *fields["outcome_names"], *varying, *constant])
    groups = dict(zip(fields["outcome_names"], outcomes.values(), strict=True)) | varying
    groups[fields["time_name"]] = next(iter(clock.values()), [])
    fields["missing_codes"] = spelling.codes_by_name(groups)
    return _finished(
        fields, ids, table.notes + code_notes(fields["values"], fields["outcome_names"]), "visit"
    )


def from_arrays(
    values: ArrayLike, times: ArrayLike | None, covariates: Mapping[str, Any], names: Sequence[str] | None
) -> Fields:
    try:
        cube = np.array(values, dtype=np.float64, order="C")
        clock = None if times is None else _clock(times)
    except (TypeError, ValueError) as error:
        raise InputError(f"Values and times must be arrays of numbers, NaN where missing: {error}") from error
    if cube.ndim not in (2, 3) or not cube.size:
        raise InputError(f"The values have shape {cube.shape}. Give (subjects, occasions[, outcomes]).")
    n_subjects, n_visits = shape = cube.shape[:2]
    flat = cube.reshape(n_subjects * n_visits, -1)
    n_outcomes = flat.shape[1]
    if names is None:
        suffixes = range(1, n_outcomes + 1) if n_outcomes > 1 else [""]
        names = [_unused(f"y{suffix}", covariates) for suffix in suffixes]
    if len(names) != n_outcomes:
        raise InputError(f"The values hold {counted(n_outcomes, 'outcome')}. Give one name for each.")
    _check_shape(len(flat), names)
    check_limit(n_subjects, checks.MAX_SUBJECTS, "subjects")
    clock = np.arange(n_visits, dtype=np.float64) if clock is None else clock
    if clock.shape not in (shape, shape[1:]):
        raise InputError(f"The times have shape {clock.shape}. Give them as {shape[1:]} or {shape}.")
    per_row = {}
    for name, given in covariates.items():
        column = np.asarray(given)
        if column.shape not in (shape, shape[:1]):
            raise InputError(f"{shown(name)} has shape {column.shape}. Give it as {shape[:1]} or {shape}.")
        column = column.astype(object) if column.dtype.kind == "U" else column
        per_row[name] = column.flatten() if column.ndim == 2 else column.repeat(n_visits)
    taken = [*names, *covariates]
    _check_distinct(taken)
    fields = {
        "id_name": _unused("id", taken),
        "time_name": _unused("time", taken),
        "outcome_names": tuple(names),
        "subject": np.arange(n_subjects, dtype=np.int64).repeat(n_visits),
        "offsets": np.arange(0, len(flat) + 1, n_visits, dtype=np.int64),
        "time": clock.flatten() if clock.ndim == 2 else clock[None].repeat(n_subjects, axis=0).ravel(),
        "values": flat,
        "covariates": per_row,
    }
    in_order = np.isfinite(clock).all() and (clock[..., 1:] > clock[..., :-1]).all()
    if in_order and clock.dtype.kind == "f" and np.isfinite(flat).all():
        return fields
    if np.isinf(flat).any() or np.isinf(clock).any():
        raise InputError("The values or times hold an infinity. Mark missing cells with NaN.")
    return _finished(fields, rows.ids_of(fields), [], "visit", planned_gaps=True)


def _clock(times: ArrayLike) -> np.ndarray:
    """Float64 or datetime64[ms] in the shape given, read as a column of times is."""
    given = np.asarray(times)
    if given.dtype.kind in "biuf":
        return given.astype(np.float64, copy=False)
    return Table(pd.DataFrame({"times": given.ravel()}), Spelling()).times(["times"]).reshape(given.shape)


def times_since(origin: pd.Timestamp | None, given: ArrayLike) -> np.ndarray:
    """Times on the scale of a panel with this `time_origin`."""
    dates = "" if origin is None else ", or of dates such as '2024-01-31'"
    remedy = f"Give `times` as a list of finite numbers{dates}."
    try:
        times = np.atleast_1d(_clock(given))
    except (TypeError, ValueError) as error:
        raise InputError(remedy) from error
    if times.ndim > 1 or not np.isfinite(times).all():
        raise InputError(remedy)
    if origin is None:
        if times.dtype.kind == "M":
            raise InputError(f"The model was fitted with numbers as time, not dates. {remedy}")
        return times
    if pd.Series(np.ravel(given)).dtype.kind == "m":
        raise InputError(f"{_origin_note(origin)} Durations would be read as days. {remedy}")
    return _years(times, origin.to_datetime64()) if times.dtype.kind == "M" else times


def _years(dates: np.ndarray, origin: np.datetime64) -> np.ndarray:
    return (dates - origin) / MILLISECOND / MILLISECONDS_PER_YEAR


def aligned(new: Fields, training: Fields) -> Fields:
    """The fields of `new` that must change for a model fitted to `training` to read it."""
    changes = {
        key: training[key] for key in ("id_name", "time_name", "outcome_names") if new[key] != training[key]
    }
    have, want = new["outcome_names"], training["outcome_names"]
    if have != want and set(have) == set(want):
        changes["values"] = new["values"].take([have.index(name) for name in want], axis=1)
    elif have != want:
        unnamed = any(all(map(_DEFAULT_OUTCOME.fullmatch, names)) for names in (have, want))
        if (
            len(have) != len(want)
            or not unnamed
            or set(have) & set(want)
            or set(want) & set(new["covariates"])
        ):
            raise InputError(
                f"The model was fitted to {listed(want)}, but the new data's outcomes are {listed(have)}. "
                "Give the same outcomes under the same names."
            )
    origin, wanted_origin = new["time_origin"], training["time_origin"]
    if (origin is None) != (wanted_origin is None):
        kind = "numbers" if wanted_origin is None else "dates"
        raise InputError(f"The model was fitted with {kind} as time. Give the new data's time as {kind} too.")
    if training["time_name"] in new["covariates"]:
        raise InputError(
            f"The model's time is {shown(training['time_name'])}, but the new data's is "
            f"{shown(new['time_name'])}. Read the new data with time={shown(training['time_name'])}."
        )
    if origin != wanted_origin:
        shift = (origin.to_datetime64() - wanted_origin.to_datetime64()) / MILLISECOND
        stale = _origin_note(origin)
        changes |= {
            "time": (np.rint(new["time"] * MILLISECONDS_PER_YEAR) + shift) / MILLISECONDS_PER_YEAR,
            "time_origin": wanted_origin,
            "notes": tuple(_origin_note(wanted_origin) if note == stale else note for note in new["notes"]),
        }
    if training["id_name"] in new["covariates"]:
        changes["id_name"] = new["id_name"]
    return changes


def _finished(
    fields: Fields, ids: pd.Index, notes: list[str], noun: str = "row", *, planned_gaps: bool = False
) -> Fields:
    """Drop unusable rows, sort, refuse duplicate visits and turn dates into years."""
    check_limit(len(ids), checks.MAX_SUBJECTS, "subjects")
    fields["_ids"] = ids
    reasons = {
        f"no {shown(fields['id_name'])}": fields["subject"] < 0,
        f"no {' or '.join(map(shown, fields['outcome_names']))}": np.isnan(fields["values"]).all(axis=1),
        f"no {shown(fields['time_name'])}": np.isnan(fields["time"]),
    }
    # This also copies every column, so the panel never shares memory with the user's frame.
    changes, drops = rows.without(fields, reasons, noun)
    fields |= changes
    subject, time = fields["subject"], fields["time"]
    if not rows.in_order(subject, time):
        order = np.lexsort((time, subject))
        fields |= rows.at_rows(fields, order) | {"subject": subject[order]}
        _refuse_duplicate_visits(fields)
    notes = [*notes, *drops]
    if fields["time"].dtype.kind == "M":
        origin = fields["time"].min()
        fields["time"] = _years(fields["time"], origin)
        fields["time_origin"] = pd.Timestamp(origin)
        notes.append(_origin_note(fields["time_origin"]))
    # A simulation's NaNs are meant, so only the loss of a whole subject deserves a warning.
    if not planned_gaps or len(fields["_ids"]) < len(ids):
        warn_of_drops(drops)
    return fields | {"notes": tuple(notes)}


def _refuse_duplicate_visits(fields: Fields) -> None:
    subject, time = fields["subject"], fields["time"]
    repeated = (subject[1:] == subject[:-1]) & (time[1:] == time[:-1])
    if repeated.any():
        row = repeated.argmax()
        when = pd.Timestamp(time[row]) if time.dtype.kind == "M" else time[row]
        raise InputError(
            f"Subject {shown(fields['_ids'][subject[row]])} has more than one row at {fields['time_name']} "
            f"{shown(when)} ({counted(int(repeated.sum()), 'duplicate visit')} in all). Remove or average "
            "the duplicates, or check that the id and time columns are the right ones."
        )


def _origin_note(origin: pd.Timestamp) -> str:
    return f"Time is in years of 365.25 days since {str(origin).removesuffix(' 00:00:00')}."


def _table(data: Source, wanted: list[str], spelling: Spelling, sheet: str | None) -> Table:
    _check_distinct(wanted)
    if isinstance(data, str | PathLike):
        from lgmix.data.files import read_table

        table = read_table(data, wanted, spelling, sheet)
    elif isinstance(data, pd.DataFrame):
        in_index = [name for name in data.index.names if name in wanted and name not in data.columns]
        table = Table(data.reset_index(in_index) if in_index else data, spelling)
    else:
        raise InputError(f"The data is a {type(data).__name__}. Give a pandas DataFrame or a file's path.")
    table.require(wanted)
    return table


def _names(columns: Any) -> list[str]:
    return [str(name) for name in columns] if pd.api.types.is_list_like(columns) else [str(columns)]


def _groups(columns: Columns) -> dict[str, list[str]]:
    """Each name's columns. A bare list has the empty name."""
    named = columns if isinstance(columns, Mapping) else {"": columns}
    return {str(name): _names(group) for name, group in named.items()}


def _others(table: Table, used: Iterable[str]) -> list[str]:
    return list(table.frame.columns.difference(list(used), sort=False))


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _check_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise InputError(f"{shown(name)} is used for two things. Give each its own column or name.")


def _check_shape(n_rows: int, outcomes: Collection[str]) -> None:
    if not outcomes:
        raise InputError("No outcome was given. Name at least one column as the outcome.")
    check_limit(n_rows, checks.MAX_ROWS, "rows")
    check_limit(len(outcomes), checks.MAX_OUTCOMES, "outcomes", "Use fewer outcomes.")
