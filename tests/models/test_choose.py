"""`choose` skips candidates, and must still end where `select` does."""

import numpy as np
import pytest

from lgmix import CovariancePatternMixture, GaussianMixture, GrowthMixture, InputError, KMeans, Panel
from lgmix.models.contest import find_contenders
from lgmix.models.search import Settings
from lgmix.studies import martin2015
from tests.models.samples import grid, growth


def assert_same_choice(model, panel, counts, **options):
    chosen, selected = model.choose(panel, counts, **options), model.select(panel, counts, **options).best
    assert (chosen.n_classes, chosen.model) == (selected.n_classes, selected.model)
    assert chosen.objective == pytest.approx(selected.objective, abs=0.01)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (GrowthMixture(), growth(gaps=False)),
        (GrowthMixture(covariance="free"), growth()),
        (GaussianMixture(), growth()),
        (CovariancePatternMixture("dose", ["GAR", "EGARI"], [0, 1, 2], ["VVV", "EEI"]), grid(n=400, t=4)),
        (KMeans(), growth()),
    ],
    ids=["balanced", "general", "Gaussian", "pattern", "k-means"],
)
@pytest.mark.parametrize("counts", [None, 2])
def test_the_choice_is_that_of_select(model, data, counts):
    assert_same_choice(model, data.panel, counts)


@pytest.mark.parametrize("criterion", ["sabic", "caic", "icl"])
def test_other_criteria_choose_as_in_select(criterion):
    assert_same_choice(GaussianMixture(), growth(n=600, gaps=False).panel, range(1, 5), criterion=criterion)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("model", [GrowthMixture(), GaussianMixture()], ids=["growth", "Gaussian"])
def test_a_third_class_in_a_row_is_not_missed(model, seed):
    condition = {"n": 1500, "true_classes": 3, "distance": 3.0, "pattern": "same_intercept"}
    panel = martin2015.generate(condition | {"error_variance": 0.04}, np.random.default_rng(seed))[0]
    assert model.choose(panel, range(2, 6)).n_classes == 3


def test_a_structure_that_one_class_does_not_favour_can_win():
    rng = np.random.default_rng(0)
    classes = np.arange(800) % 4
    values = 4.0 * classes[:, None] + rng.normal(size=(800, 5)) * (0.5 + 0.3 * classes[:, None])
    assert GaussianMixture().choose(Panel.from_arrays(values), 1).model.covariance == "EEE"
    fit = GaussianMixture().choose(Panel.from_arrays(values))
    assert (fit.n_classes, fit.model.covariance) == (4, "VII")


def test_what_is_skipped_is_far_behind_in_the_full_table():
    panel, model = growth(n=800, gaps=False).panel, GaussianMixture()
    tried = find_contenders(model._variants(panel), [1, 2, 3, 4, 5], Settings(), "bic", iter)
    table = model.select(panel).table.set_index(["covariance", "n_classes"])["bic"]
    skipped = table.drop([(one.variant.model.covariance, one.n_classes) for one in tried]).dropna()
    assert len(skipped) > len(table) / 3
    assert skipped.min() > table.min() + 10


def test_the_bootstrap_test_is_left_to_select():
    with pytest.raises(InputError, match="Use `select`"):
        GrowthMixture().choose(growth().panel, criterion="blrt")
