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
    add_corrections,
    allocate_gaps,
    impute,
    load_forms,
    weigh_imputed,
)
from lgmix.kernels.jit import Floats, Indices, allocating, inlined, kernel, routine, template
from lgmix.kernels.lanes import CHUNK, WIDTH, Lanes, if_less, like, maximum, tiles, total
from lgmix.kernels.linalg import inner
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
    single: Floats  # the same in single precision; unused with gaps
    entries: Entries
    gaps: Gaps | None


class Room(NamedTuple):
    """Scratch in one precision."""

    forms: Floats  # (K, own entries)
    joint: Floats  # (K, CHUNK tiles)
    spare: Floats  # (CHUNK tiles,)


class Scratch(NamedTuple):
    double: Room
    single: Room
    gaps: GapScratch | None


@allocating
def allocate(n_classes: int, sample: Sample) -> Scratch:
    size, length = sample.entries.n_own, CHUNK * WIDTH
    return Scratch(
        Room(np.empty((n_classes, size)), np.empty((n_classes, length)), np.empty(length)),
        Room(
            np.empty((n_classes, size), np.float32),
            np.empty((n_classes, 2 * length), np.float32),
            np.empty(2 * length, np.float32),
        ),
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
    for tile in range(len(values)):
        form = joint[tile] if add else like(values, 0.0)
        for a in range(entries.rows[entries.n_own - 1] + 1):
            row = like(values, 0.0)
            for j in range(entries.row_starts[a], entries.row_starts[a + 1]):
                row += coefficients[j] * values[tile, entries.columns[j]]
            form += row * values[tile, a]
        joint[tile], highest = form, maximum(highest, form)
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


@template
def _pass(
    table: Floats, entries: Entries, gaps: GapScratch | None, forms: Floats, base: int, room: Room,
    image: Floats, posterior: Floats,
) -> float:  # fmt: skip
    """The other classes' moments, and the log-likelihood, both relative to class `base`."""
    n_classes, size = room.forms.shape
    for k in range(n_classes):
        for j in range(size):
            room.forms[k, j], image[k * size + j] = forms[k, j] - forms[base, j], 0.0
    loglik, joint, spare = 0.0, tiles(room.joint), tiles(room.spare)
    for low in range(0, len(table), CHUNK):
        values, tame = tiles(table)[low : low + CHUNK], np.bool_(True)
        loglik += impute(gaps, table, low // CHUNK, base, room.joint)
        for k in range(n_classes):
            if k != base:
                tame &= _write_forms(values, entries, room.forms[k], gaps is not None, joint[k])
        loglik += normalise_tiles(joint, values, base, tame, spare)
        weigh_imputed(gaps, table, low // CHUNK, room.joint)
        for k in range(n_classes):
            if k != base:
                _add_moments(values, joint[k], entries, spare, image[k * size :])
        first = low // CHUNK * room.joint.shape[1]
        for k in range(len(posterior)):
            target = posterior[k, first : first + room.joint.shape[1]]
            for i in range(len(target)):
                target[i] = room.joint[k, i]
    # Rounding the forms would shift every subject alike, so its first-order effect is put back.
    for k in range(n_classes):
        for j in range(size):
            loglik += (forms[k, j] - forms[base, j] - room.forms[k, j]) * image[k * size + j]
    return loglik


@inlined
def _rounding_error(entries: Entries, forms: Floats, base: int) -> float:
    """Of the log-likelihood in single precision: its terms' errors add up as independent ones."""
    worst = 0.0
    for k in range(len(forms)):
        squares = 1.0
        for j in range(entries.n_own):
            squares += ((forms[k, j] - forms[base, j]) * entries.sizes[j]) ** 2
        worst = max(worst, squares)
    return _ROUNDING * math.sqrt(worst * entries.totals[0])


@routine
def expect(
    sample: Sample, gaps: GapScratch | None, forms: Floats, base: int, tolerance: float, scratch: Scratch,
    image: Floats, posterior: Floats,
) -> float:  # fmt: skip
    """Write the expected moments to the front of `image`, fill `posterior` unless it is empty, and
    return the log-likelihood, well within `tolerance`. `forms` is (K, entries).

    Class `base`, best the largest, costs nothing: the other forms are taken relative to its own, and
    its moments are what the others leave of the totals.
    """
    entries, size = sample.entries, sample.entries.n_own
    if gaps is None:
        if _rounding_error(entries, forms, base) < _SHARE * tolerance:
            loglik = _pass(sample.single, entries, None, forms, base, scratch.single, image, posterior)
        else:
            loglik = _pass(sample.table, entries, None, forms, base, scratch.double, image, posterior)
    else:
        load_forms(gaps, forms)
        loglik = _pass(sample.table, entries, gaps, forms, base, scratch.double, image, posterior)
    for j in range(size):
        left = entries.totals[j]
        for k in range(len(forms)):
            left -= image[k * size + j]
        image[base * size + j] = left
    add_corrections(gaps, len(forms), image)
    return loglik + inner(forms[base], entries.totals)
