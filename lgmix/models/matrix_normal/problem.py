"""Outcomes (N, T, p) and terms (N, T, q), laid out for kernels/matrix_normal.py."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lgmix.kernels import matrix_normal as kernel
from lgmix.kernels.covariance import EQUAL, IDENTITY, VARIABLE
from lgmix.kernels.em import COLLAPSED, climb
from lgmix.kernels.jit import Floats, Ints
from lgmix.kernels.moments import Sample
from lgmix.kernels.starts import CARVE, SCATTER, SLICE, SPLIT
from lgmix.kernels.threads import count_parts, map_calls
from lgmix.models.matrix_normal.structures import Form, canonical
from lgmix.models.moment_problem import MomentProblem, Vectors
from lgmix.models.problem import NO_POSTERIOR, Effort, Features, Runs, Start, ranked

NO_TILT = np.zeros((0, 0))
_FINE = 0.01  # Climbs to a rougher tolerance come several at a time, and fill the cores that way.
_RARE, _ENOUGH = 0.02, 200
_CERTAIN = 1e-9
_SUBJECTS_IN_A_PART = 1000  # at least, since each part repeats the M-step
_KINDS = (Start(SPLIT), Start(SCATTER), Start(SLICE, sphered=True), Start(CARVE, sphered=True))
# Without correlations, the simpler structure's solution nearly always leads to the best one.
_DIAGONAL = Effort(_KINDS, starts=4, scouting_steps=6, finalists=2, screening=_KINDS[:2])
_SPHERED = (_KINDS[0], Start(SCATTER, sphered=True), *_KINDS[2:])
_CORRELATED = Effort(_SPHERED, starts=4, scouting_steps=12, finalists=2, screening=_SPHERED[:3])
# One covariance for all leaves far fewer maxima, but can stretch over pairs of classes, which sphering hides.
_SHARED = _CORRELATED._replace(kinds=(*_SPHERED, Start(SCATTER)), scouting_steps=9, finalists=1)
# Several outcomes on several occasions tell classes apart in a few steps, each of which costs more.
_PATTERN = Effort(_KINDS[:3], starts=3, scouting_steps=6, finalists=1, rounds=3, screening=_KINDS[:2])


@dataclass(frozen=True, eq=False)
class Terms:
    """X[i, t, c] = factors[t, c] * vectors[i, slots[t, c]]. A column that subjects share takes slot 0."""

    vectors: Floats  # (N, G), with ones first
    slots: Ints
    factors: Floats

    @classmethod
    def intercept(cls, n_subjects: int) -> Terms:
        return cls(np.ones((n_subjects, 1)), np.zeros((1, 1), np.int64), np.ones((1, 1)))


class Table:
    """The data that all forms share. Row i is subjects[i]."""

    def __init__(self, outcomes: Floats, terms: Terms, has_gaps: bool = False) -> None:
        self.n_subjects, self.n_occasions, self.n_outcomes = outcomes.shape
        values = outcomes.reshape(len(outcomes), -1)
        self.subjects = ranked(values)
        self._values, slots = values[self.subjects], terms.vectors[self.subjects]
        self.terms, missing = Terms(slots, terms.slots, terms.factors), np.isnan(self._values)
        self.incomplete = missing.any(axis=1)
        self._has_gaps = has_gaps or bool(self.incomplete.any())
        self._filled = _carried_over(self._values) if self._has_gaps else self._values
        whole = np.concatenate([slots, self._filled], axis=1)
        self.vectors = Vectors(whole, slots.shape[1], missing if self._has_gaps else None)
        self._layouts: dict[tuple[int, bool, bool], tuple[Sample, kernel.Layout]] = {}
        self._subsets: dict[bytes, Table] = {}

    @cached_property
    def features(self) -> Features:
        return Features(self._filled)

    @cached_property
    def rare_subjects(self) -> Ints:
        """For each cell that few have, some of those few."""
        seen = ~np.isnan(self._values)
        rare = seen[:, seen.mean(axis=0) < _RARE]
        return np.flatnonzero((rare & (rare.cumsum(axis=0) <= _ENOUGH)).any(axis=1))

    def laid_out(self, form: Form) -> tuple[Sample, kernel.Layout]:
        # With gaps the imputed cells make even a shared covariance's moments depend on the classes.
        shared = bool(form.shared) and VARIABLE not in form[3:] and not self._has_gaps
        if (key := (form.order, form.orientation == IDENTITY, shared)) not in self._layouts:
            cells = np.arange(-self.vectors.n_slots, self._values.shape[1])
            occasion, outcome = np.divmod(cells, self.n_outcomes)
            near = abs(occasion[:, None] - occasion) <= form.order
            related = near & ((outcome[:, None] == outcome) | (form.orientation != IDENTITY))
            sample = self.vectors.sample(related[self.vectors.n_slots :, self.vectors.n_slots :], shared)
            rows, columns = sample.entries.rows, sample.entries.columns
            occasions = (occasion[rows] * self.n_occasions + occasion[columns]).astype(np.uint32)
            outcomes = (outcome[rows] * self.n_outcomes + outcome[columns]).astype(np.uint32)
            layout = kernel.Layout(self.terms.slots, self.terms.factors, occasions, outcomes)
            self._layouts[key] = sample, layout
        return self._layouts[key]

    def subset(self, rows: Ints) -> Table:
        if (key := rows.tobytes()) not in self._subsets:
            terms = Terms(self.terms.vectors[rows], self.terms.slots, self.terms.factors)
            outcomes = self._values[rows].reshape(len(rows), self.n_occasions, -1)
            self._subsets[key] = Table(outcomes, terms, self._has_gaps)
        return self._subsets[key]


def _carried_over(values: Floats) -> Floats:
    """For the starts only: fill gaps by regression on the subject's mean."""
    missing = np.isnan(values)
    zeroed = np.where(missing, 0.0, values)
    level = zeroed.sum(axis=1) / np.maximum((~missing).sum(axis=1), 1)
    slopes = level @ zeroed / (level**2 @ ~missing + 1e-12)
    return np.where(missing, level[:, None] * slopes, values)


class MatrixNormalProblem(MomentProblem):
    def __init__(self, table: Table, form: Form) -> None:
        if table.n_occasions == 1:  # The kernel then has no Phi, so Omega carries any scale per class.
            form = canonical(form, False, True, False)
        self.table, self.form = table, form
        self.effort = _DIAGONAL if form.orientation == IDENTITY else _CORRELATED
        if form[3:] == (EQUAL, EQUAL, EQUAL):
            self.effort = _SHARED
        if table.n_occasions > 1:
            self.effort = _PATTERN if table.n_outcomes > 1 else _CORRELATED
        self.n_subjects, self.subjects, self.vectors = table.n_subjects, table.subjects, table.vectors
        self.sample, self._layout = table.laid_out(form)
        self.cost = 2 * self.sample.entries.n_own + 20
        self._sizes = (table.n_occasions, table.terms.slots.shape[1], table.n_outcomes)

    @property
    def features(self) -> Features:
        return self.table.features

    def tail_size(self, n_classes: int) -> int:
        return kernel.parameter_count(n_classes, *self._sizes)

    def climb(
        self, points: Floats, n_classes: int, steps: int, tolerance: float, posterior: Floats = NO_POSTERIOR
    ) -> Runs:
        if tolerance > _FINE or self._count_parts(n_classes) == 1:
            model = (n_classes, self.table.n_outcomes, *self.form)
            runs = kernel.run(self.sample, self._layout, model, points, steps, tolerance, NO_TILT, posterior)
            return Runs(points, *runs[:2])

        def step(_: None, point: Floats, image: Floats) -> float:
            objective, image[:] = self.step(point, n_classes, NO_TILT, tolerance, posterior)
            return objective

        n_free = n_classes * self.sample.entries.n_own
        return Runs(points, *climb.py_func(step, None, points, n_free, steps, tolerance)[:2])

    def step(
        self, point: Floats, n_classes: int, tilt: Floats = NO_TILT, tolerance: float = 0.0,
        posterior: Floats = NO_POSTERIOR,
    ) -> tuple[float, Floats]:  # fmt: skip
        """The objective and the next point, whose tail holds this one's parameters. NaN if they collapse."""
        model, n_parts = (n_classes, self.table.n_outcomes, *self.form), self._count_parts(n_classes)

        def run(part: int) -> tuple[Floats, Ints, Floats]:
            sample = self.sample._replace(part=part, n_parts=n_parts)
            return kernel.run(sample, self._layout, model, point[None].copy(), 1, tolerance, tilt, posterior)

        objectives, states, images = zip(*map_calls(run, range(n_parts), self._work(n_classes)), strict=True)
        if states[0][0] == COLLAPSED:
            return math.nan, np.full_like(point, math.nan)
        front = n_classes * self.sample.entries.n_own
        for other in images[1:]:
            images[0][:front] += other[:front]
        return float(np.sum(objectives)), images[0]

    def _work(self, n_classes: int) -> int:
        return n_classes * self.n_subjects * self.cost

    def _count_parts(self, n_classes: int) -> int:
        return count_parts(self._work(n_classes), self.n_subjects // _SUBJECTS_IN_A_PART)

    def subset(self, subjects: Ints) -> MatrixNormalProblem:
        return MatrixNormalProblem(self.table.subset(subjects), self.form)

    def rare_subjects(self) -> Ints:
        return self.table.rare_subjects

    def in_doubt(self, posterior: Floats) -> MatrixNormalProblem:
        """The problem whose steps differ from this one's by a constant, near the point with this posterior.

        A complete subject whose class is certain adds the same moments at every step, and is left out.
        """
        doubtful = (posterior.max(axis=0)[: self.n_subjects] < 1 - _CERTAIN) | self.table.incomplete
        doubtful[0] = True
        return self.subset(np.flatnonzero(doubtful)).with_shared_moments_of(self)

    def split(self, tail: Floats, n_classes: int) -> kernel.Parameters:
        return kernel.split.py_func(tail, n_classes, *self._sizes)

    def parameters(self, point: Floats, n_classes: int) -> kernel.Parameters:
        return self.split(self.step(point, n_classes)[1][-self.tail_size(n_classes) :], n_classes)

    def typical_sizes(self, point: Floats, n_classes: int) -> Floats:
        """A natural unit for each entry of a point, whatever the units of each outcome."""
        entries, roots = self.sample.entries, self.vectors.roots.copy()
        cells = roots[self.vectors.n_slots :]
        if self.form.shape == IDENTITY:  # A spherical class gives a narrow outcome the spread of the wide.
            cells[:] = cells.max()
        moments = self.n_subjects * (roots[entries.rows] * roots[entries.columns])[: entries.n_own] + 1e-300
        tail = np.ones(self.tail_size(n_classes))
        sizes, found = self.split(tail, n_classes), self.split(point[-len(tail) :], n_classes)
        sizes.theta[:] = cells.reshape(-1, self.table.n_outcomes).mean(axis=0)
        for size, side in ((sizes.phi, found.phi), (sizes.omega, found.omega)):
            diagonals = np.sqrt(np.einsum("kii->ki", side.precisions))
            size.precisions[:] = diagonals[:, :, None] * diagonals[:, None]
        sizes.phi.innovations[:] = np.where(found.phi.innovations, found.phi.innovations, 1.0)
        sizes.omega.axis_precisions[:] = np.where(
            found.omega.axis_precisions, found.omega.axis_precisions, 1.0
        )
        return np.concatenate([np.tile(moments, n_classes), tail])

    def fixed_point(self, n_classes: int) -> tuple[Floats, kernel.Parameters]:
        """A point that is evaluated at whatever parameters are written into it."""
        front = n_classes * self.sample.entries.n_own
        point = np.zeros(front + self.tail_size(n_classes))
        point[front] = kernel.FIXED
        return point, self.split(point[front:], n_classes)
