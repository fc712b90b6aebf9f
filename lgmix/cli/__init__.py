"""The `lgmix` command.

Each subcommand is a module here with `add_parser(subparsers)`, which registers its parser and calls
`set_defaults(run=function)`. The function takes the parsed arguments, and imports what it needs itself.
"""

import argparse
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from lgmix.errors import LgmixError
from lgmix.version import __version__

COMMANDS = [
    "fit",
    "predict",
    "run",
    "report",
    "plan",
    "cluster",
]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="lgmix", description="Find subgroups in longitudinal data, and study the methods that do."
    )
    parser.add_argument("--version", action="version", version=f"lgmix {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        import_module(f"lgmix.cli.{command}").add_parser(subparsers)
    arguments = parser.parse_args(argv)
    # At Python's default of 700 objects, collecting takes a fifth of the time of imports and figures.
    gc.set_threshold(100_000)
    try:
        return arguments.run(arguments) or 0
    except (LgmixError, OSError) as error:
        print(f"lgmix: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print("\nlgmix: Interrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        return 130
