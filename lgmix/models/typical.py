"""Covariate values at which to draw class curves."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from lgmix.data.checks import counted
from lgmix.data.panel import Panel
from lgmix.errors import InputError
from lgmix.kernels.jit import Floats


def typical_visits(panel: Panel, columns: Iterable[str], times: Floats) -> pd.DataFrame:
    """A row per time. Covariates are at their median or commonest level; time-varying ones follow time."""
    visits = pd.DataFrame({panel.time_name: times})
    for name in set(columns) - {panel.time_name}:
        column = pd.Series(panel.column(name))
        first = column.iloc[panel.offsets[:-1]]
        constant = _is_constant(panel, name)
        if not constant and np.isin(times, panel.occasions).all() and panel.has_common_occasions:
            visits[name] = column.groupby(panel.time).agg(_middle).loc[times].to_numpy()
        elif not constant and column.dtype.kind == "f":
            visits[name] = _trend(panel, column.to_numpy(float), times)
        else:
            visits[name] = _middle(first if constant else column)
    return visits


def with_covariates(visits: pd.DataFrame, panel: Panel, given: Mapping[str, object]) -> pd.DataFrame:
    """The visits at the user's covariates: one value each, or one per time for those that vary."""
    columns = dict(given)
    for name, value in given.items():
        if name == panel.time_name:
            raise InputError(f"{name!r} is the time, not a covariate. Give its values as `times`.")
        if not pd.api.types.is_list_like(value):
            continue
        values = columns[name] = np.asarray(value, object)  # by position, whatever a Series' index
        if _is_constant(panel, name) and len(pd.unique(values.ravel())) > 1:
            raise InputError(
                f"{name!r} is constant within subjects, so a curve has one value of it. Call `curves` once "
                "for each value."
            )
        if values.shape != (len(visits),):
            raise InputError(
                f"{name!r} has {counted(values.size, 'value')} for {counted(len(visits), 'time')}. Give a "
                "single value, or a list with one for each time."
            )
    return visits.assign(**columns)


def _is_constant(panel: Panel, name: str) -> bool:
    column = pd.Series(panel.column(name)).to_numpy()
    return bool((column == column[panel.offsets[:-1]][panel.subject]).all())


def _middle(values: pd.Series) -> object:
    # A value that occurs, so that it is also a valid level inside C().
    return (
        values.quantile(0.5, interpolation="lower") if values.dtype.kind in "iuf" else values.mode().iloc[0]
    )


def _trend(panel: Panel, values: Floats, times: Floats) -> Floats:
    """The quadratic that the column follows within subjects, as for a rescaled age or its square."""
    centre, spread = panel.time.mean(), panel.time.std()
    powers = np.vander((panel.time - centre) / spread, 3)[:, :2]
    subject_means = np.add.reduceat(powers, panel.offsets[:-1]) / np.diff(panel.offsets)[:, None]
    slopes = np.linalg.lstsq(powers - subject_means[panel.subject], values)[0]
    return values.mean() + (np.vander((times - centre) / spread, 3)[:, :2] - powers.mean(axis=0)) @ slopes
