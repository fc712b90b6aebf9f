import numpy as np
import pandas as pd

from lgmix import CovariancePatternMixture, Panel


def test_every_observation_of_many_subjects_meets_its_own_class_mean():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4500, 3, 2)) + 6 * rng.integers(2, size=(4500, 1, 1))
    values[:, 1:][rng.random((4500, 2, 2)) < 0.1] = np.nan
    frame = Panel.from_arrays(values).frame.assign(id=lambda rows: "s" + rows["id"].astype(str))
    fit = CovariancePatternMixture().fit(Panel.from_long(frame, "id", "time", ["y1", "y2"]), 2)
    expected = frame.melt(["id", "time"], var_name="outcome", value_name="observed").dropna()
    expected = expected.join(fit.labels, on="id").merge(fit.curves()).rename(columns={"estimate": "fitted"})
    found = fit.fitted().astype({"outcome": str})
    expected = expected.assign(residual=expected["observed"] - expected["fitted"])[list(found)]
    pd.testing.assert_frame_equal(found, expected.sort_values(["id", "time", "outcome"], ignore_index=True))
