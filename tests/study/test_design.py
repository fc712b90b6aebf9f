from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lgmix import FitError, InputError, Study, StudyError
from lgmix.study.design import Presentation
from lgmix.study.plan import Plan
from lgmix.study.replicate import Block, Finished
from lgmix.study.table import decode, encode, to_frame, to_table


def generate(condition, rng):
    return rng.normal(size=condition["n"])


def analyse(dataset, condition, rng):
    return [{"first": dataset[0], "draw": rng.normal(), "scale": condition["scale"]}]


STUDY = Study("s", {"n": [5, 9], "shift": [1.5, 3]}, 6, generate, analyse, settings={"scale": 1})


def test_rows_are_tidy_and_every_stream_is_its_own():
    results = STUDY.run()
    assert list(results) == ["n", "shift", "replication", "first", "draw", "scale", "status"]
    assert results["replication"].tolist() == list(range(6)) * 4
    assert set(results["status"]) == {"ok"}
    assert len({*results["first"], *results["draw"]}) == 48


def test_seeds_follow_the_values_and_not_the_design_or_the_settings():
    other = replace(STUDY, factors={"shift": [7, 3.0], "n": [9]}).with_settings(scale=2).run(replications=3)
    shared = other.merge(STUDY.run(), on=["n", "shift", "replication", "first", "draw"])
    assert len(shared) == 3
    assert shared["scale_x"].tolist() == [2, 2, 2]
    assert not {*replace(STUDY, seed=1).run()["first"]} & {*STUDY.run()["first"]}


def test_replay_gives_the_rows_of_the_run():
    expected = STUDY.run().query("n == 9 and shift == 3 and replication == 4").reset_index(drop=True)
    pd.testing.assert_frame_equal(STUDY.replay({"n": 9.0, "shift": 3}, 4), expected)
    with pytest.raises(InputError, match="one level of each factor"):
        STUDY.replay({"n": 9}, 4)


@pytest.mark.parametrize("failure", [FitError, np.linalg.LinAlgError])
@pytest.mark.parametrize(("own", "message"), [("value", "error"), ("error", "error_message")])
def test_a_statistical_failure_is_a_row_and_is_not_redrawn(failure, own, message):
    def fragile(dataset, condition, rng):
        if dataset[0] < 0:
            raise failure("collapsed")
        return [{own: dataset[0]}]

    results, first = replace(STUDY, analyse=fragile).run(), STUDY.run()["first"]
    assert results["status"].tolist() == np.where(first < 0, "failed", "ok").tolist()
    assert set(results[message][first < 0]) == {"collapsed"}
    np.testing.assert_array_equal(results[own], first.where(first >= 0))


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (lambda *_: {}["typo"], r"KeyError: 'typo' \(test_design.py, line"),
        (lambda *_: {"a": 1}, "list of dicts"),
        (lambda *_: pd.DataFrame({"a": [1]}), "to_dict"),
        (lambda *_: [3], "list of dicts"),
        (lambda *_: [{"a": np.zeros(2)}], "single numbers"),
        (lambda *_: [{"n": 1}], "runner fills column 'n'"),
    ],
)
def test_a_programming_error_stops_the_run_and_says_where(broken, message):
    with pytest.raises(StudyError, match=f"(?s)n=5, shift=1.5, replication=0.*{message}"):
        replace(STUDY, analyse=broken).run()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "../up"}, "cannot name a folder"),
        ({"factors": {"n": 5}}, "list of levels"),
        ({"factors": {"n": [1, 1.0]}}, "no repeats"),
        ({"factors": {"n": [(1, 2)]}}, "Give it a name"),
        ({"factors": {"replication": [1]}}, "cannot name a factor"),
        ({"factors": {"n": range(10**12)}}, "exceed the limit"),
        ({"factors": {"scale": [1]}}, "both factors and settings"),
        ({"replications": 0}, "whole number"),
        ({"seed": 0.5}, "whole number"),
        ({"generate": 3}, "must be functions"),
        ({"settings": {"f": print}}, "only text"),
        ({"presentation": Presentation(x="typo")}, "is none of"),
    ],
)
def test_a_bad_design_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        replace(STUDY, **change)


def test_types_do_not_depend_on_where_blocks_are_cut():
    rng = np.random.default_rng(0)
    pool = [None, np.nan, True, False, 3, 2.5, "text"]
    for _ in range(60):
        kinds = rng.choice(len(pool), size=3)
        rows = [{"replication": r, "v": pool[rng.choice(kinds)], "status": "ok"} for r in range(6)]
        rows[rng.integers(6)]["rare"] = 1
        cut = rng.integers(7)
        parts = [({}, decode(encode(to_table(part)))) for part in (rows[:cut], rows[cut:])]
        pd.testing.assert_frame_equal(to_frame(parts, {}), to_frame([({}, to_table(rows))], {}))


def test_an_analysis_may_return_no_rows():
    assert replace(STUDY, analyse=lambda *_: []).run().empty


@pytest.mark.parametrize(("conditions", "workers", "cost"), [(72, 2, 0.03), (1, 50, 5.0), (2500, 1, 1e-4)])
def test_the_plan_hands_out_each_missing_replication_once(conditions, workers, cost):
    plan = Plan(conditions, 200, [Block(0, 3, 10), Block(0, 150, 250), Block(0, 260, 270)])
    plan.workers = workers
    queue, seen = plan.start(), np.zeros((conditions, 200), int)
    seen[0, 3:10] = seen[0, 150:] = 1
    assert len(queue) >= workers
    while queue:
        block = queue.pop()
        assert block.size == 1 or block.size * cost <= 2
        seen[block.condition, block.start : block.stop] += 1
        queue += plan.record(Finished(block, b"", block.size * cost, cost, {}))
    assert (seen == 1).all()
    assert plan.missing == 0
