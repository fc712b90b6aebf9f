"""The growth mixture's parameters in the user's units."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lgmix.kernels.jit import Floats
from lgmix.models.growth.designs import Designs, Units
from lgmix.models.growth.parameters import Parameters
from lgmix.models.tidy import covariance_rows, parameter_table, rows_of, time_names


class Reported(NamedTuple):
    shares: Floats  # (K,)
    logits: Floats  # (K, terms), against class 1
    means: Floats  # (K, terms)
    psi: Floats  # (K, q, q)
    noise: Floats  # (K, occasions or 1)
    scores: Floats  # (occasions,)


def user_bases(found: Parameters, units: Units, designs: Designs) -> tuple[Floats, Floats, Floats]:
    """The maps from the kernels' means and random effects to the user's, and the user's time scores."""
    mean_basis, random_basis, scores = units.mean.copy(), units.scale * units.random, designs.occasions
    if designs.model.latent_basis:
        # Re-express intercept + slope x score for scores that begin 0, 1.
        scores = designs.occasions + np.ptp(designs.occasions) * found.scores
        origin, unit = scores[0], scores[1] - scores[0]
        for basis, columns in ((mean_basis, designs.mean_time), (random_basis, designs.random_time)):
            for column in columns:
                basis[0] += origin * basis[column]
                basis[column] *= unit
        scores = (scores - origin) / unit
    return mean_basis, random_basis, scores


def reported(found: Parameters, units: Units, designs: Designs, shares: Floats) -> Reported:
    mean_basis, random_basis, scores = user_bases(found, units, designs)
    factors = random_basis @ found.factors
    return Reported(
        shares,
        (found.logits - found.logits[0]) @ units.membership.T,
        (units.offset + units.scale * found.means) @ mean_basis.T,
        factors @ factors.mT,
        np.exp(found.log_noise) * units.scale**2,
        scores,
    )


def table_of(values: Reported, variances: Reported, designs: Designs) -> pd.DataFrame:
    model, own, names = designs.model, designs.n_own, designs.mean_names
    times = time_names(designs.occasions)
    psi_of = 0 if model.covariance == "shared" else slice(None)
    noise_terms = (
        [f"variance[{time}]" for time in times] if model.residual.endswith("occasion") else ["variance"]
    )
    noise_of = (slice(None) if model.residual.startswith("class") else 0, slice(len(noise_terms)))
    free = slice(2, None if model.latent_basis else 0)
    return parameter_table(
        rows_of("weight", ["share"], values.shares[:, None], variances.shares[:, None]),
        rows_of(
            "membership", designs.membership_names, values.logits[1:], variances.logits[1:], first_class=2
        ),
        rows_of("trajectory", names[:own], values.means[:, :own], variances.means[:, :own]),
        rows_of("common", names[own:], values.means[0, own:], variances.means[0, own:]),
        covariance_rows("random", designs.random_names, values.psi[psi_of], variances.psi[psi_of]),
        rows_of("residual", noise_terms, values.noise[noise_of], variances.noise[noise_of]),
        rows_of("time_score", times[free], values.scores[free], variances.scores[free]),
    )
