"""A table's cells, as people write them -> ids, numbers, times and covariates."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from lgmix.data import checks, text
from lgmix.data.checks import check_limit, counted, listed, require_columns, shown
from lgmix.data.rows import array_of
from lgmix.errors import InputError

Codes = float | str | Iterable[float | str]
Kind = Literal["frame", "typed file", "sheet", "text", "comma-separated"]
Missing = Codes | Mapping[str, Codes]
EVERY_COLUMN = ""
_CUSTOMARY_CODES = np.outer([1, -1], [9, 77, 88, 97, 98, 99, 777, 888, 997, 998, 999, 9998, 9999, 99999])
_ENOUGH_FOR_A_RANGE = 30  # values

# What R, SAS, Stata, Excel, databases and people write in a file for a missing number.
MISSING_MARKS = [
    "NA",
    "N/A",
    "n/a",
    "na",
    "NaN",
    "nan",
    "NULL",
    "null",
    "None",
    "<NA>",
    "NaT",
    ".",
    "#N/A",
    "#NULL!",
]


@dataclass(frozen=True)
class Spelling:
    """What the user has said about how values are written."""

    missing: Missing = ()
    decimal: str | None = None
    dayfirst: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal is {shown(self.decimal)}. Give '.' or ','.")

    def codes(self, column: str) -> list[str]:
        given = self.missing.get(column, ()) if isinstance(self.missing, Mapping) else self.missing
        if given is None or isinstance(given, str) or not isinstance(given, Iterable):
            return [] if given is None else [str(given).strip()]
        return [str(code).strip() for code in given]

    def codes_by_name(self, groups: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        """Each column's codes. A group of wide columns has all of theirs."""
        if isinstance(self.missing, Mapping):
            sources = {**{str(name): [name] for name in self.missing}, **groups}
        else:
            sources = {EVERY_COLUMN: [EVERY_COLUMN]}
        found = {name: {code for one in group for code in self.codes(one)} for name, group in sources.items()}
        return {name: sorted(codes) for name, codes in found.items() if codes}


class Table:
    """A frame whose columns are converted on request. `notes` gathers what the user should know.

    A file's table is indexed by line or row number. In text files, every cell is a stripped string.
    """

    def __init__(
        self, frame: pd.DataFrame, spelling: Spelling, notes: Iterable[str] = (), *, kind: Kind = "frame"
    ) -> None:
        check_limit(frame.shape[1], checks.MAX_COLUMNS, "columns")
        self.spelling, self.notes, self.kind = spelling, list(notes), kind
        self.all_text = kind in ("text", "comma-separated")
        self.typed_by_hand = self.all_text or kind == "sheet"
        names = pd.Index([str(name) for name in frame.columns])
        self.repeated = names[names.duplicated()].unique()
        self.frame = frame.set_axis(names, axis=1)
        if len(self.repeated):
            self.frame = self.frame.loc[:, ~names.isin(self.repeated)]
            self.notes.append(f"Left out the columns that share a name: {listed(self.repeated)}.")

    def require(self, wanted: Sequence[str]) -> None:
        """Check for these columns. In a file, a name may differ in case and spacing."""
        for name in wanted if self.kind != "frame" else ():
            if name not in self.frame.columns:
                alike = [other for other in self.frame if text.name_key(other) == text.name_key(name)]
                if len(alike) == 1 and alike[0] not in wanted:
                    self.frame = self.frame.rename(columns={alike[0]: name})
        for name in self.repeated.intersection(wanted):
            raise InputError(f"More than one column is named {shown(name)}. Rename or remove the others.")
        require_columns(wanted, self.frame.columns)
        if isinstance(self.spelling.missing, Mapping):
            require_columns(map(str, self.spelling.missing), self.frame.columns, ", which `missing` names")
        if self.frame.empty:
            raise InputError("The data has a header but no rows. Give at least one visit.")

    def ids(self, name: str) -> pd.Series:
        column = self.frame[name]
        if self.all_text:
            known = column.mask(column.isin(MISSING_MARKS))
            # A program that holds ids as floats writes every one with ".0".
            known = known.str[:-2] if text.all_match(known, r".*\.0") else known
            if text.all_match(known, text.PLAIN_INTEGER):
                return _integers(known.astype("int64[pyarrow]"))
            return _strings(column)
        if self.kind != "frame" and column.dtype.kind == "f":
            # SPSS, SAS and Stata keep whole numbers as floats.
            known = column.dropna()
            if ((known % 1 == 0) & (known.abs() < 2**53)).all():
                return _integers(column)
        return column.mask(column == "") if _holds_text(column) else column

    def numbers(self, name: str) -> np.ndarray:
        column = self.frame[name]
        if column.dtype.kind in "biuf":
            numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
        else:
            numbers = self._parsed(column, name)
        if np.isinf(numbers).any():
            cell = self._cell(column, np.isinf(numbers), name)
            raise InputError(f"{cell}, which is not finite. Correct it or leave it empty.")
        return self._without_codes(numbers, name)

    def times(self, names: Sequence[str]) -> np.ndarray:
        """(rows, columns) of float64, or of datetime64[ms] where the columns hold dates."""
        stacked = self._stacked(names)
        if stacked.dtype.kind == "m":
            self.notes.append("Time is in days.")
            return (
                (stacked / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan).reshape(-1, len(names))
            )
        if stacked.dtype.kind != "M" and not self._holds_dates(stacked, names[0]):
            times = np.column_stack([self.numbers(name) for name in names])
            if self.typed_by_hand and _like_excel_dates(times):
                self.notes.append(
                    "Time is read as plain numbers, but looks like Excel's count of days since 1900. If it "
                    "holds dates, format them as dates to get years since the first visit."
                )
            return times + 0.0  # -0.0 is no other time
        if stacked.dtype.kind == "M":
            dates = pd.to_datetime(stacked, utc=True)
        else:
            words = self._words(stacked, [mark for name in names for mark in self._marks(name)])
            dates = text.dates(words, self.spelling.dayfirst, lambda at: self._cell(stacked, at, *names))
        return dates.dt.tz_localize(None).to_numpy("datetime64[ms]").reshape(-1, len(names))

    def covariate(self, names: Sequence[str]) -> Any:
        """One array, row by row, of a covariate's columns. Text is refused only when a formula uses it."""
        return array_of(self._stacked(names, [self._covariate(name) for name in names]))

    def _covariate(self, name: str) -> pd.Series:
        column, codes = self.frame[name], self.spelling.codes(name)
        if column.dtype.kind in "iuf" and codes:
            return column.mask(np.isnan(self._without_codes(column.to_numpy(float, na_value=np.nan), name)))
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.cat.remove_categories(
                [level for level in column.cat.categories if str(level) in codes]
            )
        if not _holds_text(column) or not (codes or self.kind != "frame"):
            return column
        # Among words, "None" or "na" may be a level, but NA is what R writes for a missing one.
        words = self._words(column, [*codes, "NA"] if self.typed_by_hand else codes)
        if self._may_be_numbers(column, words, name):
            with suppress(InputError):
                return pd.Series(self.numbers(name), index=column.index)
        if not self.typed_by_hand:
            return column.mask(words.isna())
        if text.all_match(words, "(?i:true|false)"):
            return (words.str.lower() == "true").astype("boolean")
        return _strings(words)

    def _may_be_numbers(self, column: pd.Series, words: pd.Series, name: str) -> bool:
        # Elsewhere text is meant as text, unless a missing code was all that made it so.
        if not self.typed_by_hand and words.count() == column.count():
            return False
        if self.all_text and not text.all_match(
            self._words(words.iloc[: text.SAMPLE], self._marks(name)), text.ANY_NUMBER
        ):
            return False
        return not words.str.match(text.LEADING_ZERO).any()

    def _stacked(self, names: Sequence[str], columns: list[pd.Series] | None = None) -> pd.Series:
        columns = columns or [self.frame[name] for name in names]
        if len(columns) == 1:
            return columns[0]
        # A visit that nobody attended must not decide the type.
        typical = next((column for column in columns if column.notna().any()), columns[0])
        blank = typical.mask(np.ones(len(typical), dtype=bool))
        joined = pd.concat([column if column.notna().any() else blank for column in columns])
        return joined.take(np.arange(len(joined)).reshape(len(columns), -1).T.ravel())

    def _marks(self, name: str) -> list[str]:
        return [*self.spelling.codes(name), *(MISSING_MARKS if self.kind != "frame" else [])]

    def _words(self, column: pd.Series, marks: Sequence[str]) -> pd.Series:
        words = column if self.all_text else column.astype(text.TEXT).str.strip()
        return words.mask(words.isin(["", *marks]))

    def _holds_dates(self, column: pd.Series, name: str) -> bool:
        if column.dtype.kind in "biuf":
            return False
        sample = column.dropna().iloc[: text.SAMPLE]
        if any(isinstance(value, date) for value in sample):
            return True
        return bool(self._words(sample, self._marks(name)).dropna().str.match(text.DATE_LIKE).any())

    def _parsed(self, column: pd.Series, name: str) -> np.ndarray:
        if column.dtype == object:
            # Cells that are numbers already have no decimal mark to get wrong.
            is_number = np.array([isinstance(value, Real | Decimal) for value in column], dtype=bool)
            if is_number.any():
                numbers = np.empty(len(column))
                numbers[is_number] = column[is_number].to_numpy(dtype=np.float64)
                numbers[~is_number] = self._parsed(column[~is_number], name)
                return numbers
        words = self._words(column, self._marks(name))
        if (plain := text.plain_numbers(words, self.spelling.decimal)) is not None:
            return plain
        mark = self.spelling.decimal or text.decimal_mark(words)
        if mark is None and (unclear := text.marked(words.str.contains("[.,]"))).any():
            mark = self._file_decimal
            if self.kind not in ("text", "sheet") and not words.str.contains(",").any():
                mark = mark or "."
            if mark is None and text.all_match(words, text.ANY_NUMBER):
                raise InputError(
                    f"{self._cell(column, unclear, name)}, where the mark may be a decimal mark or group "
                    "thousands. Give the decimal mark: decimal='.' or decimal=','."
                )
        numbers = text.numbers(words, mark or ".")
        if (unread := np.isnan(numbers) & words.notna().to_numpy()).any():
            word = words.iloc[unread.argmax()]
            reading = f" with the decimal mark {mark!r}" if re.fullmatch(text.ANY_NUMBER, word) else ""
            remedy = f"Correct it or, if it stands for a missing value, give missing=[{shown(word)}]."
            only_words = not reading and np.isnan(numbers).all() and len(column) == len(self.frame)
            if only_words and words.nunique() > 1:
                remedy = "Recode its words as numbers, or choose another column."
            raise InputError(
                f"{self._cell(column, unread, name)}, which is not a number{reading} "
                f"({counted(int(unread.sum()), 'such cell')}). {remedy}"
            )
        return numbers

    @cached_property
    def _file_decimal(self) -> str | None:
        """The decimal mark on which all the file's number columns that show one agree."""
        marks = set()
        for _, column in self.frame.iloc[:10_000].items() if self.typed_by_hand else ():
            written = column[[isinstance(cell, str) for cell in column]] if self.kind == "sheet" else column
            words = self._words(written, MISSING_MARKS)
            mark = text.decimal_mark(words)
            if mark and text.all_match(words, text.NUMBER[mark]):
                marks.add(mark)
        return marks.pop() if len(marks) == 1 else None

    def _without_codes(self, numbers: np.ndarray, name: str) -> np.ndarray:
        if not (codes := self.spelling.codes(name)):
            return numbers
        return np.where(np.isin(numbers, as_numbers(codes)), np.nan, numbers)

    def _cell(self, column: pd.Series, marked: np.ndarray, *names: str) -> str:
        at = int(marked.argmax())
        word = "line" if self.all_text else "index" if self.kind == "frame" else "row"
        place = f"{word} {shown(column.index[at])}"
        return f"Column {shown(names[at % len(names)])} holds {shown(column.iloc[at])} at {place}"


def as_numbers(codes: Sequence[str]) -> np.ndarray:
    """NaN for a code that is a word."""
    return pd.to_numeric([code.replace(",", ".") for code in codes], errors="coerce")


def code_notes(values: np.ndarray, names: Sequence[str]) -> list[str]:
    """Of outcomes in which a customary missing code lies far from the other values. It would form a class."""
    notes = []
    for name, column in zip(names, values.T, strict=True):
        if not np.isin([np.fmin.reduce(column), np.fmax.reduce(column)], _CUSTOMARY_CODES).any():
            continue
        customary = np.isin(column, _CUSTOMARY_CODES)
        others, suspects = column[~customary & ~np.isnan(column)], column[customary]
        if len(others) < _ENOUGH_FOR_A_RANGE:
            continue
        low, high = others.min(), others.max()
        gap = max((high - low) / 2, 3)  # A scale may end in 97, 98, 99.
        far = suspects[(suspects < (0 if low >= 0 else low - gap)) | (suspects > high + gap)]
        if far.size:
            notes.append(
                f"{shown(name)} is {' or '.join(map(shown, np.unique(far)))} in {counted(far.size, 'cell')}, "
                "far from its other values, and is read as a number there. If that stands for a missing "
                "value, list it in `missing`."
            )
    return notes


def _like_excel_dates(times: np.ndarray) -> bool:
    """From 1982 to 2050. Ages in days mostly lie below."""
    known = times[~np.isnan(times)]
    return bool(known.size and known.min() >= 30_000 and known.max() <= 55_000)


def _holds_text(column: pd.Series) -> bool:
    return column.dtype == object or pd.api.types.is_string_dtype(column.dtype)


def _integers(column: pd.Series) -> pd.Series:
    return column.astype("Int64" if column.hasnans else np.int64)


def _strings(words: pd.Series) -> pd.Series:
    """In pandas' own default type for text."""
    return words.astype("str").where(words.notna())
