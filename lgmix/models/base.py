"""A model describes; `fit` and `select` return frozen results."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import partial
from numbers import Real
from typing import Any, ClassVar

from lgmix.data.checks import MAX_SEED, whole_number, whole_numbers
from lgmix.data.panel import Panel
from lgmix.display.progress import progress_bar
from lgmix.errors import InputError
from lgmix.inference.criteria import CRITERIA
from lgmix.kernels.blas import serial_blas
from lgmix.models import bootstrap
from lgmix.models.candidates import Variant
from lgmix.models.contest import find_all, find_contenders
from lgmix.models.options import MAX_CLASSES, MAX_REFITS, MAX_STARTS
from lgmix.models.search import Progress, Settings
from lgmix.models.selection import Selection


@dataclass(frozen=True)
class Model(ABC):
    criteria: ClassVar[tuple[str, ...]]  # the first is the default
    default_classes: ClassVar[range]

    def __init_subclass__(cls) -> None:
        # `dataclass` writes a repr of every field, unless the class has one of its own.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        """The call that makes this model, without the options left at their defaults."""
        given = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"

    def fit(
        self,
        panel: Panel,
        n_classes: int,
        seed: int = 0,
        *,
        starts: int | None = None,
        min_share: float = 0.0,
        progress: bool = False,
    ) -> Any:
        """The best fit with this many classes. The options are those of `select`."""
        count = whole_number("n_classes", n_classes, 1, MAX_CLASSES, " To compare several, use `select`.")
        return self.select(panel, [count], seed, starts=starts, min_share=min_share, progress=progress).best

    @serial_blas()
    def select(
        self,
        panel: Panel,
        n_classes: int | Iterable[int] | None = None,
        seed: int = 0,
        *,
        criterion: str | None = None,
        starts: int | None = None,
        min_share: float = 0.0,
        progress: bool = False,
        draws: int | None = None,
        client: Any = None,
    ) -> Selection:
        """Fit each number of classes, with each value of the options given as lists, and choose one.

        `starts` sets the starts per round of the search. `min_share` takes the best maximum whose
        smallest class holds at least that share of the subjects. `progress` shows a bar on long fits.
        `draws` adds the p-values of `bootstrap_lrt`, by which criterion="blrt" chooses.
        """
        panel, counts, settings, criterion, bar = self._request(
            panel, n_classes, seed, criterion, progress, starts, min_share
        )
        if draws is None and criterion != "blrt":
            return self._select(panel, counts, settings, criterion, bar)
        if "blrt" not in self.criteria:
            raise InputError(f"{type(self).__name__} has no likelihood to test. Leave out `draws`.")
        if criterion == "blrt" and counts[-1] - counts[0] >= len(counts):
            raise InputError(f"The bootstrap test adds one class at a time. Give a range, not {counts}.")
        fewest = bootstrap.FEWEST_DRAWS if criterion == "blrt" else 1
        drawing = _drawing(bootstrap.DEFAULT_DRAWS if draws is None else draws, fewest, client, progress)
        selection = self._select(panel, counts, settings, "bic" if criterion == "blrt" else criterion, bar)
        return bootstrap.with_tests(selection, criterion, drawing)

    @serial_blas()
    def choose(
        self,
        panel: Panel,
        n_classes: int | Iterable[int] | None = None,
        seed: int = 0,
        *,
        criterion: str | None = None,
        progress: bool = False,
    ) -> Any:
        """The best fit by the criterion, usually sooner than from `select`, which also makes a table.

        Candidates that cannot come near the best get a short search or none. As with another seed, the
        search now and then ends at another maximum than `select`'s.
        """
        panel, counts, settings, criterion, bar = self._request(panel, n_classes, seed, criterion, progress)
        if criterion == "blrt":
            raise InputError("The bootstrap test needs every candidate. Use `select`.")
        return self._choose(panel, counts, settings, criterion, bar)

    def _request(
        self, panel: Panel, n_classes: Any, seed: int, criterion: str | None, progress: bool,
        starts: int | None = None, min_share: float = 0.0,
    ) -> tuple[Panel, list[int], Settings, str, Progress]:  # fmt: skip
        """The user's arguments, checked."""
        criterion = self.criteria[0] if criterion is None else str(criterion).lower()
        if criterion not in self.criteria:
            raise InputError(f"`criterion` cannot be {criterion!r}. Choose from {', '.join(self.criteria)}.")
        if not isinstance(panel, Panel):
            raise InputError("Give the data as a Panel: see Panel.from_long and Panel.from_wide.")
        if not (isinstance(min_share, Real) and 0 <= float(min_share) <= 0.5):
            raise InputError(f"`min_share` must be a share from 0 to 0.5, such as 0.05, not {min_share!r}.")
        starts = None if starts is None else whole_number("starts", starts, 1, MAX_STARTS)
        settings = Settings(whole_number("seed", seed, 0, MAX_SEED), starts, float(min_share))
        panel = self.usable(panel)
        given = self.default_classes if n_classes is None else n_classes
        counts = whole_numbers("n_classes", given, 1, MAX_CLASSES)
        if counts[-1] >= panel.n_subjects:
            raise InputError(
                f"Give `n_classes` as numbers below the number of subjects, {panel.n_subjects}, not {counts}."
            )
        bar: Progress = iter
        if progress:
            bar = partial(progress_bar, title="Fitting", unit="class")
        return panel, counts, settings, criterion, bar

    @property
    def options(self) -> dict[str, Any]:
        """The options that `select` can search, which are columns of its table."""
        return {}

    def columns(self, panel: Panel) -> list[str]:
        """The covariates that the model reads."""
        return []

    def usable(self, panel: Panel) -> Panel:
        """The panel without the rows that lack a covariate, which are counted in its notes."""
        return panel.complete_in(self.columns(panel))

    @abstractmethod
    def _select(
        self, panel: Panel, counts: list[int], settings: Settings, criterion: str, progress: Progress
    ) -> Selection: ...

    def _choose(
        self, panel: Panel, counts: list[int], settings: Settings, criterion: str, progress: Progress
    ) -> Any:
        return self._select(panel, counts, settings, criterion, progress).best


@dataclass(frozen=True)
class LikelihoodModel(Model):
    criteria = tuple(dict.fromkeys(("bic", *CRITERIA, "blrt")))
    default_classes = range(1, 6)

    def bootstrap_lrt(
        self,
        panel: Panel,
        n_classes: int,
        draws: int = bootstrap.DEFAULT_DRAWS,
        seed: int = 0,
        client: Any = None,
        *,
        starts: int | None = None,
        min_share: float = 0.0,
        progress: bool = False,
    ) -> bootstrap.BootstrapTest:
        """The parametric bootstrap test of this many classes against one fewer.

        The draws keep each subject's visits and covariates, and run here or on a Dask `client` with the
        same result. Options given as lists are held at the values that BIC chooses for the fewer classes.
        """
        count = whole_number("n_classes", n_classes, 2, MAX_CLASSES, " It is tested against one fewer.")
        drawing = _drawing(draws, 1, client, progress)
        pair = self.select(panel, [count - 1, count], seed, starts=starts, min_share=min_share)
        return bootstrap.bootstrap_test(pair, count, drawing)

    @abstractmethod
    def _variants(self, panel: Panel) -> list[Variant]: ...

    def _select(
        self, panel: Panel, counts: list[int], settings: Settings, criterion: str, progress: Progress
    ) -> Selection:
        candidates = find_all(self._variants(panel), counts, settings, criterion, progress)
        return Selection(self, panel, tuple(candidates), criterion)

    def _choose(
        self, panel: Panel, counts: list[int], settings: Settings, criterion: str, progress: Progress
    ) -> Any:
        candidates = find_contenders(self._variants(panel), counts, settings, criterion, progress)
        selection = Selection(self, panel, tuple(candidates), criterion)
        if selection.best_row == selection.ranking[0]:
            return selection.best
        # An unsound leader has ruled out candidates that should now take its place.
        return super()._choose(panel, counts, settings, criterion, progress)


def _drawing(draws: Any, fewest: int, client: Any, progress: bool) -> bootstrap.Drawing:
    if client is not None and not hasattr(client, "nthreads"):
        raise InputError(f"`client` must be a dask.distributed.Client, or None, not {client!r}.")
    return bootstrap.Drawing(whole_number("draws", draws, fewest, MAX_REFITS), client, progress)
