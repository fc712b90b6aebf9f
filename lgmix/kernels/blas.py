"""Keep BLAS on one thread. Its own threads round sums differently, and spin on the cores that ours need."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController

_lock = threading.Lock()
_users: list[None] = []
_former: dict[LibController, int] = {}


@cache  # Finding them takes milliseconds.
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def serial_blas() -> Iterator[None]:
    """Also a decorator. The limit is the process's, so the last thread to leave lifts it."""
    with _lock:
        _users.append(None)
        for library in _libraries():
            if (count := library.get_num_threads() or 1) > 1:
                _former.setdefault(library, count)
                library.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            while _former and not _users:
                library, count = _former.popitem()
                library.set_num_threads(count)
