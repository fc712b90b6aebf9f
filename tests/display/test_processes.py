import os
import subprocess
import sys
from functools import partial
from operator import call

import pandas as pd
import pytest

from lgmix.display.facets import plot_lines
from lgmix.display.processes import drawing_elsewhere, drawing_map
from lgmix.errors import InputError
from lgmix.report.page import Figure, Section, write_page

MEANS = pd.DataFrame({"n": [1, 2, 3], "a": [1.0, 3.0, 2.0], "b": [5.0, 4.0, 4.5]})


def test_other_processes_write_the_same_page_and_pass_on_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "colorcet.py").write_text("open('imported', 'w')")
    figures = [Figure(y, partial(plot_lines, MEANS, "n", y), y) for y in "ab"]
    sections = [Section("Figures", figures)]
    with drawing_elsewhere():
        elsewhere = write_page("Title", sections, tmp_path / "elsewhere")
        with pytest.raises(InputError, match="no rows"):
            empty = Figure("empty", partial(plot_lines, MEANS.head(0), "n", "a"), "")
            write_page("Title", [Section("Empty", [empty])], tmp_path / "empty")
    assert not (tmp_path / "imported").exists()
    assert elsewhere.read_bytes() == write_page("Title", sections, tmp_path / "here").read_bytes()


def test_only_the_command_starts_processes():
    with drawing_map() as here:
        assert list(here(call, [os.getpid])) == [os.getpid()]
    with drawing_elsewhere(), drawing_map() as elsewhere:
        assert list(elsewhere(call, [os.getpid])) != [os.getpid()]


def test_there_are_no_more_processes_than_allowed_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    with drawing_elsewhere(), drawing_map() as elsewhere:
        assert len(set(elsewhere(call, [os.getpid] * 200))) == 1


def test_a_killed_command_leaves_no_process_holding_its_output():
    script = """
import os, signal, operator
from lgmix.display.processes import drawing_elsewhere, drawing_map
with drawing_elsewhere(), drawing_map() as elsewhere:
    print(*elsewhere(operator.neg, [1]), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout == "-1\n"


def test_the_imports_stop_when_the_command_has_ended():
    script = """
import sys
from lgmix.display.processes import drawing_elsewhere
with drawing_elsewhere():
    sys.stdin.read()
"""
    # With -v, the server names each module on the command's standard error as it imports it.
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-v", "-c", script], text=True, **pipes) as command:
        next(line for line in command.stderr if "hvplot" in line)
        command.stdin.close()
        command.wait()
        assert "import 'lgmix.display.facets'" not in command.stderr.read()
