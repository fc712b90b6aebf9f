"""`lgmix run`: run or resume a study, then write its report."""

from __future__ import annotations

import argparse
import json
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from lgmix import studies
from lgmix.cli.report import write_report
from lgmix.cli.script import defined_in
from lgmix.cli.workers import add_worker_options, check_worker_options, open_client
from lgmix.display.processes import drawing_elsewhere
from lgmix.errors import InputError

if TYPE_CHECKING:
    from lgmix.study.design import Study


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("run", help="run or resume a simulation study, and write its report")
    parser.add_argument(
        "study", metavar="STUDY", help=f"a Python file that defines `study`, or {', '.join(studies.names())}"
    )
    parser.add_argument("--out", metavar="DIR", type=Path, help="the study folder (default: results/NAME)")
    parser.add_argument("--replications", metavar="R", type=int, help="per condition (default: the study's)")
    parser.add_argument(
        "--set", metavar="NAME=VALUE", type=_pair, action="append", default=[], help="change a setting"
    )
    add_worker_options(parser).add_argument(
        "--replay",
        metavar="NAME=VALUE",
        type=_pair,
        nargs="+",
        help="print one replication's rows and store nothing: give each factor, and replication=R",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    check_worker_options(arguments)
    defined = load_study(arguments.study)
    settings = {name: _value(text, [defined.settings.get(name)]) for name, text in arguments.set}
    study = defined.with_settings(**settings)
    if arguments.replications is not None:
        study = replace(study, replications=arguments.replications)
    if arguments.replay:
        condition = {name: _value(text, study.factors.get(name, [])) for name, text in arguments.replay}
        if "replication" not in condition:
            raise InputError("--replay needs replication=R, as well as a level of each factor.")
        replication = condition.pop("replication")
        print(study.replay(condition, replication).to_string(index=False))
        return
    changed = [
        f"{name}={value}" for name, value in sorted(settings.items()) if value != defined.settings[name]
    ]
    out = arguments.out or Path("results") / quote(",".join([study.name, *changed]), safe=" +,=")
    try:
        _fill_folder(study, out, arguments)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"Finished blocks are kept in {out}: run again to resume.")
        raise


@drawing_elsewhere()
def _fill_folder(study: Study, out: Path, arguments: argparse.Namespace) -> None:
    from lgmix.study.runner import execute, resume
    from lgmix.study.store import open_folder

    with open_folder(out, study) as folder:
        plan = resume(study, folder)
        size = f"{len(study.conditions):,} conditions x {study.replications:,} replications"
        print(f"{study.name}: {size}, {plan.missing:,} datasets to run, in {out}", flush=True)
        if plan.missing:
            with open_client(arguments) as client:
                began = time.monotonic()
                if arguments.study in studies.names() and not arguments.scheduler:
                    _compile(study, client)
                execute(study, plan, client, folder.add)
                print(f"Finished in {time.monotonic() - began:.1f} s", flush=True)
        write_report(out)


def _compile(study: Study, client: Any) -> None:
    from lgmix.studies.warm_up import warm_ups
    from lgmix.study.compiling import compile_side_by_side

    compile_side_by_side(warm_ups(study.name), client)


def load_study(name: str) -> Study:
    """A shipped study, or the `study` of a Python file."""
    if name in studies.names():
        return studies.get(name)
    if not Path(name).is_file():
        raise InputError(f"{name} is neither a file nor a shipped study ({', '.join(studies.names())}).")
    from lgmix.study.design import Study

    study = defined_in(Path(name)).get("study")
    if not isinstance(study, Study):
        raise InputError(f"{name} defines no study. Add `study = lgmix.Study(...)` at its top level.")
    return study


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def _value(text: str, known: Any) -> Any:
    """The known value that prints as `text`; else text in place of text; else a JSON value."""
    for value in known:
        if str(value) == text:
            return value
    if not (known and all(isinstance(value, str) for value in known)):
        with suppress(ValueError):
            return json.loads(text.lower() if text in ("True", "False") else text)
    return text
