import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lgmix
from lgmix.study.sample_size import crossing

POPULATION = lgmix.Population([[0, 0], [3, 0]], random=[[1]])


@pytest.fixture(scope="module")
def small():
    return lgmix.plan(POPULATION, [30, 120, 1000], replications=20)


def with_choices(plan, choices):
    """The plan as if each size's samples had chosen these numbers of classes."""
    rows = [(n, k, "ok") for n, chosen in choices.items() for k in chosen]
    study = replace(plan.study, factors={"n": list(choices)}, replications=len(rows) // len(choices))
    return replace(plan, study=study, results=pd.DataFrame(rows, columns=["n", "chosen_classes", "status"]))


def test_the_chance_grows_and_has_wilsons_interval(small):
    assert small.table["chance"].iloc[0] < 0.5 and small.table["chance"].iloc[-1] == 1
    for row in small.table.itertuples():
        wilson = stats.binomtest(row.right, 20).proportion_ci(method="wilson")
        assert (row.conf_low, row.conf_high) == pytest.approx(wilson)
        assert row.too_few + row.right + row.too_many + row.failed == 20
    assert small.interval[0] < small.n < small.interval[1] and f"About {small.n}" in repr(small)


def test_the_interval_covers_a_known_answer(small):
    def chance(n):
        return stats.ncx2.sf(3 * np.log(n), 3, 0.06 * n)  # BIC's choice in a regular model

    answer, rng, covered = next(n for n in range(50, 999) if chance(n) >= 0.8), np.random.default_rng(0), []
    for _ in range(150):
        choices = {n: 1 + (rng.random(200) < chance(n)) for n in (100, 200, 400, 800)}
        low, high = with_choices(small, choices).interval
        covered.append(low <= answer <= high)
    assert np.mean(covered) > 0.92


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [(2, 2, "at or below the smallest"), (1, 1, "more than 200"), (2, 3, "too many classes")],
)
def test_an_answer_outside_the_sizes_is_no_number(small, first, second, words):
    plan = with_choices(small, {100: [first] * 50, 200: [second] * 50})
    assert plan.n is None and words in plan.statement


def test_the_crossing_is_the_last_one():
    sizes = np.array([100.0, 200, 400, 800])
    assert 200 < crossing(sizes, np.array([0.9, 0.5, 1, 1]), 0.8, 50) < 400
    assert crossing(sizes, np.array([0, 0.8, 1, 1]), 0.8, 50) == 200
    assert crossing(sizes, np.array([0, 0.9, 1, 0.7]), 0.8, 50) == math.inf


def test_a_pilots_plan_resumes_whatever_was_asked_of_the_fit(tmp_path):
    pilot = POPULATION.model.fit(POPULATION.sample(200), 2)
    lgmix.plan(pilot, [50], replications=2, out=tmp_path)
    blocks = set(tmp_path.glob("blocks/*"))
    pilot.summary()
    resumed = lgmix.plan(pilot, [50], 0.9, replications=4, out=tmp_path)
    assert blocks < set(tmp_path.glob("blocks/*"))
    pd.testing.assert_frame_equal(resumed.results, lgmix.plan(pilot, [50], replications=4).results)
    other = POPULATION.model.fit(POPULATION.sample(200, 1), 2)
    with pytest.raises(lgmix.StudyError, match="different study"):
        lgmix.plan(other, [50], replications=4, out=tmp_path)


def test_samples_too_thin_to_fit_are_counted_as_misses():
    population = lgmix.Population([[0], [9]], times=[0, 1, 2], dropout=0.5)
    plan = lgmix.plan(population, [4, 200], model=lgmix.GaussianMixture("EII"), replications=10)
    assert plan.table["failed"].iloc[0] > 0 and "count as misses" in repr(plan)
    assert plan.table["chance"].tolist() == (plan.table["right"] / 10).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": 80}, "between 0 and 1"),
        ({"sizes": []}, "empty"),
        ({"sizes": [2, 100]}, "whole number from 4"),
        ({"n_classes": [3, 4]}, "true number"),
        ({"criterion": "best"}, "cannot be 'best'"),
        ({"model": "growth"}, "must be a model"),
        ({"model": lgmix.GrowthMixture("age")}, "age"),
    ],
)
def test_bad_options_stop_the_plan_before_it_writes(options, message, tmp_path):
    with pytest.raises(lgmix.InputError, match=message):
        lgmix.plan(POPULATION, **options, out=tmp_path / "plan")
    assert not (tmp_path / "plan").exists()


def test_a_folders_later_failures_do_not_concern_a_shorter_plan(tmp_path):
    population = lgmix.Population([[0], [9]], times=[0, 1, 2], dropout=0.5)
    options = {"model": lgmix.GaussianMixture("EII"), "out": tmp_path}
    statuses = lgmix.plan(population, [14], replications=30, **options).results["status"]
    first_failure = statuses.tolist().index("failed")
    assert "count as misses" not in repr(lgmix.plan(population, [14], replications=first_failure, **options))
