"""`lgmix plan`: how many subjects it takes to find the right number of classes."""

import argparse
from pathlib import Path
from typing import Any
from urllib.parse import quote

import lgmix
from lgmix.cli.script import defined_in
from lgmix.cli.workers import add_worker_options, check_worker_options, open_client
from lgmix.display.processes import drawing_elsewhere
from lgmix.errors import InputError

# Options that make it another study, which needs its own folder.
_DEFINING = ("sizes", "n_classes", "criterion", "draws", "seed")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("plan", help="find the sample size that gives the right number of classes")
    add = parser.add_argument
    add("file", metavar="FILE", type=Path, help="a saved fit, or a Python file that defines `population`")
    add("--sizes", metavar="N", type=int, nargs="+", help="to try (default: 100 200 400 800 1600)")
    add("--target", metavar="CHANCE", type=float, help="of the right number of classes (default: 0.8)")
    add("--classes", dest="n_classes", metavar="K", type=int, nargs="+", help="default: 1 to the true K + 1")
    add("--criterion", help="what chooses among them (default: bic)")
    add("--draws", type=int, help="of the bootstrap test, with --criterion blrt")
    add("--replications", metavar="R", type=int, help="samples of each size (default: 200)")
    add("--seed", type=int, help="default: 0")
    add("--out", metavar="DIR", type=Path, help="the study folder (default: results/plan-NAME)")
    add_worker_options(parser)
    parser.set_defaults(run=run)


@drawing_elsewhere()
def run(arguments: argparse.Namespace) -> None:
    from lgmix.cli.wording import command_wording
    from lgmix.report.plan_page import write_plan_report

    check_worker_options(arguments)
    population, model = _load(arguments.file)
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    options = {name: given[name] for name in (*_DEFINING, "target", "replications") if name in given}
    out = arguments.out or _default_folder(arguments.file, options)
    print(f"Planning in {out}, where running again resumes.", flush=True)
    with open_client(arguments) as client, command_wording():
        plan = lgmix.plan(population, model=model, out=out, client=client, **options)
    print(f"\n{plan}\n\nReport: {write_plan_report(plan, out)}")


def _load(path: Path) -> tuple[Any, Any]:
    """The population, and the model if a Python file names one."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the saved fit in it, as in {path / 'fit.lgmix'}.")
    if not path.is_file():
        raise InputError(
            f"There is no file {path}. Give a saved fit, or a .py file that defines `population`."
        )
    if path.suffix != ".py":
        return lgmix.load_fit(path), None
    defined = defined_in(path)
    if "population" not in defined:
        raise InputError(f"{path} defines no population. Add `population = lgmix.Population(...)` to it.")
    return defined["population"], defined.get("model")


def _default_folder(file: Path, options: dict[str, Any]) -> Path:
    parts = [f"plan-{file.stem}"]
    for name in _DEFINING:
        if (value := options.get(name)) is not None:
            parts.append(f"{name}={'+'.join(map(str, value)) if isinstance(value, list) else value}")
    return Path("results") / quote(",".join(parts), safe=" +,=")
