"""What a Dask worker does with a task."""

import os
import pickle
import signal
import zlib
from functools import lru_cache
from pathlib import Path

from distributed import Worker, get_worker
from filelock import FileLock

from lgmix.errors import StudyError
from lgmix.study.design import Study
from lgmix.study.replicate import Block, Finished, run_block


def dask_setup(worker: Worker) -> None:
    """Dask calls this in a local cluster's workers. Ctrl-C is for their parent, which closes them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def compute_block(payload: bytes, run_id: str, condition: int, start: int, stop: int) -> Finished:
    # Each core has its own worker. The models read this to decide on threads.
    os.environ["OMP_NUM_THREADS"] = "1"
    study, block = _load(payload, run_id), Block(condition, start, stop)
    # On each host one block runs alone, and compiles for the rest.
    # A host's workers share this folder, and the system frees the lock of one that is killed.
    scratch = Path(get_worker().local_directory).parent
    marker = scratch / f"lgmix-{zlib.crc32(study.name.encode()):08x}.warm"
    if not _is_warm(marker, run_id):
        with FileLock(marker.with_suffix(".lock")):
            if not _is_warm(marker, run_id):
                finished = run_block(study, block)
                marker.write_text(run_id)
                return finished
    return run_block(study, block)


@lru_cache(maxsize=4)
def _load(payload: bytes, run_id: str) -> Study:
    """Once per run and worker, so that a user's jitted functions compile once."""
    try:
        return pickle.loads(payload)
    except (ImportError, AttributeError) as error:
        raise StudyError(
            f"A worker cannot load the study: {error}. Install there the packages that the study imports."
        ) from error


_warm_runs: set[str] = set()


def _is_warm(marker: Path, run_id: str) -> bool:
    if run_id not in _warm_runs and marker.exists() and marker.read_text() == run_id:
        _warm_runs.add(run_id)  # another run of the same name may overwrite the marker
    return run_id in _warm_runs
