"""The options that say how to read a data file, shared by `fit` and `predict`."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lgmix.cli.wording import for_command
from lgmix.errors import InputError

if TYPE_CHECKING:
    from lgmix.data.cells import Missing
    from lgmix.data.panel import Panel

SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}


def add_reading_options(parser: argparse.ArgumentParser, description: str) -> None:
    parser.add_argument("file", metavar="FILE", help="CSV or other text, Excel, Parquet, SPSS, Stata or SAS")
    add = parser.add_argument_group("data", description).add_argument
    add("--id", metavar="COLUMN", help="the subject")
    add("--time", metavar="COLUMN", **SEVERAL, help="numbers or dates")
    add("--outcome", metavar="COLUMN", **SEVERAL, help="one or several")
    add(
        "--wide",
        action="store_true",
        help="the file has a row per subject. Give a column per visit, as --outcome y0 y1 y2 or --outcome "
        "bmi=b0,b1,b2 pulse=p0,p1,p2, and the times, as --time 0 6 12 or --time age=a0,a1,a2",
    )
    add("--varying", metavar="NAME=COLUMNS", **SEVERAL, help="with --wide, covariates that vary in time")
    add(
        "--missing",
        metavar="CODE",
        **SEVERAL,
        default=[],
        help="codes for no value: -99 refused, or by column: bmi=999",
    )
    add("--decimal", metavar="MARK", help="the decimal mark, . or , where the file leaves it open")
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="whether 01/02/2024 is 1 February")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")


def read_panel(arguments: argparse.Namespace, default_codes: Missing = ()) -> Panel:
    from lgmix.data.panel import Panel

    spelling = {name: getattr(arguments, name) for name in ("decimal", "dayfirst", "sheet")}
    spelling["missing"] = _missing_codes(arguments.missing) or default_codes
    needed = ["outcome"] if arguments.wide else ["id", "time", "outcome"]
    if absent := [f"--{name}" for name in needed if not getattr(arguments, name)]:
        raise InputError(f"Name the file's columns with {' and '.join(absent)}.")
    if not arguments.wide:
        if len(arguments.time) > 1 or arguments.varying:
            raise InputError(
                "Several times and --varying are for a row per subject. Add --wide if that is so."
            )
        try:
            return Panel.from_long(
                arguments.file, arguments.id, arguments.time[0], arguments.outcome, **spelling
            )
        except InputError as error:
            if any("," in name and f"no column {name!r}" in str(error) for name in arguments.outcome):
                raise InputError(f"{error} Separate several outcomes with spaces.") from error
            raise
    if not arguments.id:
        print_notes(["Without --id, the subjects are numbered by row."])
    covariates = _columns("--varying", arguments.varying) if arguments.varying else {}
    if not isinstance(covariates, dict):
        raise InputError("Name each covariate of --varying, as in --varying bmi=bmi0,bmi1,bmi2.")
    outcome = _columns("--outcome", arguments.outcome)
    times = _times(arguments.time) if arguments.time else None
    return Panel.from_wide(arguments.file, arguments.id, outcome, times, covariates=covariates, **spelling)


def print_notes(notes: Sequence[str]) -> None:
    for note in notes:
        print(f"lgmix: {for_command(note)}", file=sys.stderr)


def _missing_codes(words: list[str]) -> list[str] | dict[str, list[str]]:
    for word in words:
        if re.fullmatch(r"(.*=)?[-\d.]+(,[-\d.]+)+", word):
            raise InputError(
                f"--missing {word} would be one code. Separate codes with spaces, as in -99 -98 or bmi=998 "
                "bmi=999, and write a fraction with a point."
            )
    if not any("=" in word for word in words):
        return words
    if not all("=" in word for word in words):
        raise InputError("Give --missing either codes for all columns, or COLUMN=CODE for each, not both.")
    codes: dict[str, list[str]] = {}
    for column, _, code in (word.rpartition("=") for word in words):
        codes.setdefault(column, []).append(code)
    return codes


def _columns(option: str, words: list[str]) -> list[str] | dict[str, list[str]]:
    """`y0 y1` or `y0,y1` as a list, and `bmi=b0,b1 pulse=p0,p1` as a mapping."""
    if not any("=" in word for word in words):
        return words if len(words) > 1 else words[0].split(",")
    groups = {
        name: columns.split(",") for name, equals, columns in (w.partition("=") for w in words) if equals
    }
    if len(groups) < len(words):
        raise InputError(f"Give {option} each name once, with its columns, as in {option} bmi=b0,b1,b2.")
    return groups


def _times(words: list[str]) -> Any:
    given = _columns("--time", words)
    try:
        return given if isinstance(given, dict) else [float(word) for word in given]
    except ValueError:
        return given
