"""The library's messages name Python options. A command's user needs the command's."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from lgmix.errors import LgmixError

_SAME_NAME = (
    "missing|decimal|sheet|time|trajectory|random|common|membership|covariance|residual|mean|temporal|order|"
    "criterion|draws|seed|starts|predictors|distal|stability|compare|out"
)
_REPLACEMENTS = {
    r"random='1' or None": "--random 1 or none",
    r"\bdayfirst=True\b": "--dayfirst",
    r"\bdayfirst=False\b": "--no-dayfirst",
    r"\boverwrite=True\b": "--overwrite",
    r"times=\{name: \[a column per visit\]\}": "--time NAME=COLUMN,COLUMN,...",
    r"\bmissing=\[(.*)\]": r"--missing \1",
    r"\b(decimal|sheet|time)=(?=['\"])": r"--\1 ",
    r"`min_share`": "--min-share",
    r"\bmin_share=": "--min-share ",
    r"`n_classes`": "--classes",
    r"`table`": "tables/selection.csv",
    r"`fit\.params`": "the estimates",
    r"`fit\.save`": "`lgmix fit`",
    rf"`({_SAME_NAME})`": r"--\1",
    r"\bGrowthMixture\b(?!\()": "--method growth",
    r"\bCovariancePatternMixture\b(?!\()": "--method pattern",
}


def for_command(message: str) -> str:
    for pattern, replacement in _REPLACEMENTS.items():
        message = re.sub(pattern, replacement, message)
    return message


@contextmanager
def command_wording() -> Iterator[None]:
    """Reword errors, and mute the warnings of dropped rows, since the commands print the panel's notes."""
    from lgmix.data.checks import DataWarning

    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            yield
    except LgmixError as error:
        raise type(error)(for_command(str(error))) from error


@contextmanager
def reader_may_leave() -> Iterator[None]:
    """Carry on without output once a reader such as `head` has had enough."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
