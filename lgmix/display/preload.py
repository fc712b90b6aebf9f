"""Imported only by the process from which those that draw are forked."""

import gc
import os
import signal
from importlib import import_module

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command, which ends these processes.
# A command that fails early must not leave these imports running, since they hold its output open.
_command = os.getppid()
signal.signal(signal.SIGALRM, lambda *_: os.getppid() == _command or os._exit(1))
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
gc.set_threshold(100_000)
for _name in ("hvplot.pandas", "holoviews.plotting.mpl", "lgmix.display.facets"):
    import_module(_name)
signal.setitimer(signal.ITIMER_REAL, 0)
gc.freeze()  # so that collecting does not copy the pages that the forks share
