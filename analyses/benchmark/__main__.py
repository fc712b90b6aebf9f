"""Time lgmix beside whichever peers are installed: python -m analyses.benchmark [--help].

Times are CPU seconds on one thread, warm, at default settings, summed over the sample sizes.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy loads.

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import lgmix
from analyses.benchmark import peers
from analyses.benchmark.peers import CLASSES, in_r, timed
from lgmix.studies import martin2015
from lgmix.study.cluster import local_cluster

STUDY = martin2015.STUDIES["martin2015"]
DATASET = "A dataset of the study"
Row = dict[str, Any]


def warm(work: Callable[[], Any]) -> tuple[float, Any]:
    work()
    return timed(work, repeats=5)


def row(work: str, peer: str, ours: float, theirs: float | None, now: int, goal: int, gains: Any = ()) -> Row:
    """`gains`: by how much each of our optima beats the peer's."""
    counts = {"optima": len(gains), "as good": int(sum(not gain < -0.02 for gain in gains))}
    return {"work": work, "peer": peer, "lgmix s": ours, "peer s": theirs, "now": now, "goal": goal, **counts}


def by_cell(choice: Any, figure: str) -> dict[Any, float]:
    keys = [name for name in ("covariance", "n_classes") if name in choice.table]
    return choice.table.set_index(keys)[figure].to_dict()


def one_size(n: int, folder: Path) -> Iterator[Row]:
    rng = np.random.default_rng(n)
    condition = {**STUDY.conditions[rng.integers(len(STUDY.conditions))], **STUDY.settings, "n": n}
    dataset = STUDY.generate(condition, rng)
    panel, file = dataset[0], folder / f"{n}.csv"
    values = panel.wide()[:, :, 0]
    pd.DataFrame(values).add_prefix("y").to_csv(file, index=False)

    def select(model: Any) -> tuple[float, Any]:
        seconds, _ = warm(lambda: model.select(panel, CLASSES).best)
        return seconds, model.select(panel, CLASSES)

    ours, choice = select(lgmix.KMeans())
    kmeans_seconds, found = timed(lambda: peers.sklearn_kmeans(values))
    gains = [found[k] - squares for k, squares in by_cell(choice, "within_ss").items()]
    yield row("k-means with silhouettes", "scikit-learn", ours, kmeans_seconds, 20, 50, gains)

    ours, choice = select(lgmix.GaussianMixture(list(peers.SKLEARN_STRUCTURES)))
    gaussian_seconds, found = timed(lambda: peers.sklearn_gaussian(values))
    gains = [found[cell] - bic for cell, bic in by_cell(choice, "bic").items()]
    yield row("Gaussian mixtures, 4 structures", "scikit-learn", ours, gaussian_seconds, 20, 100, gains)

    mclust, (ours, choice) = in_r("mclust", file), select(lgmix.GaussianMixture())
    cells = by_cell(choice, "bic").items() if mclust else {}
    gains = [peer - bic for (name, k), bic in cells if mclust and (peer := mclust["bic"][name][str(k)])]
    yield row(
        "Gaussian mixtures, 14 structures",
        "mclust",
        ours,
        mclust["seconds"] if mclust else None,
        20,
        100,
        gains,
    )

    ours, fit = warm(lambda: lgmix.GaussianMixture().choose(panel, CLASSES))
    theirs = [bic for cells in mclust["bic"].values() for bic in cells.values() if bic] if mclust else []
    seconds, gains = (mclust["seconds"], [min(theirs) - fit.bic]) if mclust else (None, [])
    yield row("The best of them alone, by choose", "mclust", ours, seconds, 20, 100, gains)

    ours, choice = select(lgmix.GrowthMixture())
    logliks = by_cell(choice, "loglik")
    growth_seconds, found = timed(lambda: peers.sklearn_growth(values))
    gains = [loglik - found[k] for k, loglik in logliks.items()]
    yield row("Balanced growth mixture", "scikit-learn on the scores", ours, growth_seconds, 100, 500, gains)

    def gains_over(answer: dict[str, Any] | None) -> list[float]:
        return (
            [logliks[int(k)] - theirs for k, theirs in answer["loglik"].items() if theirs] if answer else []
        )

    openmx = in_r("openmx", file)
    yield row(
        "Balanced growth mixture",
        "OpenMx",
        ours,
        openmx["seconds"] if openmx else None,
        1000,
        5000,
        gains_over(openmx),
    )

    scores = values @ np.linalg.pinv(np.vander(np.arange(5.0), 2)).T
    p, q = (lgmix.Mixture.from_labels(scores, labels) for labels in (dataset[1], choice.best.assigned % 2))
    ours, exact = warm(lambda: p.kl(q))
    kl_seconds, drawn = timed(lambda: peers.sklearn_kl(p, q))
    print(f"N = {n}: KL {exact:.5f}, and {drawn:.5f} from draws", file=sys.stderr)
    yield row("KL", "3,000,000 draws in scikit-learn", ours, kl_seconds, 500, 2000)

    lcmm, fpc = in_r("lcmm", file), in_r("fpc", file)
    ours, _ = warm(lambda: STUDY.analyse(dataset, condition, np.random.default_rng(0)))
    stack = lcmm["seconds"] + mclust["seconds"] + fpc["seconds"] if lcmm and mclust and fpc else None
    yield row(DATASET, "lcmm, mclust and fpc", ours, stack, 3000, 10000, gains_over(lcmm))
    yield row(
        DATASET,
        "scikit-learn",
        ours,
        2 * kmeans_seconds + gaussian_seconds + growth_seconds + 4 * kl_seconds,
        100,
        400,
    )


def reference_files(folder: Path) -> Iterator[Row]:
    file, curve = folder / "real" / "paquid.csv", "age + I(age**2)"
    panel = lgmix.Panel.from_long(pd.read_csv(file).dropna(subset="normMMSE"), "ID", "age", "normMMSE")
    for k in (2, 3):
        lcmm = in_r("lcmm-paquid", file, k)
        ours, fit = warm(partial(lgmix.GrowthMixture(curve, curve, common="CEP").fit, panel, k))
        gains = [fit.loglik - lcmm["loglik"]] if lcmm else []
        yield row(f"paquid, {k} classes", "lcmm", ours, lcmm["seconds"] if lcmm else None, 200, 1000, gains)
    file = folder / "simulated" / "cpmm_free_means.csv"
    panel, peer = (
        lgmix.Panel.from_long(file, "id", "wave", ["y1", "y2", "y3", "y4"]),
        in_r("mattransmix", file),
    )
    ours, fit = warm(lambda: lgmix.CovariancePatternMixture(order=5).fit(panel, 3))
    gains = [fit.loglik - peer["loglik"]] if peer else []
    yield row(
        "Covariance pattern mixture", "MatTransMix", ours, peer["seconds"] if peer else None, 20, 50, gains
    )


def two_workers(replications: int) -> None:
    seconds = []
    for workers in (1, 2):
        with local_cluster(workers) as client:
            STUDY.run(client=client, replications=1)  # Loads the kernels on each worker.
            began = time.perf_counter()
            STUDY.run(client=client, replications=replications)
            seconds.append(time.perf_counter() - began)
    print(
        f"{len(STUDY.conditions) * replications} datasets: {seconds[0]:.1f} s on one worker, "
        f"{seconds[1]:.1f} s on two, {seconds[0] / seconds[1]:.2f} times faster (now 1.8, goal 1.95)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sizes",
        type=int,
        nargs="*",
        default=STUDY.factors["n"],
        help="lcmm takes about 20 minutes on the default six",
    )
    parser.add_argument(
        "--reference",
        type=Path,
        default=os.environ.get("LGMIX_REFERENCE"),
        help="the folder with real/paquid.csv and simulated/cpmm_free_means.csv",
    )
    parser.add_argument(
        "--replications", type=int, default=40, help="for two workers against one; 0 skips it"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for n in options.sizes for row in one_size(n, Path(folder))]
    if options.reference:
        rows += reference_files(options.reference)
    else:
        print(
            "paquid and MatTransMix are left out: give their data's folder as --reference or LGMIX_REFERENCE."
        )
    if rows:
        table = (
            pd.DataFrame(rows)
            .astype({"peer s": float})
            .groupby(["work", "peer", "now", "goal"], sort=False)
            .sum(min_count=1)
        )
        table.insert(2, "ratio", (table["peer s"] / table["lgmix s"]).round())
        print(table.reset_index().to_string(index=False, na_rep="absent", float_format="{:.5g}".format))
    if options.replications:
        two_workers(options.replications)


if __name__ == "__main__":
    main()
