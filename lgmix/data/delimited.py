"""The rows below a text file's header -> columns of text."""

import csv
import io
from array import array

import numpy as np
import pandas as pd
import pyarrow as pa

from lgmix.data import checks
from lgmix.data.checks import check_limit, counted
from lgmix.data.export import unguarded
from lgmix.errors import InputError

CHUNK_CELLS = 100_000
Split = tuple[list[pa.ChunkedArray], np.ndarray]  # the columns, and each row's line


def text_cells(body: bytes, separator: str, width: int, before: int, notes: list[str]) -> pd.DataFrame:
    """Stripped text, indexed by line. `body` is UTF-8, and starts after `before` lines."""
    check_limit(width, checks.MAX_COLUMNS, "columns")
    columns, lines = _split(body, separator, width, before, notes)
    stripped = {}
    for position in range(width):
        words = pd.Series(pd.arrays.ArrowStringArray(columns.pop(0))).str.strip().str.rstrip("\0")
        stripped[position] = unguarded(words.mask(words == ""))
    return pd.DataFrame(stripped).set_axis(lines)


def _split(body: bytes, separator: str, width: int, before: int, notes: list[str]) -> Split:
    lines = io.TextIOWrapper(io.BytesIO(body), encoding="utf-8", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    flat: list[str] = []
    chunks, numbers, short = [], array("q"), array("q")
    line = before + 1
    try:
        for row in reader:
            if len(row) > width and "".join(row[width:]).strip():
                raise InputError(
                    f"Line {line} has {len(row)} cells, but the header has {width}. Name every column, and "
                    f"put quotes around values that hold the separator {separator!r}."
                )
            if 1 < len(row) < width:
                short.append(line)
            if row:
                flat += row if len(row) == width else (row + [""] * width)[:width]
                numbers.append(line)
            if len(flat) >= CHUNK_CELLS:
                check_limit(len(numbers), checks.MAX_ROWS, "rows")
                check_limit(len(numbers) * width, checks.MAX_TEXT_CELLS, "cells in a text file")
                chunks.append(pa.array(flat, pa.large_string()))
                flat = []
            line = before + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {line} cannot be read ({error}). Check that its quotes are closed."
        ) from error
    chunks.append(pa.array(flat, pa.large_string()))
    if short:
        notes.append(
            f"Read the last cells as missing on {counted(len(short), 'line')} shorter than the header, "
            f"first line {short[0]}."
        )
    columns = [
        pa.chunked_array([chunk.take(np.arange(position, len(chunk), width)) for chunk in chunks])
        for position in range(width)
    ]
    return columns, np.array(numbers)
