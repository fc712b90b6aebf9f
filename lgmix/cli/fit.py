"""`lgmix fit`: fit a data file, and write the classes and the report."""

from __future__ import annotations

import argparse
import itertools
import re
import shlex
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lgmix
from lgmix.cli.reading import SEVERAL, add_reading_options, print_notes, read_panel
from lgmix.cli.wording import command_wording, for_command, reader_may_leave
from lgmix.display.processes import drawing_elsewhere
from lgmix.errors import FitError, InputError

if TYPE_CHECKING:
    from lgmix.models.base import Model
    from lgmix.models.selection import Selection

METHODS = {
    "growth": "GrowthMixture",
    "gaussian": "GaussianMixture",
    "kmeans": "KMeans",
    "pattern": "CovariancePatternMixture",
}
_PRINTED_ROWS = 60


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "fit",
        help="find classes in a data file, and write a report",
        usage="%(prog)s FILE --id COLUMN --time COLUMN --outcome COLUMN [--classes 3 | 1-5] [options]",
        description="Fit each number of classes, print the best model, and write report.html, classes.csv, "
        "the tables, the figures and the saved fit.",
    )
    add_reading_options(parser, "By default the file has a row per visit.")
    add = parser.add_argument_group("model", "Quote formulas, as in 'age + I(age**2)'.").add_argument
    add("--method", choices=METHODS, default="growth", help="default: growth")
    add("--classes", metavar="K", type=_numbers, help="3, 1-5 or 2,4 (default: 1-5; 2-5 for kmeans)")
    add("--trajectory", metavar="FORMULA", help="growth: each class's own terms (default: time)")
    add("--random", metavar="FORMULA", help="growth: random effects, 1 or none (default: time)")
    add("--common", metavar="FORMULA", help="growth: terms with one coefficient for all classes")
    add("--membership", metavar="FORMULA", help="growth: predictors of class within the model")
    add("--residual", metavar="NAME", help="growth: shared (default), class, occasion or class_occasion")
    add("--latent-basis", action="store_const", const=True, help="growth: estimate the time scores")
    add(
        "--covariance",
        metavar="NAME",
        **SEVERAL,
        help="growth: shared (default), proportional or free. gaussian and pattern: one or more of mclust's "
        "names (default: all 14 for gaussian, VVV for pattern)",
    )
    add("--mean", metavar="FORMULA", help="pattern: each class's terms (default: a mean per occasion)")
    add("--temporal", metavar="NAME", **SEVERAL, help="pattern: GAR (default), GARI, EGAR, EGARI")
    add("--order", metavar="M", type=_numbers, help="pattern: lags, such as 1 (default) or 0-3")
    add("--baseline-only", action="store_const", const=True, help="kmeans: use the first occasion alone")
    add = parser.add_argument_group("search").add_argument
    add(
        "--criterion",
        metavar="NAME",
        help="bic (default), aic, sabic, caic, icl or blrt; silhouette for kmeans",
    )
    add("--draws", metavar="N", type=int, help="add the bootstrap likelihood-ratio test, with N draws")
    add("--starts", metavar="N", type=int, help="starts in each round of the search")
    add("--min-share", metavar="SHARE", type=float, help="the smallest class to accept, such as 0.05")
    add("--seed", metavar="N", type=int, help="default: 0")
    add = parser.add_argument_group("analyses of the chosen model").add_argument
    add("--predictors", metavar="FORMULA", help="predictors of class, by the three-step method")
    add("--distal", metavar="COLUMN", **SEVERAL, default=[], help="outcomes to compare between classes (BCH)")
    add("--stability", metavar="N", type=int, help="refit on N resamples of the subjects")
    add("--compare", action="store_true", help="compare k-means, Gaussian mixture and growth mixture")
    add = parser.add_argument_group("results").add_argument
    add("--out", metavar="DIR", type=Path, help="default: a new folder, results/FILE-METHOD")
    add("--overwrite", action="store_true", help="replace the files that an earlier fit wrote in DIR")
    parser.set_defaults(run=run)


@drawing_elsewhere()
def run(arguments: argparse.Namespace) -> None:
    from lgmix.report.fit_page import write_fit, write_fit_page
    from lgmix.report.folder import CLASSES, PAGE, SAVED_FIT, ResultFolder
    from lgmix.report.follow_ups import FollowUps

    with command_wording():
        model = _model(arguments)
        folder = ResultFolder(arguments.out or _default_folder(arguments), arguments.overwrite)
        panel = model.usable(read_panel(arguments))
        print_notes(panel.notes)
        follow_ups = FollowUps(arguments.predictors, arguments.distal, arguments.stability, arguments.compare)
        follow_ups.check(model, panel, max(arguments.classes or model.default_classes))
        search = _given(arguments, ["seed", "criterion", "draws", "starts", "min_share"])
        selection = model.select(panel, arguments.classes, progress=True, **search)
        write_fit(selection.best, folder)
        _print_selection(selection)
        _show(f"Classes: {folder.path / CLASSES}\nSaved fit: {folder.path / SAVED_FIT}")
        failures = write_fit_page(selection, folder, follow_ups, _command(arguments), _show, progress=True)
        with reader_may_leave():
            print(f"Report: {folder.path / PAGE}")
        if failures:
            raise FitError(
                f"The fit and its report are written, but an analysis failed. {' '.join(failures)}"
            )


def _model(arguments: argparse.Namespace) -> Model:
    kind = getattr(lgmix, METHODS[arguments.method])
    owners: dict[str, list[str]] = {"draws": [method for method in METHODS if method != "kmeans"]}
    for method, name in METHODS.items():
        for field in fields(getattr(lgmix, name)):
            owners.setdefault(field.name, []).append(method)
    for name in _given(arguments, list(owners)):
        if arguments.method not in owners[name]:
            raise InputError(
                f"--{name.replace('_', '-')} does not apply to --method {arguments.method}. Leave it out, or "
                f"use --method {' or '.join(owners[name])}."
            )
    options = _given(arguments, [field.name for field in fields(kind)])
    for name in options.keys() & {"covariance", "temporal"}:
        options[name] = ",".join(options[name]).split(",")
    if arguments.method == "growth" and "covariance" in options:
        if len(options["covariance"]) > 1:
            raise InputError(
                "--method growth takes one --covariance. Run it once for each, and compare the BIC."
            )
        options["covariance"] = options["covariance"][0]
    if options.get("random", "").lower() == "none":
        options["random"] = None
    return kind(**options)


def _given(arguments: argparse.Namespace, names: list[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _command(arguments: argparse.Namespace) -> str:
    """The command that gives these results, in a new folder."""
    words = ["lgmix", "fit", arguments.file]
    for name, value in vars(arguments).items():
        option = f"--{name.replace('_', '-')}"
        if name == "dayfirst" and value is False:
            words.append("--no-dayfirst")
        elif name in ("file", "run", "out", "overwrite") or value is None or value is False or value == []:
            continue
        elif name in ("classes", "order"):
            words += [option, ",".join(map(str, value))]
        else:
            words += [option, *([] if value is True else value if isinstance(value, list) else [str(value)])]
    return shlex.join(words)


def _default_folder(arguments: argparse.Namespace) -> Path:
    if arguments.overwrite:
        raise InputError(
            "Name the folder for --overwrite with --out. Without --out, each run gets a new one."
        )
    name = f"{Path(arguments.file).stem}-{arguments.method}"
    folders = (Path("results", name if copy == 1 else f"{name}-{copy}") for copy in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def _numbers(text: str) -> list[int]:
    numbers: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d{1,3})(?:[-:](\d{1,3}))?\s*", part)
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise argparse.ArgumentTypeError(
                f"expected a number, range or list, as 3, 1-5 or 2,4, not {text!r}"
            )
        numbers += span
    return numbers


def _print_selection(selection: Selection) -> None:
    from lgmix.report.fit_models import selection_notes

    summary = selection.summary()
    tables = {for_command(title): table for title, table in summary.tables.items()}
    _show(replace(summary, tables=tables, notes=[for_command(note) for note in selection_notes(selection)]))
    summary = selection.best.summary()
    tables = {name: table for name, table in summary.tables.items() if len(table) <= _PRINTED_ROWS}
    notes = [for_command(text) for text in selection.best.flags.values()]
    if long := [name for name in summary.tables if name not in tables]:
        notes.append(f"Too long to print: {', '.join(long)}. See tables/estimates.csv.")
    _show(replace(summary, tables=tables, notes=notes))


def _show(result: object) -> None:
    with reader_may_leave():
        print(result, end="\n\n")
