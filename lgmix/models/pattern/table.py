"""From a mean formula's matrix to the standardised table that the kernels see."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from lgmix.data.basis import orthonormal_basis
from lgmix.data.formula import Design
from lgmix.data.panel import Panel
from lgmix.errors import InputError
from lgmix.kernels.jit import Floats, Ints
from lgmix.models.matrix_normal.estimates import Units
from lgmix.models.matrix_normal.fit import MAX_CELLS
from lgmix.models.matrix_normal.problem import Table, Terms


class MeanTerms(NamedTuple):
    """A mean formula's matrix: a row per occasion if it reads only time, and else a row per visit."""

    names: tuple[str, ...]
    matrix: Floats
    rows: Ints | slice  # each visit's
    example: Floats  # one row for each occasion
    shared: np.ndarray  # whether each entry of that row is the same for everyone

    @classmethod
    def of(cls, design: Design, panel: Panel, occasions: Floats) -> MeanTerms:
        occasion, shape = np.searchsorted(occasions, panel.time), (len(occasions), len(design.names))
        shared = np.ones(shape, bool)
        if set(design.columns) <= {panel.time_name}:
            matrix = design.matrix(pd.DataFrame({panel.time_name: occasions}))
            return cls(design.names, matrix, occasion, matrix, shared)
        matrix, example = design.matrix(panel), np.zeros(shape)
        example[occasion] = matrix
        rows, columns = np.nonzero(matrix != example[occasion])
        shared[occasion[rows], columns] = False
        return cls(design.names, matrix, slice(None), example, shared)


def units_of(mean: MeanTerms, panel: Panel) -> Units:
    matrix, names, shared = mean.matrix, mean.names, mean.shared.all(axis=0)
    basis = orthonormal_basis(matrix, names, "mean")  # Names collinear terms.
    if not shared.all():
        # Terms that depend on the occasion alone cost nothing per subject, so they are kept apart.
        basis[:] = 0.0
        for block in (np.flatnonzero(shared), np.r_[0, np.flatnonzero(~shared)]):
            own_names = np.take(names, block).tolist()
            basis[np.ix_(block, block)] = orthonormal_basis(matrix[:, block], own_names, "mean")
    terms, values, missing = matrix @ basis, panel.values, np.isnan(panel.values)
    if missing.any():
        values = np.where(missing, np.nanmean(values, axis=0), values)
    targets = values if isinstance(mean.rows, slice) else np.nanmean(panel.wide(), axis=0)
    offset = np.linalg.solve(terms.T @ terms, terms.T @ targets).astype(float)
    residuals = values - (terms @ offset)[mean.rows]
    variances = np.einsum("ij,ij->j", residuals, residuals) / len(residuals)
    if (
        exact := np.sqrt(variances) <= 1e-12 * np.sqrt(np.einsum("ij,ij->j", targets, targets) / len(targets))
    ).any():
        raise InputError(
            f"`mean` fits {panel.outcome_names[exact.argmax()]!r} exactly, which leaves no variance. "
            "Remove the terms that hold that outcome."
        )
    return Units(basis, offset, math.sqrt(variances.mean()))


def table_of(mean: MeanTerms, panel: Panel, occasions: Floats, units: Units) -> Table:
    occasion, terms = np.searchsorted(occasions, panel.time), mean.matrix @ units.basis
    outcomes = np.full((panel.n_subjects, len(occasions), panel.values.shape[1]), np.nan)
    outcomes[panel.subject, occasion] = (panel.values - (terms @ units.offset)[mean.rows]) / units.scale
    # Rounding in the product could make equal rows differ, so sharing is read from the formula's own columns.
    shared = ~(~mean.shared @ (units.basis != 0))
    slots, vectors = np.zeros(shared.shape, np.int64), {np.ones(panel.n_subjects).tobytes(): 0}
    for t, c in np.argwhere(~shared):
        # A missed occasion's terms cancel; using the first visit's keeps a constant covariate in one slot.
        column = terms[panel.offsets[:-1], c]
        column[panel.subject[occasion == t]] = terms[occasion == t, c]
        slots[t, c] = vectors.setdefault(column.tobytes(), len(vectors))
    if len(vectors) > MAX_CELLS:
        raise InputError(f"Occasions x time-varying terms exceeds the limit of {MAX_CELLS}. Shorten `mean`.")
    columns = np.column_stack([np.frombuffer(column) for column in vectors])
    return Table(outcomes, Terms(columns, slots, np.where(shared, mean.example @ units.basis, 1.0)))
