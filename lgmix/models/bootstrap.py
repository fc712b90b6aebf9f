"""The parametric bootstrap test of K classes against K - 1, alone and as a column of a selection."""

from __future__ import annotations

import math
import pickle
import uuid
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lgmix.display.progress import progress_bar
from lgmix.display.summary import Summary
from lgmix.errors import FitError, InputError, LgmixError
from lgmix.kernels.jit import Floats
from lgmix.models.contest import find_all
from lgmix.models.fit import LikelihoodFit
from lgmix.models.selection import Selection
from lgmix.models.summarised import Summarised
from lgmix.version import __version__

DEFAULT_DRAWS = 999
LEVEL = 0.05
FEWEST_DRAWS = 19  # With fewer, no p-value reaches LEVEL.
_TIED = 1e-4  # Statistics this close differ only in where the climbs stopped.
_BLOCKS_PER_THREAD = 8


class Drawing(NamedTuple):
    draws: int
    client: Any
    progress: bool


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapTest(Summarised):
    """`statistics` has an entry per draw, NaN where a fit failed or did not converge."""

    null: LikelihoodFit
    alternative: LikelihoodFit
    statistics: Floats

    @property
    def statistic(self) -> float:
        return _statistic(self.null.loglik, self.alternative.loglik)

    @property
    def draws(self) -> int:
        return len(self.statistics)

    @property
    def n_failed(self) -> int:
        return int(np.isnan(self.statistics).sum())

    @property
    def p_value(self) -> float:
        """Among the draws that did not fail, with the observed data as one more. NaN if all failed."""
        usable = self.draws - self.n_failed
        return (1 + self._n_as_large) / (1 + usable) if usable else math.nan

    @property
    def _n_as_large(self) -> int:
        return int((self.statistics >= self.statistic - _TIED).sum())

    @property
    def notes(self) -> list[str]:
        notes = [*_doubts(self.null), *_doubts(self.alternative)]
        if self.n_failed:
            low, high = ((1 + self._n_as_large + extra) / (1 + self.draws) for extra in (0, self.n_failed))
            notes.append(
                f"In the test of {self.alternative.n_classes} classes, {self.n_failed} of {self.draws} draws "
                f"failed or did not converge and are left out. With them, p would be {low:.3g} to {high:.3g}."
            )
        return notes

    def summary(self) -> Summary:
        facts = {
            "Model": repr(self.null.model),
            "Log-likelihood": f"{self.alternative.loglik:.3f} against {self.null.loglik:.3f}",
            "Statistic": f"{self.statistic:.3f}",
            "Draws": f"{self.draws:,}, of which {self._n_as_large:,} as large and {self.n_failed:,} failed; "
            f"seed {self.null.search.settings.seed}",
            "p-value": f"{self.p_value:.3g}",
        }
        title = f"Bootstrap test of {self.alternative.n_classes} classes against {self.null.n_classes}"
        return Summary(title, facts, notes=self.notes)


def _doubts(fit: LikelihoodFit) -> Iterator[str]:
    """Why the p-value may not mean what it seems to. The draws are normal, so they have no ties."""
    subject, search = f"The observed fit with {fit.n_classes} classes", fit.search
    if not fit.converged:
        yield f"{subject} did not converge, so the statistic is uncertain."
    if "tied" in fit.flags:
        yield f"{subject} rests on tied values, which the draws lack, so its test is not valid."
    elif 2 * search.n_collapsed > search.n_starts:
        yield (
            f"{subject} is the best left after {search.n_collapsed} of {search.n_starts} starts collapsed, "
            "so its test can miss real classes. Share the variances."
        )


def bootstrap_test(selection: Selection, n_classes: int, drawing: Drawing) -> BootstrapTest:
    """The test for one of the selection's numbers of classes, with its settings."""
    if n_classes - 1 not in selection.class_counts:
        selection = _pair(selection, selection.model, n_classes)
    # Only under one structure are the models nested. Choosing it under the null leaves the statistic no
    # gain that the draws could not have. Its fits are repeated, since they borrowed the others' starts.
    if (model := selection.fit(n_classes - 1).model) != selection.model:
        selection = _pair(selection, model, n_classes)
    null, alternative = selection.fit(n_classes - 1), selection.fit(n_classes)
    return BootstrapTest(null, alternative, _draw_all(null, drawing))


def with_tests(selection: Selection, criterion: str, drawing: Drawing) -> Selection:
    """The selection with the column `blrt_p`, and chosen by it if that is the criterion."""
    tests, notes, counts = {}, [], selection.class_counts
    for n_classes in counts[counts[0] == 1 :]:
        try:
            tests[n_classes] = test = bootstrap_test(selection, n_classes, drawing)
            notes += test.notes
        except FitError as error:
            notes.append(f"There is no bootstrap test of {n_classes} classes. {error}")
    p_values = {(k, test.null.model): test.p_value for k, test in tests.items()}
    column = [p_values.get((row.n_classes, row.variant.model), math.nan) for row in selection.candidates]
    chosen = None
    if criterion == "blrt":
        rejected = {k for k, test in tests.items() if test.p_value <= LEVEL}
        last = next(k for k in counts if k + 1 not in rejected)
        if counts[0] > 1 and counts[0] not in rejected:
            last = counts[0]
            notes.append(f"The test does not show that even {last} classes are needed. Try fewer.")
        elif last == counts[-1] and tests:
            notes.append(f"Every test rejects, so more than {last} classes may be needed. Try more.")
        # Most classes first, so that an unsound fit yields to the next simpler one.
        allowed = [row for row in selection.ranking if selection.candidates[row].n_classes <= last]
        chosen = tuple(sorted(allowed, key=lambda row: -selection.candidates[row].n_classes))
    return replace(
        selection,
        criterion=criterion,
        extra_columns={"blrt_p": column},
        preference=chosen,
        extra_notes=tuple(dict.fromkeys(notes)),
        draws=drawing.draws,
    )


def _pair(selection: Selection, model: Any, n_classes: int) -> Selection:
    settings = selection.candidates[0].search.settings
    return model._select(selection.panel, [n_classes - 1, n_classes], settings, "bic", iter)


def _statistic(null_loglik: float, alternative_loglik: float) -> float:
    return max(2 * (alternative_loglik - null_loglik), 0.0)


def _draw_all(null: LikelihoodFit, drawing: Drawing) -> Floats:
    blocks = (
        (_draw_block(null, draw, draw + 1, __version__) for draw in range(drawing.draws))
        if drawing.client is None
        else _on_cluster(null, drawing.draws, drawing.client)
    )
    statistics: list[float] = []
    title = f"Bootstrap, {null.n_classes + 1} classes"
    bar = progress_bar(title=title, unit="draw", total=drawing.draws, shown=drawing.progress)
    with bar, closing(blocks):
        for block in blocks:
            statistics += block
            bar.update(len(block))
    return np.array(statistics)


def _draw_block(null: LikelihoodFit, start: int, stop: int, version: str) -> list[float]:
    if version != __version__:
        raise InputError(f"A worker has lgmix {__version__} and the client {version}. Install one on both.")
    return [_draw(null, draw) for draw in range(start, stop)]


def _draw(null: LikelihoodFit, draw: int) -> float:
    settings, counts = null.search.settings, [null.n_classes, null.n_classes + 1]
    rng = np.random.default_rng(np.random.SeedSequence(settings.seed, spawn_key=(null.n_classes, draw)))
    panel = null.panel.with_values(null._draw(null.panel, rng)[0])
    try:
        candidates = find_all(null.model._variants(panel), counts, settings, "bic", iter)
    except LgmixError:
        return math.nan
    fewer, more = (candidate.solution for candidate in candidates)
    if not (fewer and more and fewer.converged and more.converged):
        return math.nan
    return _statistic(fewer.objective, more.objective)


def _on_cluster(null: LikelihoodFit, draws: int, client: Any) -> Generator[list[float]]:
    # Workers get only the columns that the model reads.
    panel, used = null.panel, null.model.columns(null.panel)
    panel = replace(
        panel,
        covariates={name: column for name, column in panel.covariates.items() if name in used},
        notes=(),
        _ids=panel._ids if panel.id_name in used else None,
        _from_dropped_rows={name: kept for name, kept in panel._from_dropped_rows.items() if name in used},
    )
    token = uuid.uuid4().hex  # A key that is still live would return its old result.
    # As a task and not scattered, the fit outlives the worker that holds it.
    shared = client.submit(pickle.loads, pickle.dumps(replace(null, panel=panel)), key=f"null-fit-{token}")
    futures = [shared]

    def submit(start: int, stop: int) -> Any:
        key = (f"bootstrap-{token}", start)
        futures.append(client.submit(_draw_block, shared, start, stop, __version__, key=key))
        return futures[-1]

    try:
        # Numba's disk cache takes no lock, so one draw runs alone and compiles for the rest.
        yield submit(0, 1).result()
        size = math.ceil(draws / (_BLOCKS_PER_THREAD * max(sum(client.nthreads().values()), 1)))
        for future in [submit(start, min(start + size, draws)) for start in range(1, draws, size)]:
            yield future.result()
    finally:
        client.cancel(futures)
