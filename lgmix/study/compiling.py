"""Compile a shipped study's kernels on two workers at once, where one would compile and the rest wait."""

from collections.abc import Callable, Sequence
from pathlib import Path

from distributed import Client, as_completed, get_worker
from filelock import FileLock


def compile_side_by_side(jobs: Sequence[Callable[[], None]], client: Client) -> None:
    """For a cluster on one host. Each job calls other kernels, which then are in the disk cache."""
    # Not `gather`, which prints tracebacks after a Ctrl-C.
    for future in as_completed(client.map(_compile, jobs, key="compiling"), loop=client.loop):
        future.result()


def _compile(job: Callable[[], None]) -> None:
    from numba.core.caching import Cache

    # The jobs share some routines, and Numba takes no lock while it numbers a routine's cache files.
    lock, save = FileLock(Path(get_worker().local_directory).parent / "lgmix-cache.lock"), Cache.save_overload
    Cache.save_overload = lock(save)
    try:
        job()
    finally:
        Cache.save_overload = save
