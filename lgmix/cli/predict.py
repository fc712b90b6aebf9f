"""`lgmix predict`: classify new subjects with a saved fit."""

from __future__ import annotations

import argparse
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lgmix.cli.reading import add_reading_options, print_notes, read_panel
from lgmix.cli.wording import command_wording, reader_may_leave
from lgmix.errors import InputError

if TYPE_CHECKING:
    from lgmix.data.cells import Missing
    from lgmix.data.panel import Panel


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "predict",
        help="classify new subjects with a saved fit",
        usage="%(prog)s SAVED_FIT FILE [--out CSV] [options]",
    )
    parser.add_argument(
        "saved", metavar="SAVED_FIT", type=Path, help="a saved fit, or the folder of `lgmix fit`"
    )
    add_reading_options(parser, "By default the file has a row per visit, and the fit's column names.")
    parser.add_argument("--out", metavar="CSV", type=Path, help="default: print the classes as CSV")
    parser.add_argument("--overwrite", action="store_true", help="replace the classes that CSV holds")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from lgmix.data.export import write_csv
    from lgmix.models.loading import load_fit
    from lgmix.report.fit_page import class_table
    from lgmix.report.folder import SAVED_FIT

    with command_wording():
        if arguments.out:
            _check_target(arguments.out, arguments.overwrite)
        saved = arguments.saved / SAVED_FIT if arguments.saved.is_dir() else arguments.saved
        fit = load_fit(saved)
        _default_to_the_fit(arguments, fit.panel)
        codes = _fitted_codes(arguments, fit.panel)
        panel = fit._usable(read_panel(arguments, codes).aligned_with(fit.panel))
        print_notes([*panel.notes, *_far_outside(panel, fit.panel)])
        with reader_may_leave():
            write_csv(class_table(fit.predict(panel)), arguments.out or sys.stdout)
        if arguments.out:
            print(f"Classes of {panel.n_subjects:,} subjects: {arguments.out}")


def _check_target(out: Path, overwrite: bool) -> None:
    from lgmix.data.files import PARQUET, SPREADSHEETS, STATISTICAL

    if out.is_dir() or out.suffix.lower() in (*SPREADSHEETS, *STATISTICAL, *PARQUET):
        raise InputError(
            f"The classes are written as CSV, which {out} is not. Give --out a name such as classes.csv."
        )
    if not out.parent.is_dir():
        raise InputError(f"There is no folder {out.parent}. Make it, or choose another --out.")
    if not os.path.lexists(out):
        return
    with out.open("rb") as file:
        if not re.search(rb',"class"(,"posterior_\d+")+\s*$', file.readline(10_000)):
            raise InputError(f"{out} exists, and is not a table of classes from lgmix. Choose another --out.")
    if not overwrite:
        raise InputError(f"{out} exists already. Choose another --out, or add --overwrite.")


def _default_to_the_fit(arguments: argparse.Namespace, fitted: Panel) -> None:
    if not arguments.wide:
        arguments.id = arguments.id or fitted.id_name
        arguments.time = arguments.time or [fitted.time_name]
        arguments.outcome = arguments.outcome or list(fitted.outcome_names)
    elif not arguments.time:
        raise InputError("Give the visits' times with --time, on the same scale as in the fit.")


def _fitted_codes(arguments: argparse.Namespace, fitted: Panel) -> Missing:
    from lgmix.data.codes import codes_for

    # The new file need not have the columns that the model does not read.
    words = [*(arguments.outcome or []), *arguments.time, *(arguments.varying or [])]
    columns = {*fitted.covariates, *words}
    for name, _, group in (word.rpartition("=") for word in words if arguments.wide):
        columns = columns - {name} | set(group.split(","))
    if (codes := codes_for(fitted, columns)) and not arguments.missing:
        print_notes([f"Using the fit's missing codes: {codes}."])
    return codes


def _far_outside(new: Panel, fitted: Panel) -> list[str]:
    """An unlisted missing code, or another unit, would otherwise give confident classes without a word."""
    import numpy as np

    notes = []
    for name in (fitted.time_name, *fitted.outcome_names):
        low, high, values = np.nanmin(fitted.column(name)), np.nanmax(fitted.column(name)), new.column(name)
        if len(far := values[np.abs(values - (low + high) / 2) > high - low]):
            notes.append(
                f"{name!r} was {low:g} to {high:g} in the fit, but is far outside that on {len(far):,} of "
                f"the new rows, as at {far[0]:g}. Check the unit, and give any missing code with --missing."
            )
    return notes
