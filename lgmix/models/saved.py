"""A fit as a file: a zip of JSON and Parquet. docs/formats.md defines it, and loading.py reads it.

Every stored name is spelled out here, so that renaming an attribute cannot change the format.
"""

import io
import json
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from lgmix.data.atomic import replacing
from lgmix.data.checks import MAX_FILE_BYTES, check_limit
from lgmix.errors import InputError
from lgmix.version import __version__

FORMAT, FORMAT_VERSION = "lgmix-fit", 1
RECORD, PANEL = "fit.json", "panel.parquet"
MAX_BYTES = {RECORD: 100_000_000, PANEL: MAX_FILE_BYTES}
_COMPRESSION = {RECORD: zipfile.ZIP_DEFLATED, PANEL: zipfile.ZIP_STORED}  # Parquet has its own
OPTIONS = {
    "KMeans": ("baseline_only",),
    "GaussianMixture": ("covariance",),
    "CovariancePatternMixture": ("mean", "temporal", "order", "covariance"),
    "GrowthMixture": (
        "trajectory",
        "random",
        "common",
        "membership",
        "covariance",
        "residual",
        "latent_basis",
    ),
}


def save_fit(fit: Any, path: str | os.PathLike[str], overwrite: bool) -> None:
    path = Path(path).expanduser()
    if not overwrite and os.path.lexists(path):
        raise InputError(f"{path} exists already. Choose another name, or pass overwrite=True.")
    fit.panel.to_parquet(panel := io.BytesIO(), fit.model.columns(fit.panel))
    record = json.dumps(_record(fit), allow_nan=False, default=lambda array: array.tolist())
    members = {RECORD: record.encode(), PANEL: panel.getvalue()}
    for name, content in members.items():
        check_size(name, len(content))
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".lgmix-") as folder:
            partial = Path(folder, "fit")
            partial.touch(mode=0o600)  # It holds the subjects' data.
            with replacing(path, partial) as file, zipfile.ZipFile(file, "w") as archive:
                for name, content in members.items():
                    # ZipInfo's fixed date gives the same fit the same bytes.
                    archive.writestr(zipfile.ZipInfo(name), content, _COMPRESSION[name], 1)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def check_size(member: str, size: int) -> None:
    check_limit(size, MAX_BYTES[member], f"bytes of {member}", "A saved fit cannot be this large.")


def _record(fit: Any) -> dict[str, Any]:
    kind, search = type(fit.model).__name__, fit.search
    if kind not in OPTIONS:
        raise InputError(f"Only fits of {', '.join(OPTIONS)} can be saved, not of {kind}.")
    return {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "lgmix": __version__,
        "model": kind,
        "options": {name: getattr(fit.model, name) for name in OPTIONS[kind]},
        "n_classes": fit.n_classes,
        "objective": fit.objective,
        "search": {
            "seed": search.settings.seed,
            "starts": search.settings.starts,
            "min_share": search.settings.min_share,
            "converged": search.converged,
            "n_starts": search.n_starts,
            "n_collapsed": search.n_collapsed,
            "maxima": [
                {"objective": found.loglik, "starts": found.starts, "smallest_class": found.smallest_class}
                for found in search.maxima
            ],
        },
        "estimates": _estimates(kind, fit.estimates),
    }


def _estimates(kind: str, estimates: Any) -> dict[str, np.ndarray | float]:
    if kind == "KMeans":
        return {"centres": estimates}
    units = estimates.units
    if kind == "GrowthMixture":
        found = estimates.parameters
        return {
            "random_basis": units.random,
            "mean_basis": units.mean,
            "membership_basis": units.membership,
            "offset": units.offset,
            "scale": units.scale,
            "means": found.means,
            "logits": found.logits,
            "random_factors": found.factors,
            "log_residual_variances": found.log_noise,
            "time_scores": found.scores,
        }
    return {
        "mean_basis": units.basis,
        "offset": units.offset,
        "scale": units.scale,
        "weights": estimates.weights,
        "theta": estimates.theta,
        "u": estimates.unit_lower,
        "d": estimates.innovations,
        "omega": estimates.omega,
    }
