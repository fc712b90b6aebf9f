"""Size limits, checks of numbers and names, and the wording that messages share."""

import difflib
import os
import warnings
from collections.abc import Collection, Iterable, Sequence
from inspect import currentframe
from numbers import Integral
from pathlib import Path
from typing import Any

from lgmix.errors import InputError

MAX_ROWS = 50_000_000
MAX_SUBJECTS = 5_000_000
MAX_OUTCOMES = 100
MAX_COLUMNS = 20_000
MAX_TEXT_CELLS = 250_000_000
MAX_FILE_BYTES = 2_000_000_000
MAX_FORMULA_COLUMNS = 200
MAX_FORMULA_CHARACTERS = 5_000
MAX_SEED = 2**128

_PACKAGE = str(Path(__file__).parents[1]) + os.sep


class DataWarning(UserWarning):
    """Rows or subjects were dropped. `panel.notes` keeps the same sentences."""


def warn_of_drops(notes: Sequence[str]) -> None:
    if not notes:
        return
    # Point at the user's own line, however deep in lgmix the drop happened.
    frame, level = currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(" ".join(notes), DataWarning, stacklevel=level)


def check_limit(size: int, limit: int, what: str, remedy: str = "Use a part of the data.") -> None:
    if size > limit:
        raise InputError(f"{size:,} {what} are more than the limit of {limit:,}. {remedy}")


def whole_number(name: str, value: Any, low: int, high: int, remedy: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"`{name}` must be a whole number from {low} to {high:.7g}, not {value!r}.{remedy}")
    return int(value)


def whole_numbers(name: str, values: Any, low: int, high: int) -> list[int]:
    """One number or several, sorted and without repeats."""
    given = values if isinstance(values, Iterable) else [values]
    if not (found := sorted({whole_number(name, value, low, high) for value in given})):
        raise InputError(f"`{name}` is empty. Give a list of whole numbers.")
    return found


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shown(value: object) -> str:
    """A value as it stands in a message: short, with text in quotes."""
    if isinstance(value, str):
        return repr(str(value) if len(value) <= 60 else value[:57] + "...")
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def as_names(given: str | Iterable[str]) -> list[str]:
    """A lone name is not a list of its letters."""
    return [given] if isinstance(given, str) else list(given)


def listed(values: Collection, most: int = 12) -> str:
    first = [shown(value) for value, _ in zip(values, range(most), strict=False)]
    return ", ".join(first) + (f" and {len(values) - most:,} more" if len(values) > most else "")


def require_columns(wanted: Iterable[str], available: Collection[str], where: str = "") -> None:
    for name in wanted:
        if name not in available:
            by_lower_case = {column.lower(): column for column in available}
            close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
            suggestion = f" Did you mean {shown(by_lower_case[close[0]])}?" if close else ""
            raise InputError(
                f"There is no column {shown(name)}{where}.{suggestion} Choose among {listed(available, 30)}."
            )
