"""Run replications: their seeds, their failures and the checks on their rows."""

import hashlib
import json
import platform
import time
import traceback
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lgmix.errors import FitError, InputError, StudyError
from lgmix.study.definition import is_users_file
from lgmix.study.design import Condition, Row, Study, describe
from lgmix.study.table import MESSAGE, encode, to_table
from lgmix.version import __version__


class Block(NamedTuple):
    """Replications `start` to `stop - 1` of the condition at this place in the design table."""

    condition: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


class Finished(NamedTuple):
    """A block's rows as a Parquet file, the seconds of all its datasets and of the slowest."""

    block: Block
    parquet: bytes
    seconds: float
    slowest: float
    environment: dict[str, str]


def streams(seed: int, condition: Condition, replication: int) -> list[np.random.Generator]:
    """Independent generators for `generate` and `analyse`.

    They depend on the condition's values, not its place, so adding or reordering levels moves no dataset.
    """
    values = {
        factor: int(level) if isinstance(level, float) and level.is_integer() else level
        for factor, level in condition.items()
    }
    digest = hashlib.sha256(json.dumps([seed, values, replication], sort_keys=True).encode()).digest()
    words = np.frombuffer(digest, dtype="<u4").astype(np.uint32).reshape(2, 4)
    return [np.random.Generator(np.random.PCG64(entropy)) for entropy in words]


def replicate(study: Study, condition: Condition, replication: int) -> list[Row]:
    """One dataset's rows, without the factors. A statistical failure is a row, and is never redrawn."""
    for_generate, for_analyse = streams(study.seed, condition, replication)
    # A copy, so that code which edits it cannot affect the rest of its block.
    given = {**condition, **deepcopy(study.settings)}
    try:
        rows = study.analyse(study.generate(given, for_generate), given, for_analyse)
        if hasattr(rows, "columns"):
            raise InputError(
                "`analyse` must return a list of dicts. Of a DataFrame, give to_dict('records')."
            )
        if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
            raise InputError(f"`analyse` must return a list of dicts, not a {type(rows).__name__}.")
        return [_checked(row, condition, replication) for row in rows]
    except (FitError, np.linalg.LinAlgError) as error:
        return [{"replication": replication, "status": "failed", MESSAGE: str(error) or repr(error)}]


def run_block(study: Study, block: Block) -> Finished:
    condition = study.conditions[block.condition]
    rows, seconds = [], []
    for replication in range(block.start, block.stop):
        began = time.perf_counter()
        try:
            rows += replicate(study, condition, replication)
        except (Exception, SystemExit) as error:
            raise StudyError(_explain(error, study, condition, replication)) from error
        seconds.append(time.perf_counter() - began)
    return Finished(block, encode(to_table(rows)), sum(seconds), max(seconds), environment())


@cache
def environment() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "numba", "scipy")}
    system = f"{platform.system()} {platform.machine()}"
    return {"lgmix": __version__, "python": platform.python_version(), **libraries, "system": system}


def _checked(row: Any, condition: Condition, replication: int) -> Row:
    if not isinstance(row, Mapping):
        raise InputError(f"`analyse` must return a list of dicts, but one item is a {type(row).__name__}.")
    checked: Row = {"replication": replication}
    for column, value in row.items():
        if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
            value = value.item()
        if not isinstance(column, str) or not isinstance(value, float | int | str | None):
            raise InputError(
                f"Column {column!r} holds a {type(value).__name__}. A row maps text to single numbers, "
                "booleans, text or None: spread anything larger over several columns or rows."
            )
        if column not in condition and column != "replication":
            checked[column] = value
        elif value != condition.get(column, replication):
            raise InputError(f"The runner fills column {column!r}. Give the row's value another name.")
    if checked.get("status") is None:
        checked["status"] = "ok"
    return checked


def _explain(error: BaseException, study: Study, condition: Condition, replication: int) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    frames = [frame for frame in frames if is_users_file(frame.filename)] or frames
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return (
        f"Study {study.name!r} stopped at {describe({**condition, 'replication': replication})}.\n"
        f"{type(error).__name__}: {error}{place}\n"
        f"To debug it alone, call study.replay({condition}, {replication}) or give `lgmix run` the "
        "option --replay with those values."
    )
