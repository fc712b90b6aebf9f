"""The results of a fit as a folder: the report, the subjects' classes and the saved fit."""

import os
import platform
import warnings
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from lgmix.data.checks import as_names
from lgmix.data.export import write_csv
from lgmix.errors import InputError, LgmixError
from lgmix.models.fit import Fit
from lgmix.models.selection import Selection
from lgmix.report.fit_data import data_section
from lgmix.report.fit_models import diagnostics_section, estimates_section, models_section, result_section
from lgmix.report.folder import CLASSES, PAGE, SAVED_FIT, ResultFolder
from lgmix.report.follow_ups import FollowUps
from lgmix.report.grolts import checklist_section
from lgmix.report.page import Facts, Notice, Section, write_page
from lgmix.version import __version__

_LIBRARIES = ("numpy", "scipy", "numba", "pandas", "formulaic")


def write_report(
    result: Selection | Fit,
    out: str | os.PathLike[str],
    *,
    predictors: str | None = None,
    distal: str | Iterable[str] = (),
    stability: int | None = None,
    compare: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write what `lgmix fit` writes into the folder `out`, and return the path of report.html.

    `predictors` is a formula, `distal` names columns, `stability` counts resamples and `compare` adds the
    other methods. One of these that fails is named on the page and in a warning. `overwrite` replaces the
    files of an earlier report, and no others.
    """
    if not isinstance(result, Selection | Fit):
        raise InputError("Give write_report the result of a model's `select` or `fit`.")
    folder, fit = ResultFolder(out, overwrite), _chosen(result)
    follow_ups = FollowUps(predictors, as_names(distal), stability, compare)
    follow_ups.check(fit.model, fit.panel, _class_counts(result)[-1])
    write_fit(fit, folder)
    for failure in write_fit_page(result, folder, follow_ups):
        warnings.warn(failure, stacklevel=2)
    return folder.path / PAGE


def write_fit(fit: Fit, folder: ResultFolder) -> None:
    """These go first, so that nothing that fails later can lose the fit."""
    with folder.adding() as stage:
        write_csv(class_table(fit.posterior), stage / CLASSES)
        fit.save(stage / SAVED_FIT)


def class_table(posterior: pd.DataFrame) -> pd.DataFrame:
    """Indexed by id: the most probable class, and each class's probability."""
    table = posterior.add_prefix("posterior_")
    table.insert(0, "class", posterior.to_numpy().argmax(axis=1) + 1)
    return table.rename_axis("id") if table.index.name in table.columns else table


def write_fit_page(
    result: Selection | Fit,
    folder: ResultFolder,
    follow_ups: FollowUps,
    command: str | None = None,
    show: Callable[[object], None] = lambda _: None,
    progress: bool = False,
) -> list[str]:
    """Run the follow-ups, passing each title and result to `show`, and return why any failed."""
    fit, analyses, failures = _chosen(result), [], []
    for title, analyse, blocks_of in follow_ups.analyses(fit, result.model, _class_counts(result), progress):
        show(f"{title} ...")
        try:
            found = analyse()
        except LgmixError as error:
            failures.append(f"{title} failed. {error}")
            analyses.append(Section(title, [Notice(f"This analysis failed. {error}")]))
        else:
            show(found)
            analyses.append(Section(title, blocks_of(found)))
    selection = result if isinstance(result, Selection) else None
    only_row = {"n_classes": fit.n_classes, **fit.model.options, **fit.table_row()}
    tried = selection.table if selection else pd.DataFrame([only_row])
    criterion = selection.criterion if selection and len(tried) > 1 else None
    sections = [
        result_section(fit, tried, criterion),
        data_section(fit),
        models_section(fit, tried, selection),
        estimates_section(fit),
        diagnostics_section(fit),
        *analyses,
        _reproduction_section(result, follow_ups, command),
        checklist_section(fit, tried, criterion, follow_ups.predictors),
    ]
    with folder.adding() as stage:
        write_page(
            f"Classes of {', '.join(fit.panel.outcome_names)} over {fit.panel.time_name}", sections, stage
        )
    return failures


def _chosen(result: Selection | Fit) -> Fit:
    return result.best if isinstance(result, Selection) else result


def _class_counts(result: Selection | Fit) -> list[int]:
    return result.class_counts if isinstance(result, Selection) else [result.n_classes]


def _reproduction_section(result: Selection | Fit, follow_ups: FollowUps, command: str | None) -> Section:
    facts = {"Command": command} if command else {}
    facts["Python"] = _python_calls(result, follow_ups)
    facts["Seed"] = str(_chosen(result).search.settings.seed)
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    facts["Versions"] = f"lgmix {__version__}, Python {platform.python_version()}, {libraries}"
    files = (
        f"Beside this page, {CLASSES} has each subject's class, and {SAVED_FIT} classifies new subjects with "
        "lgmix predict. Both hold subjects' ids, and the saved fit their data."
    )
    return Section("Reproducing this report", [Facts(facts), files])


def _python_calls(result: Selection | Fit, follow_ups: FollowUps) -> str:
    fit = _chosen(result)
    settings = fit.search.settings
    given: dict[str, object] = {"starts": settings.starts, "min_share": settings.min_share}
    if isinstance(result, Selection):
        call = f"select(panel, n_classes={result.class_counts}"
        given |= {"criterion": result.criterion, "draws": result.draws}
    else:
        call = f"fit(panel, n_classes={fit.n_classes}"
    asked = vars(follow_ups)
    search, extras = (
        "".join(f", {name}={value!r}" for name, value in options.items() if value)
        for options in (given, asked)
    )
    lines = [
        "import lgmix",
        f"panel = lgmix.load_fit({SAVED_FIT!r}).panel",
        f"model = lgmix.{result.model!r}",
        f"result = model.{call}, seed={settings.seed}{search})",
        f"lgmix.write_report(result, 'again'{extras})",
    ]
    if follow_ups.predictors or follow_ups.distal:  # The saved fit has only the model's own columns.
        names = fit.panel.id_name, fit.panel.time_name, list(fit.panel.outcome_names)
        lines[1:2] = [
            "# data: a DataFrame with a row per visit, and NaN for missing values",
            f"panel = lgmix.Panel.from_long(data, {', '.join(map(repr, names))})",
        ]
    return "\n".join(lines)
