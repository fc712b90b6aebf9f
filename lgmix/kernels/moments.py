"""The E-step of every model whose log density is a quadratic form in a subject's vector v.

v[0] is 1, so the form holds the class's weight and mean too, and the expected sums of v v' are all that
an M-step needs. Forms and sums are lists over the entries of v v' that a model uses.
"""

import math
from typing import NamedTuple

import numpy as np

from lgmix.kernels.gaps import (
    Gaps,
    GapScratch,
    add_uncertainty,
    allocate_gaps,
    impute,
    load_forms,
    weigh_uncertainty,
)
from lgmix.kernels.jit import Floats, Indices, allocating, inlined, kernel, reordered, routine, template
from lgmix.kernels.lanes import CHUNK, WIDTH, Lanes, if_less, like, maximum, tiles, total
from lgmix.kernels.linalg import copy, fill, inner
from lgmix.kernels.softmax import TAME, normalise_tiles

# Single precision is used while its rounding is expected to stay under this share of the tolerance.
_ROUNDING, _SHARE = 2.0**-24, 0.1


class Entries(NamedTuple):
    """The entries of v v' in use: part of the upper triangle, by rows. Entry 0 is the count."""

    rows: Indices
    columns: Indices
    row_starts: Indices
    n_own: int  # The first so many, which are whole rows, can differ between the classes' forms.
    totals: Floats  # each entry's sum over the subjects
    sizes: Floats  # and its typical size in one


class Sample(NamedTuple):
    table: Floats  # (tiles, D x WIDTH), zero in any gaps
    single: Floats  # the same in single precision, unless there are gaps
    entries: Entries
    gaps: Gaps | None
    part: int = 0  # A step can take every so many chunks. The parts' moments and log-likelihoods add up.
    n_parts: int = 1


class Room(NamedTuple):
    """Scratch in one precision."""

    forms: Floats  # (K, own entries)
    joint: Floats  # (K, CHUNK tiles)
    spare: Floats  # (CHUNK tiles,)
    filled: Floats  # (K + 1, CHUNK, D tiles): each class's own imputation


class Scratch(NamedTuple):
    double: Room
    single: Room
    gaps: GapScratch | None


@allocating
def _room(table: Floats, n_classes: int, n_own: int, has_gaps: bool) -> Room:
    length = CHUNK * WIDTH * 8 // table.itemsize
    return Room(
        np.empty((n_classes, n_own), table.dtype),
        np.empty((n_classes, length), table.dtype),
        np.empty(length, table.dtype),
        np.empty((n_classes + 1, CHUNK * has_gaps, table.shape[1]), table.dtype),
    )


@template
def allocate(n_classes: int, sample: Sample) -> Scratch:
    size, has_gaps = sample.entries.n_own, np.bool_(sample.gaps is not None)
    return Scratch(
        _room(sample.table, n_classes, size, has_gaps),
        _room(sample.single, n_classes, size, has_gaps),
        allocate_gaps(sample.gaps, n_classes, size),
    )


@inlined
def _add_moments(values: Lanes, weights: Lanes, entries: Entries, weighted: Lanes, sums: Floats) -> None:
    for a in range(entries.rows[entries.n_own - 1] + 1):
        j, stop = entries.row_starts[a], entries.row_starts[a + 1]
        first, b = like(values, 0.0), entries.columns[j]
        for tile in range(len(values)):
            weighted[tile] = weights[tile] * values[tile, a]
            first += weighted[tile] * values[tile, b]
        sums[j] += total(first)
        # Two entries at a time share their loads.
        for left in range(j + 1, stop, 2):
            right = left + 1 if left + 1 < stop else left
            b, c = entries.columns[left], entries.columns[right]
            first, second = like(values, 0.0), like(values, 0.0)
            for tile in range(len(values)):
                first += weighted[tile] * values[tile, b]
                second += weighted[tile] * values[tile, c]
            sums[left] += total(first)
            if right != left:
                sums[right] += total(second)


@inlined
def _write_forms(values: Lanes, entries: Entries, coefficients: Floats, add: bool, joint: Lanes) -> bool:
    """Returns whether they are tame."""
    highest = like(values, 0.0)
    # Two tiles at a time, since one sum would wait for its own last term.
    for low in range(0, len(values), 2):
        high = min(low + 1, len(values) - 1)
        these, those = values[low], values[high]
        first, second = (joint[low], joint[high]) if add else (like(values, 0.0), like(values, 0.0))
        for a in range(entries.rows[entries.n_own - 1] + 1):
            this_row, that_row = like(values, 0.0), like(values, 0.0)
            for j in range(entries.row_starts[a], entries.row_starts[a + 1]):
                this_row += coefficients[j] * these[entries.columns[j]]
                that_row += coefficients[j] * those[entries.columns[j]]
            first += this_row * these[a]
            second += that_row * those[a]
        joint[low], joint[high], highest = first, second, maximum(highest, maximum(first, second))
    return total(if_less(highest, TAME, 0.0, 1.0)) == 0.0


@kernel
def weighted_moments(table: Floats, entries: Entries, posteriors: Floats, points: Floats) -> None:
    """Add to the front of each of `points` the moments under one of `posteriors` (starts, K, N)."""
    values, weights = tiles(table), tiles(posteriors)
    room = np.zeros(CHUNK * WIDTH)
    for start in range(len(points)):
        for low in range(0, len(values), CHUNK):
            for k in range(weights.shape[1]):
                chunk, sums = values[low : low + CHUNK], points[start, k * entries.n_own :]
                _add_moments(chunk, weights[start, k, low:], entries, tiles(room), sums)
    room[0] = 0.0  # Keeps the buffer alive while its view is in use.


@routine
def _pass(
    table: Floats, sample: Sample, gaps: GapScratch | None, forms: Floats, base: int, room: Room,
    image: Floats, posterior: Floats,
) -> float:  # fmt: skip
    """The moments and log-likelihood. Without gaps, all is relative to class `base`, which is left out."""
    (n_classes, size), length, entries = room.forms.shape, room.joint.shape[1], sample.entries
    for k in range(n_classes):
        copy(forms[k, :size], room.forms[k])
    fill(image[: n_classes * size], 0.0)
    loglik, joint, spare, filled = 0.0, tiles(room.joint), tiles(room.spare), tiles(room.filled)
    for low in range(sample.part * CHUNK, len(table), sample.n_parts * CHUNK):
        chunk, first = table[low : low + CHUNK], low // CHUNK * length
        values, tame, imputed = tiles(chunk), np.bool_(gaps is None), False
        if gaps is not None:
            imputed = impute(gaps, chunk, first, room.filled, room.joint)
        for k in range(n_classes):
            if gaps is not None or k != base:
                own = filled[k, : len(values)] if imputed else values
                tame &= _write_forms(own, entries, room.forms[k], gaps is not None, joint[k])
        if gaps is None and not tame:
            fill(room.joint[base], 0.0)
        loglik += normalise_tiles(joint, values, base, tame, spare)
        if gaps is not None:
            weigh_uncertainty(gaps, first, room.joint)
        for k in range(n_classes):
            if gaps is not None or k != base:
                own = filled[k, : len(values)] if imputed else values
                _add_moments(own, joint[k], entries, spare, image[k * size :])
        for k in range(len(posterior)):
            target = posterior[k, first : first + length]
            copy(room.joint[k, : len(target)], target)
    # Rounding the forms would shift every subject alike, so its first-order effect is put back.
    for k in range(n_classes):
        sums = image[k * size : (k + 1) * size]
        loglik += inner(sums, forms[k]) - inner(sums, room.forms[k])
    return loglik


@reordered
def _rounding_error(entries: Entries, forms: Floats) -> float:
    """Of the log-likelihood in single precision: its terms' errors add up as independent ones."""
    worst = 0.0
    for k in range(len(forms)):
        squares = 1.0
        for j in range(entries.n_own):
            squares += (forms[k, j] * entries.sizes[j]) ** 2
        worst = max(worst, squares)
    return _ROUNDING * math.sqrt(worst * entries.totals[0])


@template
def expect(
    sample: Sample,
    forms: Floats,
    largest: int,
    tolerance: float,
    scratch: Scratch,
    image: Floats,
    posterior: Floats,
) -> float:
    """Write the expected moments to the front of `image`, fill `posterior` unless it is empty, and
    return the log-likelihood, well within `tolerance`. `forms` (K, entries) is overwritten.

    Without gaps the `largest` class costs nothing: the other forms are taken relative to
    its own, and its moments are what the others leave of the totals.
    """
    entries, size, loglik = sample.entries, sample.entries.n_own, 0.0
    gaps, base = scratch.gaps, np.int64(largest)  # A literal would get a compilation of its own.
    if gaps is None:
        loglik = inner(forms[base], entries.totals) / sample.n_parts
        for j in range(size):
            common = forms[base, j]
            for k in range(len(forms)):
                forms[k, j] -= common
    load_forms(gaps, forms)
    if _rounding_error(entries, forms) < _SHARE * tolerance:
        loglik += _pass(sample.single, sample, gaps, forms, base, scratch.single, image, posterior)
    else:
        loglik += _pass(sample.table, sample, gaps, forms, base, scratch.double, image, posterior)
    if gaps is None:
        for j in range(size):
            left = entries.totals[j] / sample.n_parts
            for k in range(len(forms)):
                left -= image[k * size + j]
            image[base * size + j] = left
    add_uncertainty(gaps, len(forms), image)
    return loglik
