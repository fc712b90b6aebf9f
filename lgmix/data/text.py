"""Numbers and dates as they are written in text, read a column at a time."""

import re
import unicodedata
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from lgmix.errors import InputError

TEXT = "string[pyarrow]"
SAMPLE = 1000  # cells from which to guess what a column holds
PLAIN_INTEGER = r"0|-?[1-9][0-9]{0,17}"
LEADING_ZERO = r"0[0-9]+$"
DATE_LIKE = (
    r"(?:\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}(?:$|[ T,])|\d{4}-\d\d$"
    r"|(?i:.*(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d))"
)

_MINUS = "\N{MINUS SIGN}"
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_GROUPERS = {".": "," + _SPACERS, ",": "." + _SPACERS}
NUMBER = {
    mark: rf"[-+{_MINUS}]?(?:(?:[1-9][0-9]{{0,2}}(?:[{groupers}][0-9]{{3}})+|[0-9]+)(?:[{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    for mark, groupers in _GROUPERS.items()
}
ANY_NUMBER = "|".join(NUMBER.values())


def name_key(name: str) -> str:
    """What a column's name keeps when people retype it."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def marked(flags: pd.Series) -> np.ndarray:
    return flags.to_numpy(dtype=bool, na_value=False)


def matches(words: pd.Series, pattern: str) -> np.ndarray:
    return marked(words.str.fullmatch(f"(?:{pattern})"))


def all_match(words: pd.Series, pattern: str) -> bool:
    return bool(matches(words.dropna(), pattern).all())


def decimal_mark(words: pd.Series) -> str | None:
    """The mark that most of the telling cells use. 1.5 and 1.234,5 tell; 12 and 1.234 do not."""
    point, comma = matches(words, NUMBER["."]), matches(words, NUMBER[","])
    points, commas = (point & ~comma).sum(), (comma & ~point).sum()
    return None if points == commas == 0 else "." if points >= commas else ","


def plain_numbers(words: pd.Series, mark: str | None) -> np.ndarray | None:
    """The usual column at a tenth of the cost of `decimal_mark` and `numbers`, or None if it needs them."""
    mark = mark or decimal_mark(words.iloc[:SAMPLE])
    if mark != "." and words.str.contains(".", regex=False).any():
        return None
    try:
        found = _floats(words.str.replace(",", ".") if mark == "," else words)
    except ValueError:
        return None
    return found if np.isfinite(found).sum() == words.count() else None  # Arrow also reads inf and nan.


def numbers(words: pd.Series, mark: str) -> np.ndarray:
    """Correctly rounded float64, and NaN where a cell is not a number."""
    plain = words.where(matches(words, NUMBER[mark]))
    if plain.str.contains("[^0-9.eE-]" if mark == "." else "[^0-9eE-]").any():
        plain = plain.str.replace(f"[{_GROUPERS[mark]}]", "", regex=True)
        plain = plain.str.replace(",", ".").str.replace(_MINUS, "-")
    return _floats(plain)


def _floats(words: pd.Series) -> np.ndarray:
    return pa.array(words).cast(pa.float64()).to_numpy(zero_copy_only=False)


def dates(words: pd.Series, dayfirst: bool | None, cell: Callable[[np.ndarray], str]) -> pd.Series:
    """UTC dates in one format. `cell` describes the first of the marked cells, for messages."""
    present = words.notna().to_numpy()
    readings = [
        pd.to_datetime(words, format=layout, errors="coerce", utc=True)
        for layout in _layouts(words[present & marked(words.str.match(DATE_LIKE))], dayfirst)
    ]
    unread = min((present & reading.isna().to_numpy() for reading in readings), key=np.sum, default=present)
    if unread.any():
        raise InputError(
            f"{cell(unread)}, but the dates need one format, with a four-digit year. Write them all "
            "like 2024-01-31, or list the value in `missing`."
        )
    first, *others = [reading for reading in readings if reading.count() == present.sum()]
    for other in others:
        if (differs := present & (other != first).to_numpy()).any():
            raise InputError(
                f"{cell(differs)}, which may have the day or the month first. "
                "Give dayfirst=True or dayfirst=False."
            )
    return first


def _layouts(words: pd.Series, dayfirst: bool | None) -> list[str]:
    """The formats that the first date may have."""
    first = str(words.iloc[0]) if len(words) else ""
    if re.match(r"\d{4}-\d\d", first):
        return ["ISO8601"]
    if re.fullmatch(r"\d\d?[A-Za-z]{3}\d{4}", first):  # as SAS and Stata write dates
        return ["%d%b%Y"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns when the day has to come first
        layout = guess_datetime_format(first)
    if layout is None:
        return []
    # "May" is both a short and a full name.
    layouts = [layout, layout.replace("%B", "%b")]
    if order := re.match(r"%[dm]([^%]+)%[dm]", layout):
        starts = {True: f"%d{order[1]}%m", False: f"%m{order[1]}%d"}
        layouts = [start + layout[order.end() :] for day, start in starts.items() if dayfirst in (None, day)]
    return list(dict.fromkeys(layouts))
