"""Real scheduler and worker processes on loopback, started by the scripts in cluster/."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest

from lgmix import InputError, Study, StudyError, load_results
from lgmix.cli.run import load_study
from lgmix.studies.warm_up import warm_ups
from lgmix.study import cluster, remote
from lgmix.study.compiling import compile_side_by_side
from lgmix.study.plan import Plan
from lgmix.study.runner import execute
from lgmix.study.store import open_folder

SCRIPTS = Path(__file__).parents[2] / "cluster"
STUDY = Study(
    "remote",
    {"n": [5, 9]},
    40,
    lambda condition, rng: rng.normal(size=condition["n"]),
    lambda dataset, condition, rng: [{"mean": dataset.mean()}],
)


@contextmanager
def started(script, *arguments, certificates):
    environment = {**os.environ, "CERTIFICATES": str(certificates), "VIRTUAL_ENV": sys.prefix}
    process = psutil.Popen([SCRIPTS / script, *arguments], env=environment, start_new_session=True)
    try:
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def scheduler(certificates):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--host", "127.0.0.1", "--port", str(port), "--no-dashboard"]
    with started("scheduler.sh", *options, certificates=certificates) as process:
        for _ in range(600):
            if any(link.laddr.port == port for link in process.net_connections()):
                break
            time.sleep(0.1)
        yield process, f"tls://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls") / "certificates"
    subprocess.run([sys.executable, SCRIPTS / "certificates.py", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def client(certificates):
    with (
        scheduler(certificates) as (_, address),
        started("workers.sh", address, "--nworkers", "2", certificates=certificates),
        cluster.connect(address, certificates) as client,
    ):
        client.wait_for_workers(2, timeout=120)
        yield client


def test_workers_without_the_files_give_the_rows_of_a_local_run(client, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("class Draw:\n    def __call__(self, rng): return rng.normal()\n")
    (tmp_path / "mine.py").write_text(
        "import lgmix\nfrom only_here import Draw\n"
        "def generate(condition, rng): return Draw()(rng)\n"
        "def analyse(dataset, condition, rng): return [{'x': dataset}]\n"
        "study = lgmix.Study('mine', {'n': [1, 2]}, 30, generate, analyse)\n"
    )
    monkeypatch.setattr(sys, "path", sys.path[:])
    study = load_study(str(tmp_path / "mine.py"))
    study.run(tmp_path / "out", client, replications=3)
    pd.testing.assert_frame_equal(study.run(tmp_path / "out", client), study.run())


def test_the_scheduler_counts_finished_blocks_under_the_studys_name(client):
    def in_memory(dask_scheduler):
        return dask_scheduler.task_prefixes["counted"].states["memory"]

    counts = []
    study = replace(STUDY, name="counted")
    execute(study, Plan(2, 40, []), client, lambda _: counts.append(client.run_on_scheduler(in_memory)))
    assert counts[-1] == len(counts) > 2


def test_a_hosts_first_replication_runs_alone_on_one_thread(client):
    def analyse(dataset, condition, rng):
        began = time.monotonic()
        time.sleep(0.1)
        return [{"began": began, "ended": time.monotonic(), "threads": os.environ["OMP_NUM_THREADS"]}]

    results = replace(STUDY, analyse=analyse).run(client=client, replications=3).sort_values("began")
    assert results["ended"].iloc[0] <= results["began"].iloc[1]
    assert set(results["threads"]) == {"1"}


def test_compiling_jobs_run_side_by_side(client, tmp_path):
    def meet(mine, other):
        (tmp_path / mine).touch()
        for _ in range(600):
            if (tmp_path / other).exists():
                return
            time.sleep(0.1)
        raise TimeoutError

    compile_side_by_side([partial(meet, "a", "b"), partial(meet, "b", "a")], client)
    assert (tmp_path / "a").exists() and (tmp_path / "b").exists()
    compile_side_by_side(warm_ups("martin2015"), client)
    compile_side_by_side(warm_ups("enumeration"), client)


def test_a_programming_error_on_a_worker_names_its_place(client):
    with pytest.raises(StudyError, match=r"n=9, replication=\d+.\nZeroDivisionError"):
        replace(STUDY, analyse=lambda _, condition, rng: [{"x": 1 / (9 - condition["n"])}]).run(client=client)


def test_workers_of_another_version_are_refused(client, monkeypatch):
    monkeypatch.setattr(remote, "__version__", "0.0.0")
    with pytest.raises(StudyError, match=r"is refused: .* lgmix 0.0.0"):
        STUDY.run(client=client)


def test_a_client_without_the_certificate_is_refused(client, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.5)
    address = client.scheduler.address
    with pytest.raises(StudyError, match="No scheduler accepted"):
        cluster.connect(address.replace("tls", "tcp"))
    with pytest.raises(InputError, match="uses TLS"):
        cluster.connect(address)
    with pytest.raises(InputError, match="Missing"):
        cluster.connect(address, tmp_path)
    # It trusts the scheduler, but its own certificate is another authority's.
    subprocess.run([sys.executable, SCRIPTS / "certificates.py", tmp_path / "other"], check=True)
    (tmp_path / "other/ca.pem").write_bytes(Path(client.security.tls_ca_file).read_bytes())
    with pytest.raises(StudyError, match="No scheduler accepted"):
        cluster.connect(address, tmp_path / "other")


def test_the_run_goes_on_after_a_killed_worker(client, tmp_path):
    def analyse(dataset, condition, rng):
        if dataset[0] > 1 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return STUDY.analyse(dataset, condition, rng)

    pd.testing.assert_frame_equal(replace(STUDY, analyse=analyse).run(client=client), STUDY.run())
    assert (tmp_path / "killed").exists()
    client.wait_for_workers(2, timeout=120)


def test_a_lost_scheduler_stops_the_run_and_it_resumes(certificates, tmp_path):
    with ExitStack() as stack:
        process, address = stack.enter_context(scheduler(certificates))
        stack.enter_context(started("workers.sh", address, "--nworkers", "1", certificates=certificates))
        client = stack.enter_context(cluster.connect(address, certificates))
        folder = stack.enter_context(open_folder(tmp_path, STUDY))

        def keep_then_kill(finished):
            folder.add(finished)
            process.kill()

        with pytest.raises(StudyError, match="connection to the cluster was lost"):
            execute(STUDY, Plan(2, 40, []), client, keep_then_kill)
    assert 0 < len(load_results(tmp_path)) < 80
    pd.testing.assert_frame_equal(STUDY.run(tmp_path), STUDY.run())
