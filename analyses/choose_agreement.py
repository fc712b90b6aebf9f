"""How often `choose` ends at another fit than `select`: python -m analyses.choose_agreement [DATASETS].

`select` with another seed is the yardstick, since no search always finds the same maximum.
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy.stats import special_ortho_group

import lgmix
from lgmix.models.matrix_normal.structures import STRUCTURES
from lgmix.studies import martin2015
from lgmix.studies.comparison import CLASS_COUNTS, METHODS

STUDY = martin2015.STUDIES["martin2015"]


def of_the_study(index: int) -> lgmix.Panel:
    condition = {**STUDY.conditions[index % len(STUDY.conditions)], **STUDY.settings}
    return STUDY.generate(condition, np.random.default_rng(index))[0]


def of_any_structure(index: int) -> lgmix.Panel:
    """1 to 5 classes, 3 to 8 occasions and 100 to 2,000 subjects, under each structure in turn."""
    rng = np.random.default_rng(index)
    k, size, n = int(rng.integers(1, 6)), int(rng.integers(3, 9)), int(100 * 20 ** rng.random())
    logs = rng.normal(0, 0.4, (k, size))
    free = (
        rng.lognormal(0, 0.3, (k, 1, 1)),
        np.exp(logs - logs.mean(axis=1, keepdims=True))[:, None],
        special_ortho_group.rvs(size, k, rng).reshape(k, size, size),
    )
    volumes, shapes, axes = (
        {"I": identity, "E": factor[:1], "V": factor}[letter]
        for letter, factor, identity in zip(
            STRUCTURES[index % 14], free, (np.ones(1), np.ones(1), np.eye(size)), strict=True
        )
    )
    factors = np.broadcast_to(axes * shapes * volumes, (k, size, size))
    means = rng.normal(size=(k, size)) * rng.uniform(0.5, 4) / np.sqrt(size)
    mixture = lgmix.Mixture(rng.dirichlet(np.full(k, 5)), means, factors @ factors.mT)
    return lgmix.Panel.from_arrays(mixture.sample(n, rng)[0])


def main(count: int) -> None:
    rows = []
    for name, model, draw, classes in (
        ("GMM of the study", METHODS["gmm"], of_the_study, CLASS_COUNTS),
        ("FMM of the study", METHODS["fmm"], of_the_study, CLASS_COUNTS),
        ("Any structure", lgmix.GaussianMixture(), of_any_structure, None),
    ):
        model.select(draw(0), classes)  # Loads the kernels.
        for index in range(count):
            panel = draw(index)
            usual = model.select(panel, classes).best
            for way in ("choose", "select"):
                began = time.process_time()
                fit = (
                    model.choose(panel, classes) if way == "choose" else model.select(panel, classes, 1).best
                )
                milliseconds, loss = 1000 * (time.process_time() - began) / count, fit.bic - usual.bic
                other = fit.n_classes != usual.n_classes
                rows.append((name, way, milliseconds, other, loss > 0.02, loss < -0.02))
    table = pd.DataFrame(rows, columns=["data", "way", "ms", "other classes", "worse BIC", "better BIC"])
    print(table.groupby(["data", "way"], sort=False).sum().round(1).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 720)
