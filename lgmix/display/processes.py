"""Processes that draw the command's figures, and import the plotting libraries while it computes.

Library calls draw in their own process, since new ones fail from a script with no main guard.
"""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_MOST_PROCESSES = 6
_server: ContextVar[Any] = ContextVar("server", default=None)


@contextmanager
def drawing_elsewhere() -> Iterator[None]:
    """Begin the imports now, in a process from which `drawing_map` forks the others."""
    token = _server.set(_start_server())
    try:
        yield
    finally:
        _server.reset(token)


def _start_server() -> Any:
    # There is no server on Windows, nor where the temporary folder's name is too long for a socket.
    with suppress(ValueError, OSError):
        context = multiprocessing.get_context("forkserver")
        from multiprocessing.forkserver import ensure_running

        context.set_forkserver_preload(["lgmix.display.preload"])
        # Or a user's panel.py in the working folder would be imported for the library of that name.
        theirs = os.environ.get("PYTHONSAFEPATH", "")  # To Python, empty is unset.
        os.environ["PYTHONSAFEPATH"] = "1"
        try:
            ensure_running()
        finally:
            os.environ["PYTHONSAFEPATH"] = theirs
        return context
    return None


@contextmanager
def drawing_map() -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map`, which within `drawing_elsewhere` runs in other processes. They end with the block."""
    if _server.get() is None:
        yield map
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ProcessPoolExecutor(min(cores, _MOST_PROCESSES), _server.get(), _end_with_the_command)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


def _end_with_the_command() -> None:
    """A killed command shuts no pool down, and its processes would hold its output open for ever."""

    def wait(command: Any) -> None:
        command.join()
        os._exit(1)

    threading.Thread(target=wait, args=[multiprocessing.parent_process()], daemon=True).start()
