"""Read a fit that saved.py wrote. Nothing in the file is run, and nothing in it is taken on trust."""

import io
import json
import math
import os
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lgmix.data.checks import whole_number
from lgmix.data.panel import Panel
from lgmix.errors import InputError
from lgmix.kernels.jit import Floats
from lgmix.models.fit import Fit, Maximum, SearchRecord
from lgmix.models.gaussian import GaussianMixture
from lgmix.models.growth import designs
from lgmix.models.growth.fit import GrowthEstimates
from lgmix.models.growth.general import shape_of
from lgmix.models.growth.model import GrowthMixture
from lgmix.models.growth.parameters import Parameters
from lgmix.models.kmeans import KMeans, KMeansFit
from lgmix.models.matrix_normal.estimates import MatrixNormalEstimates, Units
from lgmix.models.options import MAX_CLASSES
from lgmix.models.pattern.model import CovariancePatternMixture
from lgmix.models.saved import FORMAT, FORMAT_VERSION, OPTIONS, PANEL, RECORD, check_size
from lgmix.models.search import Settings

_MODELS: dict[str, Any] = {
    "KMeans": KMeans,
    "GaussianMixture": GaussianMixture,
    "CovariancePatternMixture": CovariancePatternMixture,
    "GrowthMixture": GrowthMixture,
}
_DAMAGE = (ValueError, LookupError, TypeError, ArithmeticError, RuntimeError, EOFError, zipfile.BadZipFile)


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """The fit that `fit.save` wrote, checked against its stored log-likelihood."""
    path = Path(path).expanduser()
    try:
        with zipfile.ZipFile(path) as archive:
            record = json.loads(_member(archive, RECORD))
            if record["format"] != FORMAT:
                raise ValueError("it has another format")
            if record["version"] > FORMAT_VERSION:
                raise InputError(
                    f"It has format version {record['version']}, and this lgmix reads up to "
                    f"{FORMAT_VERSION}. Upgrade lgmix."
                )
            panel = Panel.from_parquet(io.BytesIO(_member(archive, PANEL)))
        return _fit(record, panel)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give a file that `fit.save` wrote."
        ) from error
    except InputError as error:
        raise InputError(f"Cannot load {path}. {error}") from error
    except (*_DAMAGE, zlib.error) as error:
        cause = f"missing: {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is damaged, or is not a saved fit ({cause}). Use another copy, or save the fit again."
        ) from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    check_size(name, info.file_size)
    # zipfile bounds what it unpacks only for these methods, and only in a read of a given size.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("its compression is not deflate")
    with archive.open(info) as member:
        return member.read(info.file_size)


def _fit(record: dict[str, Any], panel: Panel) -> Fit:
    kind = record["model"]
    options = {name: record["options"][name] for name in OPTIONS[kind]}
    if any(isinstance(value, list | dict) for value in options.values()):
        raise ValueError("an option has several values")
    model = _MODELS[kind](**options)
    n_classes = whole_number("n_classes", record["n_classes"], 1, MAX_CLASSES)
    if model.usable(panel) is not panel:
        raise ValueError("its data have rows that the model cannot use")
    if kind == "KMeans":
        width = model._coordinates(panel.wide()).shape[1]
        result, n_params = KMeansFit, n_classes * width
        estimates = _array(record["estimates"], "centres", n_classes, width)
    else:
        (variant,) = model._variants(panel)
        result, n_params = variant.result, variant.n_params(n_classes)
        read = _growth if kind == "GrowthMixture" else _matrix_normal
        estimates = read(record["estimates"], model, panel, n_classes)
    stored = float(record["objective"])
    fit = result(
        model, panel, estimates, np.zeros((0, n_classes)), stored, n_params, _search(record["search"])
    )
    with np.errstate(all="ignore"):
        objective, posterior = fit._evaluate(panel)
    if not math.isclose(objective, stored, rel_tol=1e-9, abs_tol=1e-6 * math.sqrt(panel.n_rows)):
        raise ValueError(f"its estimates and data give the objective {objective:.6f}, not {stored:.6f}")
    return replace(fit, probabilities=np.ascontiguousarray(posterior))


def _search(stored: dict[str, Any]) -> SearchRecord:
    starts = None if stored["starts"] is None else int(stored["starts"])
    maxima = tuple(
        Maximum(float(found["objective"]), int(found["starts"]), float(found["smallest_class"]))
        for found in stored["maxima"]
    )
    settings = Settings(seed=int(stored["seed"]), starts=starts, min_share=float(stored["min_share"]))
    counts = int(stored["n_starts"]), int(stored["n_collapsed"])
    return SearchRecord(settings, bool(stored["converged"]), *counts, maxima)


def _array(stored: dict[str, Any], name: str, *shape: int) -> Floats:
    """The kernels check no bounds, so each array must have the shape that the model and data imply."""
    array = np.array(stored[name], dtype=np.float64)
    # JSON keeps no shape for an array without elements.
    if not (array.shape == shape or array.size == math.prod(shape) == 0) or not np.isfinite(array).all():
        raise ValueError(f"{name} is not an array of numbers with the shape {shape}")
    return array.reshape(shape)


def _growth(stored: dict[str, Any], model: Any, panel: Panel, k: int) -> Any:
    shape = shape_of(designs.Designs(model, panel))
    terms, q, c = shape.n_own + shape.n_common, shape.n_random, shape.n_membership
    units = designs.Units(
        random=_array(stored, "random_basis", q, q),
        mean=_array(stored, "mean_basis", terms, terms),
        membership=_array(stored, "membership_basis", c, c),
        offset=_array(stored, "offset", terms),
        scale=float(_array(stored, "scale")),
    )
    parameters = Parameters(
        means=_array(stored, "means", k, terms),
        logits=_array(stored, "logits", k, c),
        factors=_array(stored, "random_factors", k, q, q),
        log_noise=_array(stored, "log_residual_variances", k, max(shape.n_occasions, 1)),
        scores=_array(stored, "time_scores", shape.n_occasions),
    )
    return GrowthEstimates(units, parameters)


def _matrix_normal(stored: dict[str, Any], model: Any, panel: Panel, k: int) -> Any:
    t, p = len(panel.occasions), len(panel.outcome_names)
    if isinstance(model, GaussianMixture):  # one occasion, whose outcomes are all the cells
        q, t, p = 1, 1, t * p
    else:
        q = len(model._design(panel).names)
    units = Units(
        basis=_array(stored, "mean_basis", q, q),
        offset=_array(stored, "offset", q, p),
        scale=float(_array(stored, "scale")),
    )
    return MatrixNormalEstimates(
        units,
        weights=_array(stored, "weights", k),
        theta=_array(stored, "theta", k, q, p),
        unit_lower=_array(stored, "u", k, t, t),
        innovations=_array(stored, "d", k, t),
        omega=_array(stored, "omega", k, p, p),
    )
