"""Problems whose points are expected moments: see kernels/moments.py."""

from __future__ import annotations

import copy
from typing import Self, cast

import numpy as np
from numpy.typing import NDArray

from lgmix.kernels.gaps import SPAN, Gaps
from lgmix.kernels.jit import Floats
from lgmix.kernels.lanes import tiled
from lgmix.kernels.moments import Entries, Sample, weighted_moments
from lgmix.models.problem import Problem, Runs, Solution

Mask = NDArray[np.bool_]


class Vectors:
    """The subjects' vectors (N, D), laid out for the kernel. `missing` cells hold something plausible."""

    def __init__(self, vectors: Floats, n_slots: int, missing: Mask | None = None) -> None:
        self.n_slots, self._missing = n_slots, missing
        self.roots = np.sqrt(np.einsum("ij,ij->j", vectors, vectors) / len(vectors))
        self.start_table = self._table = tiled(vectors)
        if missing is not None:
            vectors = vectors.copy()
            vectors[:, n_slots:][missing] = 0.0
            self._table = tiled(vectors)
        # A second precision for gaps would make a first fit compile half as long again.
        self._single = tiled(vectors, np.float32) if missing is None else self._table
        self._products = vectors.T @ vectors

    def sample(self, related: Mask, shared: bool) -> Sample:
        """`related` marks the pairs of cells past the slots that the forms hold, `shared` by all classes."""
        size = len(self.roots)
        needed = np.ones((size, size), bool)
        needed[self.n_slots :, self.n_slots :] = related
        rows, columns = np.nonzero(needed & (np.arange(size) >= np.arange(size)[:, None]))
        row_starts = np.searchsorted(rows, np.arange(size + 1))
        entries = Entries(
            rows.astype(np.uint32),
            columns.astype(np.uint32),
            row_starts.astype(np.uint32),
            int(row_starts[self.n_slots if shared else size]),
            self._products[rows, columns],
            self.roots[rows] * self.roots[columns],
        )
        gaps = None if self._missing is None else _gaps(self._missing, related, entries)
        return Sample(self._table, self._single, entries, gaps)


def _gaps(missing: Mask, related: Mask, entries: Entries) -> Gaps:
    size = len(entries.row_starts) - 1
    n_slots = size - len(related)
    begins = np.r_[True, (missing[1:] != missing[:-1]).any(axis=1)]
    begins[::SPAN] = True
    edges = np.r_[np.flatnonzero(begins), len(missing)]
    gappy = missing[begins].any(axis=1)
    firsts, stops = edges[:-1][gappy], edges[1:][gappy]
    run_of, cells = np.nonzero(missing[firsts])
    bounds = np.searchsorted(run_of, np.arange(len(firsts) + 1))
    bands = np.column_stack([related.argmax(axis=1), len(related) - related[:, ::-1].argmax(axis=1)])
    rising = np.minimum.accumulate(bands[::-1, 0])[
        ::-1
    ]  # The factorisation needs a band that never turns back.
    lowest = np.searchsorted(run_of * size + cells, run_of * size + rising[cells])
    reach, ends = np.arange(len(cells)) - lowest, size - missing[firsts, ::-1].argmin(axis=1)
    index = np.full((size, size), len(entries.rows), np.uint32)
    index[entries.rows, entries.columns] = index[entries.columns, entries.rows] = np.arange(len(entries.rows))
    most_cells = np.bincount(firsts // SPAN, np.diff(bounds)).max(initial=0)
    return Gaps(
        np.column_stack([firsts, stops, bounds[:-1], bounds[1:], ends]),
        np.searchsorted(firsts, np.arange(0, len(missing) + 2 * SPAN, SPAN)),
        (cells + n_slots).astype(np.uint32),
        reach.astype(np.uint32),
        (np.pad(bands, [(n_slots, 0), (0, 0)]) + n_slots).astype(np.uint32),
        index,
        n_slots,
        (int(most_cells), int(reach.max(initial=0))),
    )


class MomentProblem(Problem):
    vectors: Vectors
    sample: Sample

    def tail_size(self, n_classes: int) -> int:
        return 0

    def start(self, posteriors: Floats, parent: Solution | None, steps: int, tolerance: float) -> Runs:
        (count, n_classes, _), entries = posteriors.shape, self.sample.entries
        points = np.zeros((count, n_classes * entries.n_own + self.tail_size(n_classes)))
        weighted_moments(self.vectors.start_table, entries, posteriors, points)
        return self.climb(points, n_classes, steps, tolerance)

    def carried(self, point: Floats, subset: Problem, n_classes: int) -> Floats:
        if self.sample.entries.n_own == len(self.sample.entries.rows):
            return point
        posterior = self.with_shared_moments_of(cast(MomentProblem, subset)).evaluate(point, n_classes)[1]
        return self.start(posterior[None], None, 1, 0.0).points[0]

    def with_shared_moments_of(self, other: MomentProblem) -> Self:
        """Reads the other's points as it does: their shared covariance comes from its totals."""
        (ours, theirs), twin = (self.sample.entries, other.sample.entries), copy.copy(self)
        shared = theirs.totals[ours.n_own :] * self.n_subjects / other.n_subjects
        totals = np.concatenate([ours.totals[: ours.n_own], shared])
        twin.sample = self.sample._replace(entries=theirs._replace(totals=totals))
        return twin

    def shares(self, point: Floats, n_classes: int) -> Floats:
        size = self.sample.entries.n_own
        return point[: n_classes * size : size] / self.n_subjects
