"""The growth mixture on any visits."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from lgmix.data.panel import Panel
from lgmix.kernels import growth as kernel
from lgmix.kernels.blas import serial_blas
from lgmix.kernels.em import COLLAPSED, RUNNING
from lgmix.kernels.growth_arrays import BLOCK, Data
from lgmix.kernels.jit import Floats, Ints
from lgmix.kernels.lanes import WIDTH, padded, tiled
from lgmix.kernels.quasi_newton import ascend
from lgmix.kernels.threads import count_parts, map_calls
from lgmix.models.growth.designs import ROWS_AT_ONCE, Designs, Units
from lgmix.models.growth.parameters import Parameters, Shape, index_of, pack, unpack
from lgmix.models.problem import EVERY_KIND, NO_POSTERIOR, Effort, Features, Problem, Runs, Solution

_NO_GUIDES = np.zeros((0, 0, 0))
_MANY_COMMON = 5  # terms


def shape_of(designs: Designs) -> Shape:
    model, n_common = designs.model, len(designs.mean_names) - designs.n_own
    counts = (
        designs.n_own,
        n_common,
        len(designs.random_names),
        len(designs.membership_names),
        len(designs.occasions),
    )
    return Shape(*counts, model.covariance, model.residual, model.latent_basis)


class GeneralProblem(Problem):
    effort = Effort(EVERY_KIND, starts=4, scouting_steps=20, finalists=1, rounds=3)

    def __init__(
        self, shape: Shape, subjects: Floats, products: Floats, visits: Floats, time_column: Floats
    ) -> None:
        """`subjects` and `products` have a row per subject, and `visits` is tiled: see `Data`."""
        self.shape, self.n_subjects, self._tables = shape, len(subjects), (subjects, products)
        self.data = Data(
            tiled(subjects), tiled(products[:, : 0 if visits.size else None]), visits, time_column
        )
        self._held: tuple[bytes, GeneralProblem] | None = None
        self.cost = products.shape[1] * (16 + 4 * shape.n_occasions)

    @classmethod
    @serial_blas()
    def of(
        cls, designs: Designs, units: Units, panel: Panel, matrices: tuple[Floats, Floats] | None = None
    ) -> GeneralProblem:
        (random, mean), time_column = matrices or designs.matrices(panel), designs.time_column(units)
        size, n_occasions, n_subjects = len(time_column), len(designs.occasions), panel.n_subjects
        pairs = [(a, b) for a in range(size) for b in range(a + 1)]
        products = np.empty((len(pairs), n_subjects))
        visits = padded(np.broadcast_to(0.0, (-(-n_subjects // WIDTH), size, n_occasions * WIDTH)))
        step = max(ROWS_AT_ONCE * n_subjects // panel.n_rows, 1)

        def fill(first: int) -> None:
            offsets = panel.offsets[first : first + step + 1]
            own = slice(offsets[0], offsets[-1])
            rows = designs.standard_rows(units, random[own], mean[own], panel.values[own, 0])
            for entry, (a, b) in enumerate(pairs):
                products[entry, first : first + step] = np.add.reduceat(
                    rows[a] * rows[b], offsets[:-1] - own.start
                )
            if n_occasions:
                tile, lane = np.divmod(panel.subject[own], WIDTH)
                visits[tile, :, designs.occasion_of(panel.time[own]) * WIDTH + lane] = rows.T

        map_calls(fill, range(0, n_subjects, step), 10 * len(products) * panel.n_rows)
        subjects = np.column_stack([np.diff(panel.offsets), designs.subject_terms(panel) @ units.membership])
        return cls(shape_of(designs), subjects, products.T, visits, time_column)

    def subset(self, subjects: Ints) -> GeneralProblem:
        terms, products = (table[subjects] for table in self._tables)
        n_tiles, size, width = self.data.visits.shape
        visits = self.data.visits.reshape(n_tiles, size * width // WIDTH, WIDTH)
        visits = tiled(visits[subjects // WIDTH, :, subjects % WIDTH])
        return GeneralProblem(
            self.shape, terms, products, visits.reshape(len(visits), size, width), self.data.time_column
        )

    def carried(self, point: Floats, subset: Problem, n_classes: int) -> Floats:
        return pack(self.parameters(point, n_classes).off_boundary(), self.shape)

    @cached_property
    def _own_curves(self) -> tuple[Floats, Floats]:
        """Each subject's least-squares curve, shrunk by a tenth of a visit, and its residual squares."""
        size, products = len(self.data.time_column), self._tables[1]
        place = np.zeros((size, size), np.int64)
        place[np.tril_indices(size)] = np.arange(products.shape[1])
        own = slice(-1 - self.shape.n_common - self.shape.n_own, -1 - self.shape.n_common)
        gram, cross = products[:, np.maximum(place, place.T)[own, own]], products[:, place[-1, own]]
        shrunk = gram + 0.1 * np.eye(self.shape.n_own)
        curves = np.asarray(np.linalg.solve(shrunk, cross[:, :, None])[:, :, 0], np.float64)
        return curves, products[:, -1] - (curves * cross).sum(axis=1)

    @cached_property
    def features(self) -> Features:
        curves, squares = self._own_curves
        if self.shape.residual.startswith("class"):
            curves = np.column_stack([curves, np.sqrt(abs(squares) / self._tables[0][:, 0])])
        return Features(curves)

    def start(self, posteriors: Floats, parent: Solution | None, steps: int, tolerance: float) -> Runs:
        n_classes, shape = posteriors.shape[1], self.shape
        if parent:
            # Each class begins as a copy of the old class that gave it most of its subjects.
            sources = (posteriors @ parent.posterior.T).argmax(axis=2)
            old, sizes = unpack(parent.point, shape, n_classes - 1), parent.posterior.sum(axis=1)
        else:
            sources, old, sizes = np.zeros(posteriors.shape[:2], np.int64), self._first_guess(), np.ones(1)
        begin = old.take(sources)
        begin.logits[..., 0] += np.log((posteriors.sum(axis=2) + 1e-3) / (sizes[sources] + 1e-3))
        points = pack(begin.off_boundary(), shape)
        if not parent or shape.n_common < _MANY_COMMON or steps > self.effort.scouting_steps:
            return self._run(points, n_classes, posteriors, steps, tolerance, NO_POSTERIOR)
        # A step costs the square of the terms, so scouts keep the parent's common coefficients.
        moving = np.delete(np.arange(points.shape[1]), index_of(shape, n_classes)[0].means[0, shape.n_own :])
        narrow = self._holding(old.means[0, shape.n_own :])
        runs = narrow._run(points.take(moving, axis=1), n_classes, posteriors, steps, tolerance, NO_POSTERIOR)
        points[:, moving] = runs.points
        return Runs(points, runs.objectives, np.where(runs.states == COLLAPSED, COLLAPSED, RUNNING))

    @serial_blas()
    def _holding(self, common: Floats) -> GeneralProblem:
        """The problem without X, for the outcome y - X common."""
        if (held := self._held) and held[0] == common.tobytes():
            return held[1]
        (subjects, products), size = self._tables, len(self.data.time_column)
        narrowing = np.delete(np.eye(size), np.s_[-1 - len(common) : -1], axis=0)
        narrowing[-1, -1 - len(common) : -1] = -common
        (a, b), (c, d) = np.tril_indices(len(narrowing)), np.tril_indices(size)
        first, second = narrowing[a], narrowing[b]
        pairs = first[:, c] * second[:, d] + first[:, d] * second[:, c] * (c != d)
        problem = GeneralProblem(
            self.shape._replace(n_common=0),
            subjects,
            products @ pairs.T,
            narrowing @ self.data.visits,
            narrowing @ self.data.time_column,
        )
        self._held = common.tobytes(), problem
        return problem

    def _first_guess(self) -> Parameters:
        shape, q = self.shape, self.shape.n_random
        noise = max(self._own_curves[1].sum() / self._tables[0][:, 0].sum(), 1e-8) if q else 1.0
        means, logits = np.zeros((1, shape.n_own + shape.n_common)), np.zeros((1, shape.n_membership))
        log_noise = np.full((1, max(shape.n_occasions, 1)), np.log(noise))
        return Parameters(
            means, logits, np.diag(0.7 / np.arange(1, q + 1))[None], log_noise, np.zeros(shape.n_occasions)
        )

    def _run(
        self, points: Floats, n_classes: int, guides: Floats, steps: int, tolerance: float, posterior: Floats
    ) -> Runs:
        index = index_of(self.shape, n_classes)[0]
        return Runs(
            points,
            *kernel.run(self.data, index, points, guides, steps, tolerance, posterior, kernel.NO_PROBE),
        )

    def climb(
        self, points: Floats, n_classes: int, steps: int, tolerance: float, posterior: Floats = NO_POSTERIOR
    ) -> Runs:
        # BFGS pays little for more digits, and a loose stop can mistake a plateau for a maximum.
        tolerance /= 10
        work = n_classes * self.n_subjects * self.cost
        if (n_parts := count_parts(work, self.n_subjects // (BLOCK * WIDTH))) == 1:
            return self._run(points, n_classes, _NO_GUIDES, steps, tolerance, posterior)

        def evaluate(
            _: None, point: Floats, guide: Floats, gradient: Floats, information: Floats
        ) -> tuple[float, bool]:
            probes = [
                kernel.Probe(part, n_parts, np.empty_like(gradient), np.empty_like(information))
                for part in range(n_parts)
            ]
            logliks, states = zip(
                *map_calls(
                    lambda probe: self._probe(point, n_classes, _NO_GUIDES, probe, posterior), probes, work
                ),
                strict=True,
            )
            gradient[:], information[:] = (
                sum(probe.gradient for probe in probes),
                sum(probe.information for probe in probes),
            )
            return sum(logliks), COLLAPSED in states

        with np.errstate(all="ignore"):
            return Runs(points, *ascend.py_func(evaluate, None, points, _NO_GUIDES, steps, tolerance))

    def _probe(
        self, point: Floats, n_classes: int, guide: Floats, probe: kernel.Probe, posterior: Floats
    ) -> tuple[float, int]:
        index = index_of(self.shape, n_classes)[0]
        logliks, states = kernel.run(self.data, index, point[None], guide, 0, 0.0, posterior, probe)
        return logliks[0], states[0]

    def given(self, posterior: Floats, point: Floats) -> Floats:
        """With the posterior held fixed: the gradient, then the flattened log joint densities."""
        probe = kernel.NO_PROBE._replace(gradient=np.empty(len(point)))
        rows = np.empty((2 * len(posterior), posterior.shape[1]))
        self._probe(point, len(posterior), posterior[None], probe, rows)
        return np.concatenate([probe.gradient, rows[len(posterior) :].ravel()])

    def pulls(self, point: Floats, n_classes: int) -> Floats:
        """(K, q, N): Z'V^-1 r for each class and subject."""
        rows = np.empty((n_classes * (2 + self.shape.n_random), len(self.data.subjects) * WIDTH))
        self.climb(point[None].copy(), n_classes, 1, 0.0, rows)
        return rows[2 * n_classes :].reshape(n_classes, self.shape.n_random, rows.shape[1])[
            :, :, : self.n_subjects
        ]

    def parameters(self, point: Floats, n_classes: int) -> Parameters:
        return unpack(point, self.shape, n_classes)
