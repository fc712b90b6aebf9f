"""What missing cells add to the E-step of kernels/moments.py, whose table holds zero in their place.

With P the precision among a subject's missing cells and u the observed cells' pull on them, they have
mean P^-1 u and covariance P^-1, and add (u'P^-1 u + m log 2 pi - log|P|) / 2 to the log density. P is as
banded as the model, so it is factored and inverted within its band. Lanes here run over classes.
For complete data, `None` takes the place of the gaps and none of this is compiled.
"""

import math
from typing import NamedTuple

import numpy as np

from lgmix.kernels.jit import Floats, Indices, Ints, allocating, inlined, routine
from lgmix.kernels.lanes import CHUNK, QUAD, WIDTH, Lanes, like, quads
from lgmix.kernels.linalg import fill
from lgmix.kernels.softmax import log

_PIVOTS_PER_LOG = 16  # Their product cannot overflow.


class Gaps(NamedTuple):
    """Runs of adjacent subjects, within one chunk, who miss the same cells."""

    runs: Ints  # (runs, 4): first subject, last + 1, and the same bounds in `cells`
    chunk_starts: Ints  # each chunk's first run, then the number of runs
    cells: Indices
    reach: Indices  # for each of `cells`, how many of those before it share its band
    bands: Indices  # (D, 2): the cells that share an entry with this one, besides the slots
    entry_of: Indices  # (D, D): the entry of each pair of cells; one past the last where there is none
    n_slots: int  # the leading cells, which are never missing
    room: tuple[int, int, int]  # the most in any chunk: cells of subjects, cells of runs, reach


class GapScratch(NamedTuple):
    """Arrays begin with the group of QUAD classes, and end with its lanes."""

    gaps: Gaps
    forms: Floats
    sums: Floats  # the corrections to the moments
    means: Floats  # of the chunk's missing cells
    factors: Floats  # [cell of a run, 0] is 1 / D, and [cell, n] is L at n places left of the diagonal
    subjects: Floats  # the chunk's terms of the log density, then its posteriors
    spare: Floats


@allocating
def allocate_gaps(gaps: Gaps | None, n_classes: int, n_entries: int) -> GapScratch | None:
    if gaps is None:
        return None
    groups, (n_values, n_cells, reach) = (n_classes + QUAD - 1) // QUAD, gaps.room
    return GapScratch(
        gaps,
        np.zeros((groups, (n_entries + 1) * QUAD)),
        np.zeros((groups, (n_entries + 1) * QUAD)),
        np.empty((groups, n_values * QUAD)),
        np.empty((groups, n_cells, (reach + 1) * QUAD)),
        np.zeros((groups, CHUNK * WIDTH * QUAD)),
        np.empty((reach + 1) * QUAD),
    )


@inlined
def load_forms(scratch: GapScratch, forms: Floats) -> None:
    fill(scratch.sums, 0.0)
    for k in range(len(scratch.forms) * QUAD):
        for j in range(forms.shape[1]):
            scratch.forms[k // QUAD, j * QUAD + k % QUAD] = forms[min(k, len(forms) - 1), j]


@inlined
def _factor(gaps: Gaps, cells: Indices, reach: Indices, forms: Lanes, factors: Lanes, scaled: Lanes) -> Lanes:
    """P = L D L'. Returns log|P|."""
    logdet, product = like(forms, 0.0), like(forms, 1.0)
    for a in range(len(cells)):
        index, width = gaps.entry_of[cells[a]], np.int64(reach[a])
        pivot = -2.0 * forms[index[cells[a]]]
        for n in range(width, 0, -1):
            value = 0.0 - forms[index[cells[a - n]]]
            for further in range(1, width - n + 1):
                value -= scaled[n + further] * factors[a - n, further]
            scaled[n], factors[a, n] = value, value * factors[a - n, 0]
            pivot -= value * factors[a, n]
        factors[a, 0], product = 1.0 / pivot, product * pivot
        if a % _PIVOTS_PER_LOG == _PIVOTS_PER_LOG - 1 or a == len(cells) - 1:
            logdet, product = logdet + log(product), like(forms, 1.0)
    return logdet


@inlined
def _invert(reach: Indices, factors: Lanes, column: Lanes) -> None:
    """Turn the factors into the band of P^-1, from the last cell back (Takahashi's recurrence)."""
    last = len(reach) - 1
    for a in range(len(reach) - 1, -1, -1):
        while last - reach[last] > a:
            last -= 1
        for n in range(1, last - a + 1):
            column[n] = factors[a + n, n]
        for n in range(1, last - a + 1):
            value = like(column, 0.0)
            for other in range(1, last - a + 1):
                value -= column[other] * factors[a + max(n, other), abs(n - other)]
            factors[a + n, n] = value
            factors[a, 0] -= column[n] * value


@inlined
def _pull(gaps: Gaps, cell: int, forms: Lanes, subject: Floats) -> Lanes:
    index, pull = gaps.entry_of[cell], like(forms, 0.0)
    for low, high in ((np.uint32(0), np.uint32(gaps.n_slots)), (gaps.bands[cell, 0], gaps.bands[cell, 1])):
        for b in range(low, high):
            pull += forms[index[b]] * subject[b * np.uint32(WIDTH)]
    return pull


@routine
def _impute(scratch: GapScratch, table: Floats, chunk: int, group: int) -> None:
    gaps, forms, terms = scratch.gaps, quads(scratch.forms)[group], quads(scratch.subjects)[group]
    means, factors = quads(scratch.means)[group], quads(scratch.factors)[group]
    fill(scratch.subjects[group], 0.0)
    for run in range(gaps.chunk_starts[chunk], gaps.chunk_starts[chunk + 1]):
        low, high = gaps.runs[run, 2], gaps.runs[run, 3]
        cells, reach = gaps.cells[low:high], gaps.reach[low:high]
        logdet = _factor(gaps, cells, reach, forms, factors, quads(scratch.spare))
        for i in range(gaps.runs[run, 0], gaps.runs[run, 1]):
            subject, term = table[i // WIDTH, i % WIDTH :], len(cells) * math.log(2 * math.pi) - logdet
            for a in range(len(cells)):
                value = _pull(gaps, cells[a], forms, subject)
                for n in range(1, reach[a] + 1):
                    value -= factors[a, n] * means[np.uint64(a - n)]
                means[a] = value
            for a in range(len(cells)):
                term += means[a] * means[a] * factors[a, 0]
                means[a] *= factors[a, 0]
            for a in range(len(cells) - 1, 0, -1):
                for n in range(1, reach[a] + 1):
                    means[np.uint64(a - n)] -= factors[np.uint64(a), n] * means[np.uint64(a)]
            terms[i % (CHUNK * WIDTH)], means = 0.5 * term, means[len(cells) :]
        factors = factors[len(cells) :]


@routine
def _weigh(scratch: GapScratch, table: Floats, chunk: int, group: int) -> None:
    gaps, sums, weights = scratch.gaps, quads(scratch.sums)[group], quads(scratch.subjects)[group]
    means, factors = quads(scratch.means)[group], quads(scratch.factors)[group]
    for run in range(gaps.chunk_starts[chunk], gaps.chunk_starts[chunk + 1]):
        low, high = gaps.runs[run, 2], gaps.runs[run, 3]
        cells, reach, count = gaps.cells[low:high], gaps.reach[low:high], like(sums, 0.0)
        for i in range(gaps.runs[run, 0], gaps.runs[run, 1]):
            subject, weight = table[i // WIDTH, i % WIDTH :], weights[i % (CHUNK * WIDTH)]
            for a in range(len(cells)):
                index, weighted, band = gaps.entry_of[cells[a]], weight * means[a], gaps.bands[cells[a]]
                for first, stop in ((np.uint32(0), np.uint32(gaps.n_slots)), (band[0], band[1])):
                    for b in range(first, stop):
                        sums[index[b]] += weighted * subject[b * np.uint32(WIDTH)]
                for b in range(np.uint64(a - reach[a]), np.uint64(a + 1)):
                    sums[index[cells[b]]] += weighted * means[b]
            count, means = count + weight, means[len(cells) :]
        _invert(reach, factors, quads(scratch.spare))
        for a in range(len(cells)):
            for n in range(reach[a] + 1):
                sums[gaps.entry_of[cells[a], cells[a - n]]] += count * factors[a, n]
        factors = factors[len(cells) :]


@inlined
def impute(scratch: GapScratch | None, table: Floats, chunk: int, base: int, joint: Floats) -> float:
    """Write the gaps' terms of a chunk's log densities, less those of class `base`, whose sum is returned."""
    taken = 0.0
    if scratch is not None:
        for group in range(len(scratch.forms)):
            _impute(scratch, table, chunk, group)
        for i in range(joint.shape[1]):
            common = scratch.subjects[base // QUAD, i * QUAD + base % QUAD]
            taken += common
            for k in range(len(joint)):
                joint[k, i] = scratch.subjects[k // QUAD, i * QUAD + k % QUAD] - common
    return taken


@inlined
def weigh_imputed(scratch: GapScratch | None, table: Floats, chunk: int, posterior: Floats) -> None:
    """Gather what the imputed cells of a chunk add to the moments."""
    if scratch is not None:
        for k in range(len(posterior)):
            for i in range(posterior.shape[1]):
                scratch.subjects[k // QUAD, i * QUAD + k % QUAD] = posterior[k, i]
        for group in range(len(scratch.forms)):
            _weigh(scratch, table, chunk, group)


@inlined
def add_corrections(scratch: GapScratch | None, n_classes: int, image: Floats) -> None:
    if scratch is not None:
        size = scratch.sums.shape[1] // QUAD - 1
        for k in range(n_classes):
            for j in range(size):
                image[k * size + j] += scratch.sums[k // QUAD, j * QUAD + k % QUAD]
