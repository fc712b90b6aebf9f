from dataclasses import replace

import numpy as np
import pytest

from analyses.bootstrap_size import generate
from lgmix import CovariancePatternMixture, GaussianMixture, GrowthMixture, InputError, KMeans, Panel
from lgmix.models import bootstrap
from tests.models import samples
from tests.models.test_search import with_a_narrow_class


def lines(n_classes, n=150, seed=0):
    return generate(n, n_classes, 0.0, np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("model", "panel"),
    [
        (GrowthMixture(), lines(2)),
        (GrowthMixture(common="dose", membership="x"), samples.growth(irregular=True).panel),
        (GaussianMixture("EEE"), samples.grid(gaps="both").panel),
        (CovariancePatternMixture("time + dose"), samples.grid().panel),
    ],
    ids=lambda value: type(value).__name__,
)
def test_observed_and_simulated_data_get_the_public_search(model, panel):
    def statistic(data):
        fewer, more = (model.fit(data, k, 3, starts=6).loglik for k in (1, 2))
        return 2 * (more - fewer)

    test = model.bootstrap_lrt(panel, 2, draws=4, seed=3, starts=6)
    assert test.statistic == pytest.approx(statistic(panel))
    assert (test.p_value, test.draws, test.n_failed) == (1 / 5, 4, 0)
    simulated = test.null.simulate(np.random.default_rng(np.random.SeedSequence(3, spawn_key=(1, 2))))
    assert test.statistics[2] == pytest.approx(statistic(simulated), abs=1e-6)
    assert "2 classes against 1" in repr(test)


def test_more_draws_extend_fewer_and_the_seed_changes_them():
    few, more, other = (
        GrowthMixture().bootstrap_lrt(lines(1), 2, draws, seed).statistics
        for draws, seed in [(5, 0), (9, 0), (5, 1)]
    )
    np.testing.assert_array_equal(few, more[:5])
    assert len({*more, *other}) == 14


def test_p_values_are_uniform_under_the_null():
    p_values = np.array(
        [GrowthMixture().bootstrap_lrt(lines(1, 60, seed), 2, 9, seed).p_value for seed in range(120)]
    )
    assert abs(p_values.mean() - 0.55) < 3.5 * np.sqrt(0.0825 / 120)
    assert 3 <= (p_values <= 0.1).sum() <= 23


def test_failed_draws_are_counted_and_not_redrawn():
    # Under a one-class null, some draws have no maximum with two classes this large.
    test = GrowthMixture().bootstrap_lrt(lines(2), 2, draws=30, min_share=0.35)
    assert 0 < test.n_failed == np.isnan(test.statistics).sum() < test.draws == 30
    assert test.p_value == 1 / (31 - test.n_failed)
    assert f"{test.n_failed} of 30 draws" in repr(test)
    assert np.isnan(replace(test, statistics=np.full(3, np.nan)).p_value)


def test_a_draw_that_did_not_converge_is_a_failure(monkeypatch):
    null = GrowthMixture().fit(lines(1), 1)
    monkeypatch.setattr("lgmix.models.search.MAX_STEPS", 1)
    assert np.isnan(bootstrap._draw(null, 0))


def test_ties_count_against_rejection():
    test = GrowthMixture().bootstrap_lrt(lines(1), 2, draws=1)
    assert replace(test, statistics=test.statistic + np.array([-1e-7, -1.0, 1.0])).p_value == 3 / 4


def test_listed_structures_are_held_at_the_nulls_best():
    panel, model = samples.grid().panel, GaussianMixture(["EII", "EEE", "VVI"])
    test, best = model.bootstrap_lrt(panel, 3, draws=3), model.fit(panel, 2).model
    assert test.null.model == test.alternative.model == best
    np.testing.assert_array_equal(test.statistics, best.bootstrap_lrt(panel, 3, draws=3).statistics)
    table = model.select(panel, [2, 3], draws=3).table.set_index(["n_classes", "covariance"])
    assert table["blrt_p"].count() == 2
    assert table["blrt_p"][3, best.covariance] == test.p_value


def test_a_cluster_gives_the_same_draws():
    from distributed import Client

    model, panel = GrowthMixture(common="dose", membership="x"), samples.growth(100).panel
    local = [model.bootstrap_lrt(panel, 2, 21, seed).statistics for seed in (0, 1)]
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        remote = [model.bootstrap_lrt(panel, 2, 21, seed, client).statistics for seed in (0, 1)]
        column = model.select(panel, [1, 2], draws=1, client=client).table["blrt_p"]
    np.testing.assert_array_equal(remote, local)
    assert column[1] == 0.5


def test_the_column_holds_each_test_and_leaves_the_choice_to_the_criterion():
    model, panel = GrowthMixture(), lines(2)
    choice = model.select(panel, [2, 3], seed=4, draws=9)
    assert (choice.criterion, choice.draws) == ("bic", 9)
    assert choice.table["blrt_p"].tolist() == [model.bootstrap_lrt(panel, k, 9, 4).p_value for k in (2, 3)]


@pytest.mark.parametrize(
    ("counts", "p_values", "chosen", "note"),
    [
        (range(1, 5), {2: 0.01, 3: 0.2, 4: 0.01}, 2, ""),
        (range(1, 4), {2: 0.06, 3: 0.01}, 1, ""),
        (range(1, 4), {2: 0.05, 3: 0.05}, 3, "more than 3 classes"),
        (range(1, 4), {2: 0.01, 3: np.nan}, 2, ""),
        (range(2, 4), {2: 0.3, 3: 0.01}, 2, "even 2 classes"),
    ],
)
def test_the_criterion_stops_before_the_first_non_rejection(monkeypatch, counts, p_values, chosen, note):
    given = property(lambda test: p_values[test.alternative.n_classes])
    monkeypatch.setattr(bootstrap.BootstrapTest, "p_value", given)
    choice = GrowthMixture().select(lines(3), counts, criterion="blrt", draws=19)
    assert choice.table.query("chosen")["n_classes"].tolist() == [choice.best.n_classes] == [chosen]
    assert note in " ".join(choice.notes)


def test_the_criterion_finds_two_classes():
    assert GrowthMixture().select(lines(2), range(1, 4), criterion="blrt", draws=39).best.n_classes == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda panel: GrowthMixture().bootstrap_lrt(panel, 1), "against one fewer"),
        (lambda panel: GrowthMixture().bootstrap_lrt(panel, 2, draws=0), "`draws` must"),
        (lambda panel: GrowthMixture().bootstrap_lrt(panel, 2, client="local"), "`client` must"),
        (lambda panel: GrowthMixture().select(panel, criterion="blrt", draws=10), "from 19"),
        (lambda panel: GrowthMixture().select(panel, [1, 3], criterion="blrt"), "Give a range"),
        (lambda panel: KMeans().select(panel, draws=19), "no likelihood"),
    ],
)
def test_bad_options(call, message):
    with pytest.raises(InputError, match=message):
        call(lines(1))


def test_a_statistic_that_comes_from_ties_has_a_note():
    model = GaussianMixture("VVI")
    tied, smooth = (model.bootstrap_lrt(with_a_narrow_class(tied), 2, draws=1) for tied in (True, False))
    assert "2 classes rests on tied values" in tied.notes[0]
    assert smooth.notes == []


def test_a_statistic_left_by_collapsed_starts_has_a_note():
    rng = np.random.default_rng(0)
    counts = rng.poisson(2.0, (200, 5)) * (rng.random((200, 1)) > 0.35)
    model = GrowthMixture(covariance="free", residual="class")
    assert "starts collapsed" in model.bootstrap_lrt(Panel.from_arrays(counts), 2, draws=1).notes[0]
