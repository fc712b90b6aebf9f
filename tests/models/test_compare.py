import numpy as np
import pandas as pd
import pytest

from lgmix import DataWarning, GaussianMixture, GrowthMixture, InputError, KMeans, Panel, compare
from tests.models import samples
from tests.models.test_search import with_a_narrow_class


def test_each_method_makes_its_own_choice():
    panel = samples.growth(gaps=False).panel
    found = compare(panel, iter([2, 3]), seed=2)
    assert (
        found.table["method"].tolist() == list(found.fits) == ["KMeans", "GaussianMixture", "GrowthMixture"]
    )
    for model, fit in zip([KMeans(), GaussianMixture(), GrowthMixture()], found.fits.values(), strict=True):
        pd.testing.assert_series_equal(fit.labels, model.select(panel, [2, 3], 2).best.labels)
    assert found.table["criterion"].tolist() == ["silhouette", "bic", "bic"]
    assert len(found.plot()) == 3


def test_agreement_is_on_the_subjects_that_both_kept():
    from sklearn.metrics import adjusted_rand_score

    frame = samples.growth(gaps=False).frame
    panel = Panel.from_long(frame[(frame["id"] % 7 > 0) | (frame["time"] > 0)], "id", "time", "y")
    with pytest.warns(DataWarning):
        found = compare(panel, 2, models={"first": KMeans(baseline_only=True), "growth": GrowthMixture()})
    first, growth = (fit.labels for fit in found.fits.values())
    index = adjusted_rand_score(first, growth[first.index])
    assert found.table["subjects"].tolist() == [257, 300]
    np.testing.assert_allclose(found.agreement, [[1, index], [index, 1]])


def test_colours_follow_the_subjects_and_not_the_class_numbers():
    # k-means splits the largest group by its wide levels, so that group's class numbers are not the first.
    rng, group = np.random.default_rng(0), np.repeat([0, 1], [60, 45])
    values = np.where(group, 40, np.tile([0, 6, 12], 35))[:, None] + rng.normal(size=(105, 3))
    found = compare(Panel.from_arrays(values), 2, models=[KMeans()])
    found.fits["four"] = KMeans().fit(Panel.from_arrays(values), 4)
    assert found.matching["four"] == {1: 1, 2: 2, 3: 3, 4: 4}
    assert found.matching["KMeans"][2] == 1


@pytest.mark.parametrize(
    ("panel", "fitted", "reason"),
    [
        (samples.growth(irregular=True).panel, ["GrowthMixture"], "irregular"),
        (samples.grid().panel, ["KMeans", "GaussianMixture"], "one outcome"),
    ],
)
def test_a_method_that_cannot_take_the_panel_says_why(panel, fitted, reason):
    found = compare(panel, 2)
    refused = found.table[~found.table["method"].isin(fitted)]
    assert list(found.fits) == list(found.agreement) == fitted
    assert len(refused) == refused["reason"].str.contains(reason).sum() == 3 - len(fitted)
    assert refused["n_classes"].isna().all()
    assert "was not fitted" in repr(found)
    assert len(found.plot()) == len(fitted) * len(panel.outcome_names)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_classes": 0}, "`n_classes` must"),
        ({"models": []}, "`models`"),
        ({"models": KMeans()}, "`models`"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        compare(samples.growth().panel, **options)


def test_a_fit_that_was_passed_over_is_named():
    found = compare(with_a_narrow_class(tied=True), [1, 2], models={"diagonal": GaussianMixture("VVI")})
    (note,) = found.summary().notes
    assert note.startswith("diagonal.") and note.endswith("passed over as tied.")
