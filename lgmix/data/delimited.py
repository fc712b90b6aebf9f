"""The rows below a text file's header -> columns of text."""

import csv
from array import array
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from lgmix.data import checks
from lgmix.data.checks import check_limit, counted
from lgmix.data.export import unguarded
from lgmix.errors import InputError

_CHUNK_CELLS = 5_000  # few enough Python strings to stay in the processor's cache
_PADDING = "\0" + "".join(filter(str.isspace, map(chr, range(ord("\N{IDEOGRAPHIC SPACE}") + 1))))


def text_cells(
    lines: Iterable[str], separator: str, width: int, before: int, notes: list[str]
) -> pd.DataFrame:
    """Stripped text, indexed by line. The `lines` start after `before` others."""
    check_limit(width, checks.MAX_COLUMNS, "columns")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    flat: list[str] = []
    chunks, numbers, short = [], array("q"), array("q")
    line = first = before + 1
    try:
        for row in reader:
            if row:
                if len(row) != width:
                    if 1 < len(row) < width:
                        short.append(line)
                    row = _as_wide_as_header(row, width, line, separator)
                flat += row
                numbers.append(line)
            if len(flat) >= _CHUNK_CELLS:
                check_limit(len(numbers), checks.MAX_ROWS, "rows")
                check_limit(len(numbers) * width, checks.MAX_TEXT_CELLS, "cells in a text file")
                chunks.append(pa.array(flat, pa.large_string()))
                flat = []
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"Line {line} cannot be read ({error}). Check that its quotes are closed."
        ) from error
    if short:
        notes.append(
            f"Read the last cells as missing on {counted(len(short), 'line')} shorter than the header, "
            f"first line {short[0]}."
        )
    cells = pa.concat_arrays([*chunks, pa.array(flat, pa.large_string())])
    chunks.clear()
    columns = {j: _cleaned(cells.take(np.arange(j, len(cells), width))) for j in range(width)}
    return pd.DataFrame(columns).set_axis(np.array(numbers))


def _as_wide_as_header(row: list[str], width: int, line: int, separator: str) -> list[str]:
    if "".join(row[width:]).strip():
        raise InputError(
            f"Line {line} has {len(row)} cells, but the header has {width}. Name every column, and "
            f"put quotes around values that hold the separator {separator!r}."
        )
    return (row + [""] * width)[:width]


def _cleaned(column: pa.Array) -> pd.Series:
    words = pd.Series(pd.arrays.ArrowStringArray(column)).str.strip(_PADDING)
    return unguarded(words.mask(words == ""))
