"""Small fits that between them compile the kernels of the paper's four methods, in two separate halves."""

from collections.abc import Callable

import numpy as np

from lgmix.data.panel import Panel
from lgmix.mixture import Mixture
from lgmix.studies.comparison import CLASS_COUNTS, METHODS, TIMES


def warm_ups(study: str) -> list[Callable[[], None]]:
    return [_gaussian_mixture, _the_rest] if study in ("martin2015", "martin2015-figures") else []


def _gaussian_mixture() -> None:
    METHODS["fmm"].select(_panel(), CLASS_COUNTS)


def _the_rest() -> None:
    panel = _panel()
    for name in ("kmeans_baseline", "kmeans", "gmm"):
        METHODS[name].select(panel, CLASS_COUNTS)
    scores = panel.wide()[:, :2, 0]
    halves, thirds = (Mixture.from_labels(scores, np.arange(len(scores)) % k) for k in (2, 3))
    halves.kl(thirds)


def _panel() -> Panel:
    values = np.random.default_rng(0).normal(size=(600, len(TIMES))).cumsum(axis=1)
    return Panel.from_arrays(values, TIMES)
