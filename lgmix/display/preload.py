"""Imported only by the process from which those that draw are forked."""

import gc
import signal
from importlib import import_module

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command, which ends these processes.
gc.set_threshold(100_000)
for _name in ("hvplot.pandas", "holoviews.plotting.mpl", "lgmix.display.facets"):
    import_module(_name)
gc.freeze()  # so that collecting does not copy the pages that the forks share
