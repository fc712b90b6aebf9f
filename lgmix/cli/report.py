"""`lgmix report`: write the report of a study folder."""

import argparse
from pathlib import Path
from typing import Any

from lgmix.display.processes import drawing_elsewhere


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("report", help="write the report of a study, finished or not")
    parser.add_argument("folder", metavar="DIR", type=Path, help="the folder that `lgmix run` wrote")
    parser.set_defaults(run=run)


@drawing_elsewhere()
def run(arguments: argparse.Namespace) -> None:
    write_report(arguments.folder)


def write_report(folder: Path) -> None:
    from lgmix.report.study_page import write_study_report

    print(f"Report: {write_study_report(folder)}")
