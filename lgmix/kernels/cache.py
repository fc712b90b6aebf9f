"""Where compiled kernels are kept between runs."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from platformdirs import user_cache_path


def _cache_folder() -> Path:
    # Numba notices edits only to a function's own file, not to its callees', so key on all of them.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    base = Path(numba.config.CACHE_DIR) if numba.config.CACHE_DIR else user_cache_path("lgmix")
    return base / f"kernels-{hashlib.sha256(sources).hexdigest()[:16]}"


CACHE_FOLDER = _cache_folder()


def _save_alone(save: Callable[..., None], folder: Path, *compiled: Any) -> None:
    """Numba takes no lock while it numbers a function's files, so two processes could mix theirs up."""
    from filelock import FileLock

    with FileLock(folder / "lock"):
        save(*compiled)


def cached(dispatcher: Any) -> Any:
    # The folder is read when caching is enabled, so other packages' Numba code keeps its own.
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, os.fspath(CACHE_FOLDER)
    try:
        with suppress(RuntimeError):  # No writable folder anywhere: compile in each process.
            dispatcher.enable_caching()
            cache = dispatcher._cache
            cache.save_overload = partial(_save_alone, cache.save_overload, Path(cache.cache_path))
    finally:
        numba.config.CACHE_DIR = theirs
    return dispatcher
