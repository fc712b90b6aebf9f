"""The rows below a text file's header -> columns of text."""

import csv
import io
from array import array

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from lgmix.data import checks
from lgmix.data.checks import check_limit, counted
from lgmix.data.export import unguarded
from lgmix.errors import InputError

CHUNK_CELLS = 100_000
_BLOCK_BYTES = 2**24
Split = tuple[list[pa.ChunkedArray], np.ndarray]  # the columns, and each row's line


def text_cells(body: bytes, separator: str, width: int, before: int, notes: list[str]) -> pd.DataFrame:
    """Stripped text, indexed by line. `body` is UTF-8, and starts after `before` lines."""
    check_limit(width, checks.MAX_COLUMNS, "columns")
    columns, lines = _regular(body, separator, width, before) or _any(body, separator, width, before, notes)
    stripped = {}
    for position in range(width):
        words = pd.Series(pd.arrays.ArrowStringArray(columns.pop(0))).str.strip().str.rstrip("\0")
        stripped[position] = unguarded(words.mask(words == ""))
    return pd.DataFrame(stripped).set_axis(lines)


def _check_size(rows: int, width: int) -> None:
    check_limit(rows, checks.MAX_ROWS, "rows")
    check_limit(rows * width, checks.MAX_TEXT_CELLS, "cells in a text file")


def _regular(body: bytes, separator: str, width: int, before: int) -> Split | None:
    """Several times faster than `_any`, where each line is a full row and quotes enclose whole cells."""
    # Arrow skips a byte-order mark, and lets a stray quote swallow the rows after it.
    if (
        separator == " "
        or body.startswith(b"\xef\xbb\xbf")
        or (b'"' in body and not _well_quoted(body, separator))
    ):
        return None
    names = list(map(str, range(width)))
    try:
        reader = arrow_csv.open_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
        batches, rows = [], 0
        for batch in reader:
            batches.append(batch)
            _check_size(rows := rows + len(batch), width)
    except pa.ArrowInvalid:
        return None
    return pa.Table.from_batches(batches, reader.schema).columns, np.arange(rows) + before + 1


def _well_quoted(body: bytes, separator: str) -> bool:
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n{separator}]*)'
    whole = pa.array([body], pa.large_binary())
    return compute.match_substring_regex(whole, rf"^{cell}(?:[\r\n{separator}]{cell})*$")[0].as_py()


def _any(body: bytes, separator: str, width: int, before: int, notes: list[str]) -> Split:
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
                _check_size(len(numbers), width)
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
