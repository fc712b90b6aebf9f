"""Compile a shipped study's kernels on two workers at once, where one would compile and the rest wait."""

import operator
from collections.abc import Callable, Sequence

from distributed import Client, as_completed


def compile_side_by_side(jobs: Sequence[Callable[[], None]], client: Client) -> None:
    """For a cluster on one host. Each job calls other kernels, which then are in the disk cache."""
    # Not `gather`, which prints tracebacks after a Ctrl-C.
    for future in as_completed(client.map(operator.call, jobs, key="compiling"), loop=client.loop):
        future.result()
