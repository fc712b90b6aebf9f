"""Missing cells in the E-step of kernels/moments.py, whose table holds zero in their place.

With P the precision among a subject's missing cells and u the observed cells' pull on them, they have
mean P^-1 u and covariance P^-1. Each class fills in that mean, which makes its form the marginal log
density but for (m log 2 pi - log|P|) / 2. P is as banded as the model, so it is factored and inverted
within its band, for QUAD classes at once. For complete data the gaps are None, and none of this compiles.
"""

import math
from typing import NamedTuple

import numpy as np

from lgmix.kernels.jit import Floats, Indices, Ints, allocating, inlined, routine, template
from lgmix.kernels.lanes import CHUNK, QUAD, WIDTH, Lanes, like, quads, tiles
from lgmix.kernels.linalg import copy, fill
from lgmix.kernels.softmax import log

SPAN = CHUNK * WIDTH  # The subjects in a chunk, which with gaps is in double precision.
_PIVOTS_PER_LOG = 16  # Their product cannot overflow.
_WORTH_A_TILE = 6  # Subjects with the same gaps; fewer are filled in one by one.


FIRST, STOP, FIRST_CELL, STOP_CELL, STOP_SEEN = range(5)  # The columns of `Gaps.runs`.


class Gaps(NamedTuple):
    """Runs of adjacent subjects, within one span, who miss the same cells."""

    runs: Ints  # (runs, 5): first subject, last + 1, the same bounds in `cells`, last observed cell + 1
    span_starts: Ints  # each span's first run
    cells: Indices
    reach: Indices  # for each of `cells`, how many of those before it share its band
    bands: Indices  # (D, 2): the cells that share an entry with this one, besides the slots
    entry_of: Indices  # (D, D): the entry of each pair of cells; one past the last where there is none
    n_slots: int  # the leading cells, which are never missing
    room: tuple[int, int]  # the most `cells` in a chunk, and the longest reach


class GapScratch(NamedTuple):
    """The first three begin with the group of QUAD classes, and end with its lanes."""

    forms: Floats
    sums: Floats  # what the cells' variation about their means adds to the moments
    factors: Floats  # [cell of a run, 0] is 1 / D, and [cell, n] is L at n places left of the diagonal
    spare: Floats  # (D x QUAD,)
    gaps: Gaps


@allocating
def allocate_gaps(gaps: Gaps | None, n_classes: int, n_entries: int) -> GapScratch | None:
    if gaps is None:
        return None
    groups, (n_cells, reach) = (n_classes + QUAD - 1) // QUAD, gaps.room
    return GapScratch(
        np.zeros((groups, (n_entries + 1) * QUAD)),
        np.zeros((groups, (n_entries + 1) * QUAD)),
        np.empty((groups, n_cells, (reach + 1) * QUAD)),
        np.zeros(len(gaps.bands) * QUAD),
        gaps,
    )


@inlined
def load_forms(scratch: GapScratch | None, forms: Floats) -> None:
    if scratch is None:
        return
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
def _solve(gaps: Gaps, run: Ints, forms: Lanes, factors: Lanes, subject: Lanes, means: Lanes) -> None:
    """The missing cells' means, for lanes of classes and one subject, or one class and lanes of subjects."""
    cells, reach = gaps.cells[run[FIRST_CELL] : run[STOP_CELL]], gaps.reach[run[FIRST_CELL] : run[STOP_CELL]]
    for a in range(len(cells)):
        entry_of, band, value = gaps.entry_of[cells[a]], gaps.bands[cells[a]], like(means, 0.0)
        for b in range(gaps.n_slots):
            value += forms[entry_of[b]] * subject[b]
        for b in range(band[0], min(band[1], np.uint32(run[STOP_SEEN]))):
            value += forms[entry_of[b]] * subject[b]
        for n in range(reach[a], 0, -1):
            value -= factors[a, np.uint64(n)] * means[np.uint64(a - n)]
        means[a] = value
    for a in range(len(cells)):
        means[a] *= factors[a, 0]
    for a in range(len(cells) - 1, 0, -1):
        mean, row = means[a], factors[a]
        for n in range(1, reach[a] + 1):
            means[np.uint64(a - n)] -= row[np.uint64(n)] * mean


@template
def _runs_in(gaps: Gaps, first: int, length: int) -> Ints:
    return gaps.runs[gaps.span_starts[first // SPAN] : gaps.span_starts[(first + length) // SPAN]]


@routine
def impute(scratch: GapScratch, chunk: Floats, first: int, filled: Floats, joint: Floats) -> bool:
    """Fill each class's copy of the chunk that begins at subject `first`, and start its log densities.

    Returns whether the chunk has gaps. The last of `filled` is spare.
    """
    gaps, spare, width = scratch.gaps, scratch.spare, joint.shape[1] // CHUNK
    runs, values, copies = _runs_in(gaps, first, joint.shape[1]), tiles(chunk), tiles(filled)
    fill(joint, 0.0)
    for k in range(len(joint) if len(runs) else 0):
        for tile in range(len(values)):
            for a in range(values.shape[1]):
                copies[k, tile, a] = values[tile, a]
    for group in range(len(scratch.forms)):
        forms, factors, n_lanes = (
            scratch.forms[group],
            scratch.factors[group],
            min(QUAD, len(joint) - group * QUAD),
        )
        targets = filled[group * QUAD :]
        for run in runs:
            cells, low, stop = (
                gaps.cells[run[FIRST_CELL] : run[STOP_CELL]],
                run[FIRST] - first,
                run[STOP] - first,
            )
            logdet = _factor(
                gaps,
                cells,
                gaps.reach[run[FIRST_CELL] : run[STOP_CELL]],
                quads(forms),
                quads(factors),
                quads(spare),
            )
            quads(spare)[0] = 0.5 * (len(cells) * math.log(2 * math.pi) - logdet)
            for lane in range(n_lanes):
                fill(joint[group * QUAD + lane, low:stop], spare[lane])
            while low < stop:
                tile, place = low // width, low % width
                count = min(stop - low, width - place)
                if count >= _WORTH_A_TILE:
                    for lane in range(n_lanes):
                        _solve(
                            gaps, run, forms[lane::QUAD], factors[:, lane::QUAD], values[tile], copies[-1, 0]
                        )
                        for a in range(len(cells)):
                            means = filled[-1, 0, a * width + place :]
                            copy(means[:count], targets[lane, tile, cells[a] * width + place :])
                else:
                    count = 1
                    _solve(gaps, run, quads(forms), quads(factors), chunk[tile, place::width], quads(spare))
                    for lane in range(n_lanes):
                        target = targets[lane, tile, place:]
                        for a in range(len(cells)):
                            target[cells[a] * np.uint64(width)] = spare[a * QUAD + lane]
                low += count
            factors = factors[len(cells) :]
    return len(runs) > 0


@routine
def weigh_uncertainty(scratch: GapScratch, first: int, posterior: Floats) -> None:
    """Gather the covariances of the cells that `impute` has just filled in."""
    gaps, spare = scratch.gaps, scratch.spare
    for group in range(len(scratch.forms)):
        sums, factors = quads(scratch.sums)[group], quads(scratch.factors)[group]
        for run in _runs_in(gaps, first, posterior.shape[1]):
            cells, reach = (
                gaps.cells[run[FIRST_CELL] : run[STOP_CELL]],
                gaps.reach[run[FIRST_CELL] : run[STOP_CELL]],
            )
            for lane in range(min(QUAD, len(posterior) - group * QUAD)):
                spare[lane] = 0.0
                for i in range(np.uint64(run[FIRST] - first), np.uint64(run[STOP] - first)):
                    spare[lane] += posterior[group * QUAD + lane, i]
            count = quads(spare)[0]
            _invert(reach, factors, quads(spare))
            for a in range(len(cells)):
                for n in range(reach[a] + 1):
                    sums[gaps.entry_of[cells[a], cells[a - n]]] += count * factors[a, n]
            factors = factors[len(cells) :]


@inlined
def add_uncertainty(scratch: GapScratch | None, n_classes: int, image: Floats) -> None:
    if scratch is None:
        return
    size = scratch.sums.shape[1] // QUAD - 1
    for k in range(n_classes):
        for j in range(size):
            image[k * size + j] += scratch.sums[k // QUAD, j * QUAD + k % QUAD]
