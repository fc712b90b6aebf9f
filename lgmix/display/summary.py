"""A titled set of facts, tables and notes that reads well in a terminal and in a notebook."""

import math
import re
import textwrap
from dataclasses import dataclass, field
from html import escape
from typing import Any

import pandas as pd
from pandas.api.types import is_bool, is_float, is_numeric_dtype, is_scalar


def format_value(value: Any) -> str:
    """Four significant digits or two decimals, whichever says more. Missing is blank."""
    if is_scalar(value) and pd.isna(value):
        return ""
    if is_bool(value):
        return "yes" if value else "no"
    if not is_float(value):
        return str(value)
    size = abs(value)
    if size == 0:
        return "0"
    if not 1e-4 <= size < 1e9:
        return f"{value:.3g}" if math.isinf(size) else f"{value:.2e}"
    return f"{value:.{max(2, 3 - math.floor(math.log10(size)))}f}"


def _format_column(column: pd.Series) -> list[str]:
    # Counts turn into floats when one of them is missing; they should still read as counts.
    if column.dtype.kind == "f" and (column.dropna() % 1 == 0).all() and column.abs().max() < 1e15:
        column = column.astype("Int64")
    return [format_value(value) for value in column]


def plain_table(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its row labels as columns, unless they are only unnamed row numbers."""
    if table.index.names == [None] and table.index.dtype.kind in "iu":
        return table
    names = ["" if name is None else name for name in table.index.names]
    return table.reset_index(names=names, allow_duplicates=True)


def _holds_numbers(column: pd.Series) -> bool:
    """Also those that the caller has written out, such as 0.0400 and <0.001."""
    return is_numeric_dtype(column) or all(re.fullmatch(r"(<?\d\.\d+)?", str(cell)) for cell in column)


def _columns(table: pd.DataFrame) -> list[tuple[bool, list[str]]]:
    """For each column, whether it holds numbers, and its heading followed by its cells."""
    return [
        (_holds_numbers(column), [str(name), *_format_column(column)])
        for name, column in plain_table(table).items()
    ]


def table_text(table: pd.DataFrame) -> str:
    padded = []
    for numeric, cells in _columns(table):
        width = max(map(len, cells))
        padded.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def _escape(text: object) -> str:
    # A notebook typesets what stands between two dollar signs, unless they are in separate elements.
    return escape(str(text)).replace("$", "<span>$</span>")


def table_html(table: pd.DataFrame) -> str:
    tagged = []
    for numeric, cells in _columns(table):
        style = f'style="text-align:{"right" if numeric else "left"}"'
        heading, *body = map(_escape, cells)
        tagged.append([f"<th {style}>{heading}</th>", *(f"<td {style}>{cell}</td>" for cell in body)])
    rows = [f"<tr>{''.join(row)}</tr>" for row in zip(*tagged, strict=True)]
    return f"<table><thead>{''.join(rows[:1])}</thead><tbody>{''.join(rows[1:])}</tbody></table>"


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    title: str
    facts: dict[str, str] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0)
        blocks = [
            f"{self.title}\n{'=' * len(self.title)}",
            "\n".join(f"{name:<{width}}  {format_value(fact)}" for name, fact in self.facts.items()),
            *(f"{name}\n{'-' * len(name)}\n{table_text(table)}" for name, table in self.tables.items()),
            "\n".join(textwrap.fill(f"* {note}", 100, subsequent_indent="  ") for note in self.notes),
        ]
        return "\n\n".join(filter(None, blocks))

    def _repr_html_(self) -> str:
        left = 'style="text-align:left"'
        facts = "".join(
            f"<tr><th {left}>{_escape(name)}</th><td {left}>{_escape(format_value(fact))}</td></tr>"
            for name, fact in self.facts.items()
        )
        tables = "".join(f"<h4>{_escape(name)}</h4>{table_html(t)}" for name, t in self.tables.items())
        notes = "".join(f"<li>{_escape(note)}</li>" for note in self.notes)
        return f"<div><h3>{_escape(self.title)}</h3><table>{facts}</table>{tables}<ul>{notes}</ul></div>"
