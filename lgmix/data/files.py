"""A file -> a Table, whatever the format, separator, encoding and rows above the header."""

import csv
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from lgmix.data import checks, text
from lgmix.data.cells import Spelling, Table
from lgmix.data.checks import check_limit, counted, listed, shown
from lgmix.data.delimited import text_cells
from lgmix.data.export import unguarded
from lgmix.errors import InputError

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
STATISTICAL = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SEPARATORS = ",;\t| "
HEADER_WITHIN_ROWS = 100
_LONE_ID = re.compile(r"[\w.,/+-]+")
_ONLY_NUMBERS = re.compile(r"[\s*.+-]*\d[\d\s*.,;|eE+-]*")
_SUMMARY = re.compile(r"(grand )?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)


def read_table(
    file: str | PathLike[str], wanted: Sequence[str], spelling: Spelling, sheet: str | None = None
) -> Table:
    """Read by the file's extension. The header is the first row that names the `wanted` columns."""
    path = Path(file).expanduser()
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}. Check the path.")
    if sheet is not None and suffix not in SPREADSHEETS:
        raise InputError(f"{path.name} is not a workbook, so it has no sheets. Leave out `sheet`.")
    check_limit(path.stat().st_size, checks.MAX_FILE_BYTES, "bytes in a file")
    try:
        if suffix in SPREADSHEETS:
            return _workbook(path, wanted, spelling, sheet)
        if suffix in STATISTICAL or suffix in PARQUET:
            frame = _statistical(path) if suffix in STATISTICAL else _parquet(path)
            return Table(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), spelling, kind="typed file")
        with path.open(encoding=_encoding(path), newline="") as lines:
            return _delimited(lines, path.name, wanted, spelling)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each library has its own classes for a damaged file
        raise InputError(
            f"{path.name} cannot be read as a {suffix or 'text'} file: {error}. Check that it is complete "
            "and that its extension fits its format, or save it again as CSV."
        ) from error


def _statistical(path: Path) -> pd.DataFrame:
    import pyreadstat

    # By default the file's own missing-value codes become NaN, and labelled values keep their numbers.
    read = getattr(pyreadstat, STATISTICAL[path.suffix.lower()])
    return read(str(path), dates_as_pandas_datetime=True)[0]


def _parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        check_limit(file.metadata.num_rows, checks.MAX_ROWS, "rows")
        frame = file.read().to_pandas()
    in_index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(in_index) if in_index else frame


def _workbook(path: Path, wanted: Sequence[str], spelling: Spelling, sheet: str | None) -> Table:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_limit(unpacked, checks.MAX_FILE_BYTES, "bytes in an unpacked workbook")
    with pd.ExcelFile(path, engine="calamine") as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(
                f"{path.name} has no sheet {shown(sheet)}. Choose among {listed(book.sheet_names)}."
            )
        read = partial(pd.read_excel, book, header=None, dtype=object, keep_default_na=False, na_values=[""])
        fits = {
            name: _header(read(name, nrows=HEADER_WITHIN_ROWS).fillna("").to_numpy(), wanted)
            for name in (book.sheet_names if sheet is None else [sheet])
        }
        complete = [name for name, ((found, _), _) in fits.items() if found == len(wanted)]
        if len(complete) > 1:
            raise InputError(
                f"The sheets {listed(complete)} of {path.name} all have these columns. "
                f"Choose one, as in sheet={shown(complete[0])}."
            )
        name = max(fits, key=lambda name: fits[name][0])
        cells = read(name)
        notes = [f"Read the sheet {shown(name)}."] if len(book.sheet_names) > 1 else []
    if cells.empty:
        raise InputError(f"{path.name} is empty. Give a sheet with a header row and data.")
    cells.index += 1
    at = fits[name][1]
    above, header = cells.iloc[:at].fillna("").to_numpy(), cells.iloc[at].fillna("")
    frame = _tidied(cells.iloc[at + 1 :], header, above, notes)
    frame = frame.map(lambda cell: (cell.strip() or None) if isinstance(cell, str) else cell)
    return Table(frame.infer_objects(), spelling, notes, kind="sheet")


def _encoding(path: Path) -> str:
    from charset_normalizer import from_bytes

    # The first encoding that fits, since the library's own favourite reads some UTF-8 as Windows-1252.
    fits = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=np.inf)
    if not fits:
        raise InputError(
            f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 CSV, or as one of "
            f"{', '.join([*SPREADSHEETS, '.parquet', *STATISTICAL])}."
        )
    return min((fit.encoding for fit in fits), key=ENCODINGS.index).replace("utf_8", "utf_8_sig")


def _delimited(lines: TextIO, name: str, wanted: Sequence[str], spelling: Spelling) -> Table:
    top = list(islice(lines, HEADER_WITHIN_ROWS))
    if not "".join(top).strip():
        raise InputError(f"{name} is empty. Give a file with a header row and data.")
    fits = {separator: _header(_top_rows(top, separator), wanted) for separator in SEPARATORS}
    # Words in a title also look like cells, so spaces separate only when they give the wanted columns.
    if all(score == (0, 1) for separator, (score, _) in fits.items() if separator != " "):
        fits = {" ": fits[" "]}  # Nothing else separates, so a message should list these as the columns.
    elif fits[" "][0][0] < max(len(wanted) - 1, 2):
        del fits[" "]
    separator = max(fits, key=lambda separator: (fits[separator][0][0], separator != " ", fits[separator][0]))
    *above, header = islice(_top_rows(top, separator), fits[separator][1] + 1)
    if not fits[separator][0][0] and _ONLY_NUMBERS.fullmatch(top[0]):
        raise InputError(
            f"{name} starts with numbers, and no row names {listed(wanted)}. Add a header row with the "
            "columns' names."
        )
    # Pass over those rows leniently, since a title may hold stray quotes. The data is then read strictly.
    start = csv.reader(top, delimiter=separator, skipinitialspace=True)
    next(islice(start, len(above), None))
    notes: list[str] = []
    cells = text_cells(chain(top[start.line_num :], lines), separator, len(header), start.line_num, notes)
    frame = _tidied(cells, unguarded(pd.Series(header, dtype=text.TEXT)), above, notes)
    return Table(frame, spelling, notes, kind="comma-separated" if separator == "," else "text")


def _top_rows(top: list[str], separator: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(top, delimiter=separator, skipinitialspace=True)
    except csv.Error:  # the wrong separator can make a whole line one overlong cell
        return


def _header(top: Iterable[Sequence[object]], wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """The likeliest header's (wanted names, filled cells), and its position."""
    best, position, names = (0, 0), 0, {text.name_key(name) for name in wanted}
    for number, row in enumerate(top):
        cells = [key for cell in row if (key := text.name_key(str(cell)).lstrip("'"))]
        score = (len(names.intersection(cells)), len(cells))
        if score > best:
            best, position = score, number
        if names and score[0] == len(names):
            break
    return best, position


def _tidied(
    cells: pd.DataFrame, header: pd.Series, above: Iterable[Iterable], notes: list[str]
) -> pd.DataFrame:
    """Name the columns, and leave out blank rows, blank columns and remarks below the table."""
    if titles := sum(any(str(cell).strip() for cell in row) for row in above):
        notes.append(f"Skipped {counted(titles, 'title row')} above the header.")
    names = [str(name).strip() for name in header]
    present = cells.notna().to_numpy()
    filled = present.sum(axis=1)
    end = len(cells)
    while end and filled[end - 1] <= 1:
        if filled[end - 1] and _LONE_ID.fullmatch(str(cells.iat[end - 1, present[end - 1].argmax()])):
            break
        end -= 1
    if remarks := int(filled[end:].sum()):
        notes.append(f"Skipped {counted(remarks, 'row')} of remarks below the table.")
    if end:
        first = cells.iloc[:end, present[end - 1].argmax()]
        last = str(first.iloc[-1])
        if _SUMMARY.fullmatch(last) and (first == last).sum() == 1:
            raise InputError(f"The last row, {shown(last)}, is a summary and not a subject. Remove it.")
    columns = [j for j, name in enumerate(names) if name or present[:end, j].any()]
    table = cells.iloc[:end, columns].set_axis([names[j] or f"column {j + 1}" for j in columns], axis=1)
    return table if filled[:end].all() else table[filled[:end] > 0]
