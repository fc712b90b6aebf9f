"""Find subgroups in longitudinal data, and run Monte Carlo studies of the methods that do."""

from importlib import import_module
from typing import Any

from lgmix.version import __version__ as __version__

# Names load on first use, so that `lgmix --help` imports nothing heavy.
_HOMES = {
    "lgmix.errors": ["LgmixError", "InputError", "FitError", "StudyError"],
    "lgmix.data.panel": ["Panel", "DataWarning"],
    "lgmix.mixture": ["Mixture"],
    "lgmix.models.kmeans": ["KMeans"],
    "lgmix.models.gaussian": ["GaussianMixture"],
    "lgmix.models.growth.model": ["GrowthMixture"],
    "lgmix.models.pattern.model": ["CovariancePatternMixture"],
    "lgmix.models.compare": ["compare"],
    "lgmix.models.loading": ["load_fit"],
    "lgmix.report.fit_page": ["write_report"],
    "lgmix.study.design": ["Study", "Presentation"],
    "lgmix.study.store": ["load_results"],
    "lgmix.study.population": ["Population"],
    "lgmix.study.performance": ["recovery", "performance"],
    "lgmix.study.sample_size": ["plan"],
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = [*_HOME_OF, "studies"]


def __getattr__(name: str) -> Any:
    if name == "studies":
        return import_module("lgmix.studies")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'lgmix' has no attribute {name!r}")
    return getattr(import_module(_HOME_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
