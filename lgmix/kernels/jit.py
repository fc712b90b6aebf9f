"""How kernels are compiled: their options, and the notice on a first run."""

import gc
import sys
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

from lgmix.kernels.cache import cached

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Indices = NDArray[np.uint32]  # Being unsigned, they spare Numba its check for negative ones.


# Not full fast-math: the kernels rely on infinities and NaN.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It releases the GIL."""
    return cached(numba.njit(function, nogil=True, **_OPTIONS))


def routine(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It cannot allocate, which spares it all reference counting."""
    return cached(numba.njit(function, _nrt=False, no_cpython_wrapper=True, **_OPTIONS))


def allocating(function: Callable[..., Any]) -> Any:
    """A function that makes arrays for a kernel."""
    return cached(numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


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


# LLVM's options while lgmix compiles, and their defaults. Unrolled, our short loops compile and run slower.
_LLVM_OPTIONS = {
    "unroll-max-count": (1, 2**32 - 1),
    "force-vector-interleave": (1, 0),
    "enable-epilogue-vectorization": (0, 1),
}


class _WhileCompiling(event.Listener):
    """Says so once, and sets the process up for it. Other packages' code gets the defaults back."""

    announced, depth, collected = False, 0, False

    def on_start(self, compiling: event.Event) -> None:
        if not self.announced and _is_ours(compiling):
            self.announced = True
            print("lgmix: compiling kernels; later runs load them from the disk cache.", file=sys.stderr)
        self._nest(_is_ours(compiling))

    def on_end(self, compiling: event.Event) -> None:
        self._nest(-_is_ours(compiling))

    def _nest(self, change: int) -> None:
        if change:
            self.collected = self.collected if self.depth else gc.isenabled()
            self.depth += change
            # Looking for garbage among the compiler's objects takes a tenth of its time.
            (gc.enable if self.collected and not self.depth else gc.disable)()
            for name, (ours, default) in _LLVM_OPTIONS.items():
                llvm.set_option("lgmix", f"-{name}={ours if self.depth else default}")


def _is_ours(compiling: event.Event) -> bool:
    return compiling.data["dispatcher"].py_func.__module__.startswith(__package__)


event.register("numba:compile", _WhileCompiling())
