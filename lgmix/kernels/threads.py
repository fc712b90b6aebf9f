"""Spread independent kernel calls over the cores. The results never depend on how many there are."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORTH_THREADS = 2e7  # Multiplications; about 3 ms.
_WORK_OF_TWO_PARTS, _MOST_PARTS = 2e7, 8


def map_calls(function: Callable[[Item], Result], items: Sequence[Item], work: float) -> list[Result]:
    """`work` estimates the multiplications in all. Dask's workers set OMP_NUM_THREADS to 1."""
    if work < _WORTH_THREADS or len(items) < 2 or (threads := _thread_count()) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def batches(count: int, work: float) -> list[slice]:
    """One batch for little work, else one per item, so that the threads finish together."""
    if work < _WORTH_THREADS or _thread_count() < 2:
        return [slice(count)]
    return [slice(item, item + 1) for item in range(count)]


def count_parts(work: float, most: int) -> int:
    """Into how many parts to split one sum. That follows from the work alone, so that its rounding does."""
    return max(min(2 * int(work / _WORK_OF_TWO_PARTS), _MOST_PARTS, most), 1)


def _thread_count() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdigit() else numba.config.NUMBA_NUM_THREADS
