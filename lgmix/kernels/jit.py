"""How kernels are compiled: options, the disk cache, and the notice on a first run."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray
from platformdirs import user_cache_path

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Indices = NDArray[np.uint32]  # Being unsigned, they spare Numba its check for negative ones.


def _cache_folder() -> Path:
    # Numba notices edits only to a function's own file, not to its callees', so key on all of them.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    base = Path(numba.config.CACHE_DIR) if numba.config.CACHE_DIR else user_cache_path("lgmix")
    return base / f"kernels-{hashlib.sha256(sources).hexdigest()[:16]}"


CACHE_FOLDER = _cache_folder()
# Not full fast-math: the kernels rely on infinities and NaN.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def _save_alone(save: Callable[..., None], folder: Path, *compiled: Any) -> None:
    """Numba takes no lock while it numbers a function's files, so two processes could mix theirs up."""
    from filelock import FileLock

    with FileLock(folder / "lock"):
        save(*compiled)


def _cached(dispatcher: Any) -> Any:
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


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It releases the GIL."""
    return _cached(numba.njit(function, nogil=True, **_OPTIONS))


def routine(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It cannot allocate, which spares it all reference counting."""
    return _cached(numba.njit(function, _nrt=False, no_cpython_wrapper=True, **_OPTIONS))


def allocating(function: Callable[..., Any]) -> Any:
    """A function that makes arrays for a kernel."""
    return _cached(numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


def inlined(function: Callable[..., Any]) -> Any:
    """A routine small enough to be merged into its callers."""
    return numba.njit(function, _nrt=False, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def reordered(function: Callable[..., Any]) -> Any:
    """An inlined routine whose sums may be taken in another order, so that they vectorise."""
    options = _OPTIONS | {"fastmath": {"contract", "reassoc"}}
    return numba.njit(function, _nrt=False, no_cpython_wrapper=True, forceinline=True, **options)


def template(function: Callable[..., Any]) -> Any:
    """A routine that takes another as an argument. Only pasting it into its caller keeps the disk cache."""
    return numba.njit(function, inline="always", **_OPTIONS)


class _WhileCompiling(event.Listener):
    """Says so once, and stops LLVM unrolling our short loops, which slows both compiling and running."""

    announced, depth = False, 0

    def on_start(self, compiling: event.Event) -> None:
        if not self.announced and _is_ours(compiling):
            self.announced = True
            print("lgmix: compiling kernels; later runs load them from the disk cache.", file=sys.stderr)
        self._nest(_is_ours(compiling))

    def on_end(self, compiling: event.Event) -> None:
        self._nest(-_is_ours(compiling))

    def _nest(self, change: int) -> None:
        # The option holds for the whole process, so other packages' code gets LLVM's default back.
        if change:
            self.depth += change
            llvm.set_option("lgmix", f"-unroll-max-count={1 if self.depth else 2**32 - 1}")


def _is_ours(compiling: event.Event) -> bool:
    return compiling.data["dispatcher"].py_func.__module__.startswith(__package__)


event.register("numba:compile", _WhileCompiling())
