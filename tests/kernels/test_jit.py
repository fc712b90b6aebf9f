import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import lgmix.kernels.jit

PROBE = """
from lgmix.kernels.jit import kernel

@kernel
def double(x):
    return 2 * x
"""
SCRIPT = "from lgmix.kernels.probe import double; print(double(1))"


def test_the_first_run_says_that_it_compiles_and_an_edit_to_any_kernel_renews_the_cache(tmp_path):
    shutil.copytree(Path(lgmix.__file__).parent, tmp_path / "lgmix", ignore=shutil.ignore_patterns("*.pyc"))
    (tmp_path / "lgmix/kernels/probe.py").write_text(PROBE)

    def notices():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.stdout == "2\n", done.stderr
        return done.stderr.count("compiling kernels")

    assert [notices(), notices()] == [1, 0]
    with (tmp_path / "lgmix/kernels/linalg.py").open("a") as file:
        file.write("# edited\n")
    assert notices() == 1
    assert not list((tmp_path / "lgmix").rglob("*.nbi"))


@pytest.mark.parametrize("enabled", [True, False])
def test_compiling_leaves_garbage_collection_as_it_was_even_if_it_fails(enabled):
    def double(x):
        return 2 * x

    double.__module__ = lgmix.kernels.jit.__name__
    compiled = numba.njit(double)
    try:
        (gc.enable if enabled else gc.disable)()
        assert compiled(2) == 4
        with pytest.raises(numba.TypingError):
            compiled(None)
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
