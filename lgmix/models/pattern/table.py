"""From a mean formula's matrix to the standardised table that the kernels see."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lgmix.data.basis import orthonormal_basis
from lgmix.data.panel import Panel
from lgmix.errors import InputError
from lgmix.kernels.jit import Floats, Ints
from lgmix.models.matrix_normal.estimates import Units
from lgmix.models.matrix_normal.fit import MAX_CELLS
from lgmix.models.matrix_normal.problem import Table, Terms


def _at_occasions(matrix: Floats, occasion: Ints, n_occasions: int) -> tuple[Floats, np.ndarray]:
    """One row of `matrix` for each occasion, and whether each of its entries is the same for everyone."""
    example = np.zeros((n_occasions, matrix.shape[1]))
    example[occasion] = matrix
    rows, columns = np.nonzero(matrix != example[occasion])
    shared = np.ones(example.shape, bool)
    shared[occasion[rows], columns] = False
    return example, shared


def units_of(matrix: Floats, names: Sequence[str], panel: Panel) -> Units:
    orthonormal_basis(matrix, names, "mean")  # Names collinear terms.
    # Terms that depend on the occasion alone cost nothing per subject, so they are not mixed with the rest.
    shared = _at_occasions(matrix, panel.occasion, len(panel.occasions))[1].all(axis=0)
    basis = np.zeros((len(names), len(names)))
    for block in (np.flatnonzero(shared), np.r_[0, np.flatnonzero(~shared)]):
        basis[np.ix_(block, block)] = orthonormal_basis(
            matrix[:, block], np.take(names, block).tolist(), "mean"
        )
    terms = matrix @ basis
    values = np.where(np.isnan(panel.values), np.nanmean(panel.values, axis=0), panel.values)
    offset = np.linalg.solve(terms.T @ terms, terms.T @ values).astype(float)
    variances = np.mean((values - terms @ offset) ** 2, axis=0)
    if (exact := np.sqrt(variances) <= 1e-12 * abs(values).max(axis=0)).any():
        raise InputError(
            f"`mean` fits {panel.outcome_names[exact.argmax()]!r} exactly, which leaves no variance. "
            "Remove the terms that hold that outcome."
        )
    return Units(basis, offset, math.sqrt(variances.mean()))


def table_of(matrix: Floats, panel: Panel, occasions: Floats, units: Units) -> Table:
    occasion, terms = np.searchsorted(occasions, panel.time), matrix @ units.basis
    outcomes = np.full((panel.n_subjects, len(occasions), panel.values.shape[1]), np.nan)
    outcomes[panel.subject, occasion] = (panel.values - terms @ units.offset) / units.scale
    # Rounding in the product could make equal rows differ, so sharing is read from the formula's own columns.
    example, shared = _at_occasions(matrix, occasion, len(occasions))
    shared = ~(~shared @ (units.basis != 0))
    slots, vectors = np.zeros(shared.shape, np.int64), {np.ones(panel.n_subjects).tobytes(): 0}
    for t, c in np.argwhere(~shared):
        # A missed occasion's terms cancel; using the first visit's keeps a constant covariate in one slot.
        column = terms[panel.offsets[:-1], c]
        column[panel.subject[occasion == t]] = terms[occasion == t, c]
        slots[t, c] = vectors.setdefault(column.tobytes(), len(vectors))
    if len(vectors) > MAX_CELLS:
        raise InputError(f"Occasions x time-varying terms exceeds the limit of {MAX_CELLS}. Shorten `mean`.")
    columns = np.column_stack([np.frombuffer(column) for column in vectors])
    return Table(outcomes, Terms(columns, slots, np.where(shared, example @ units.basis, 1.0)))
