import dataclasses
import io
import json
import pickle
import tracemalloc
import uuid
from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal, assert_index_equal
from pyarrow import parquet

from lgmix import InputError, Panel
from lgmix.data import checks
from lgmix.data.checks import DataWarning

pytestmark = pytest.mark.filterwarnings("error", "ignore::lgmix.data.checks.DataWarning")
nan = np.nan


def long(outcome="y", missing=(), **columns):
    return Panel.from_long(pd.DataFrame(columns), "id", "t", outcome, missing=missing)


def test_rows_are_sorted_whatever_their_order(visits):
    panel = Panel.from_long(visits.sample(frac=1, random_state=0), "id", "age", "score")
    assert_frame_equal(panel.frame, visits)
    assert_index_equal(panel.ids, pd.Index(np.arange(1, 41), name="id"))
    assert_array_equal(panel.offsets, np.arange(0, 201, 5))
    assert_array_equal(panel.occasions[panel.occasion], panel.time)
    assert "40 subjects" in repr(panel)


def test_arrays_suit_numba_and_are_the_panels_own(visits):
    cube = np.asfortranarray(np.ones((3, 4, 2)))
    first = Panel.from_long(visits, "id", "age", ["score", "days"])
    for panel in (first, first.take([2, 2]), Panel.from_arrays(cube), round_trip(first)):
        for name, dtype in {
            "subject": "i8",
            "offsets": "i8",
            "occasion": "i8",
            "time": "f8",
            "values": "f8",
        }.items():
            array = getattr(panel, name)
            assert (array.dtype, array.flags.c_contiguous, array.flags.writeable) == (dtype, True, True)
    for name in ("age", "score", "site"):
        assert not np.shares_memory(first.column(name), visits[name].to_numpy())
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.time = None


def test_mixed_ids_keep_their_types_in_one_order():
    ids = ["007", 10, 7, "a", 2.5]
    for order in (ids, ids[::-1]):
        assert long(id=order, t=0, y=1.0).ids.tolist() == [2.5, 7, 10, "007", "a"]


def test_id_and_time_may_be_the_index(visits):
    assert_frame_equal(Panel.from_long(visits.set_index(["id", "age"]), "id", "age", "score").frame, visits)


def test_drops_are_counted_in_one_warning_at_the_users_line():
    with pytest.warns(DataWarning) as caught:
        panel = long(id=["a", "a", "a", "b", None], t=[0, 1, nan, 0, 0], y=[1, -99, 3, nan, 5], missing=-99)
    assert panel.notes == (
        "Dropped 1 row with no 'id'.",
        "Dropped 2 rows with no 'y'.",
        "Dropped 1 row with no 't'.",
        "Dropped 1 subject left with no rows: 'b'.",
    )
    assert [(str(w.message), w.filename) for w in caught] == [(" ".join(panel.notes), __file__)]
    assert (panel.n_subjects, panel.n_rows) == (1, 1)


def test_missing_codes_by_column():
    panel = long(id=1, t=[98, 99], y=[99, 1], x=["2.5", "n/a"], z=[9, 99], missing={"x": "n/a", "z": ["99"]})
    assert_array_equal(panel.frame[["t", "y", "x", "z"]], [[98, 99, 2.5, 9], [99, 1, nan, nan]])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"id": "a", "t": [1, 1], "y": [1, 2]},
            r"Subject 'a' has more than one row at t 1 .*Remove or average",
        ),
        ({"id": 1, "t": [1, 2], "y": [1, "n/a"]}, r"'y' holds 'n/a' at index 1.*missing=\['n/a'\]"),
        ({"id": 1, "t": ["pre", "post"], "y": 1}, "'t' holds 'pre'"),
        ({"id": 1, "t": [1, 2], "y": [1, np.inf]}, "not finite"),
        ({"id": 1, "t": [1, 2], "y": [nan, nan]}, "No rows are left"),
        ({"id": [], "t": [], "y": []}, "no rows"),
        ({"id": [1], "t": 1, "score": 1, "outcome": "scoer"}, "Did you mean 'score'"),
        ({"id": [1], "t": 1, "outcome": "t"}, "'t' is used for two things"),
        ({"id": [1], "t": 1, "outcome": []}, "No outcome"),
        ({"id": [1], "t": 1, "y": 1, "missing": {"z": 9}}, "no column 'z', which `missing` names"),
    ],
)
def test_bad_long_data(columns, message):
    with pytest.raises(InputError, match=message):
        long(**columns)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_SUBJECTS", "MAX_OUTCOMES", "MAX_COLUMNS"])
def test_limits(limit, monkeypatch, visits):
    monkeypatch.setattr(checks, limit, 1)
    with pytest.raises(InputError, match="more than the limit of 1"):
        Panel.from_long(visits, "id", "age", ["score", "days"])


def test_wide_equals_long(visits):
    table = visits.assign(wave=np.tile(range(5), 40)).pivot(index=["id", "sex"], columns="wave")
    table.columns = [f"{name}{wave}" for name, wave in table.columns]
    each = {name: [f"{name}{wave}" for wave in range(5)] for name in visits}
    panel = Panel.from_wide(
        table.reset_index(),
        "id",
        outcome={name: each[name] for name in ("score", "blood pressure")},
        times={"age": each["age"]},
        covariates={name: each[name] for name in ("site", "days")},
    )
    assert_frame_equal(panel.frame[visits.columns], visits)


def test_wide_defaults_and_gaps():
    table = pd.DataFrame({1960: [1, 4], 1961: [nan, 5], 1962: [3, 6], "y": ["a", "b"]})
    panel = Panel.from_wide(table, outcome=[1960, 1961, 1962])
    assert panel.columns == ("id", "time", "y_", "y")
    assert_array_equal(panel.wide()[:, :, 0], [[1, nan, 3], [4, 5, 6]])
    assert_array_equal(panel.wide([2, 1, 0, 7])[0, :, 0], [3, nan, 1, nan])
    with pytest.raises(InputError, match=r"Subject 1 has a visit at time 2\.0.*GrowthMixture"):
        panel.wide([0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome": ["a", "b"], "times": [0]}, "one column or time per visit"),
        ({"outcome": ["a", "b"], "times": [0, 0]}, "more than one row at time 0"),
        ({"outcome": ["a", "b"], "id": "k"}, "one row per subject"),
        ({"outcome": {"k": ["a", "b"]}}, "'k' is used for two things"),
        ({}, "No outcome"),
    ],
)
def test_bad_wide_data(options, message):
    with pytest.raises(InputError, match=message):
        Panel.from_wide(pd.DataFrame({"k": [1, 1], "a": 1.0, "b": 2.0}), **options)


def test_from_arrays():
    values = np.array([[1, 2, 3], [nan, nan, nan], [7, nan, 9]])
    panel = Panel.from_arrays(values, [5, 0, 1], {"g": ["a", "b", "c"], "x": 2 * values})
    assert panel.ids.tolist() == [1, 3]
    assert_array_equal(panel.wide()[:, :, 0], [[2, 3, 1], [nan, 9, 7]])
    assert_array_equal(panel.column("x"), 2 * panel.column("y"))
    assert panel.subject_table(["g"])["g"].to_dict() == {1: "a", 3: "c"}
    cube = np.arange(24.0).reshape(3, 4, 2)
    assert_array_equal(Panel.from_arrays(cube).wide(), cube)
    for bad in ([np.ones(3)], [cube, [0, 1]], [cube, None, {"x": [1]}], [[[np.inf]]], [[["a"]]]):
        with pytest.raises(InputError):
            Panel.from_arrays(*bad)


def test_irregular_times_are_refused_without_building_the_grid():
    rng = np.random.default_rng(0)
    panel = Panel.from_arrays(np.ones((2000, 5)), np.sort(rng.random((2000, 5))))
    tracemalloc.start()
    with pytest.raises(InputError, match=r"irregular.*20%.*GrowthMixture"):
        panel.wide()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000  # the grid would take 160 MB
    assert not panel.take([0, 1]).has_common_occasions
    assert panel.take([0]).has_common_occasions


def test_with_values_keeps_the_gaps_and_forgets_cached_views():
    panel = Panel.from_arrays([[[1, nan], [3, 4]]])
    panel.wide(), panel.frame
    other = panel.with_values(np.zeros((2, 2)))
    assert_array_equal(other.wide(), [[[0, nan], [0, 0]]])
    assert other.frame["y1"].tolist() == [0, 0]
    assert other.time is panel.time
    assert panel.values[0, 0] == 1


def test_take_repeats_subjects():
    panel = long(id=["a", "b", "b"], t=[0, 0, 1], y=[1, 2, 3], g=["u", "v", "v"]).take([1, 0, 1])
    assert panel.frame.to_dict("list") == {
        "id": [1, 1, 2, 3, 3], "t": [0, 1, 0, 0, 1], "y": [2, 3, 1, 2, 3], "g": list("vvuvv"),
    }  # fmt: skip
    with pytest.raises(InputError, match="from 0 to 2"):
        panel.take([-1])


@pytest.mark.parametrize("dtype", [float, "Int64", object, "category"])
def test_a_value_on_any_row_is_the_subjects(dtype):
    school = pd.Series([12, None, None, 9, None, None], dtype=dtype)
    panel = long(id=[1, 1, 2, 2, 3, 3], t=[0, 1] * 3, y=[nan, 1, 1, 1, 1, 1], school=school)
    for same in (panel, round_trip(panel), panel.take([0, 1, 2])):
        table = same.subject_table(["school"])["school"]
        assert (table[1], table[2], pd.isna(table[3])) == (12, 9, True)
    assert panel.complete_in([], ["school"]).ids.tolist() == [1, 2]
    complete = panel.complete_in(["school", "t"])
    assert (complete.ids.tolist(), complete.notes[1]) == ([2], "Dropped 4 rows with no 'school'.")
    assert complete.complete_in(["school"]) is complete


def test_a_varying_covariate_names_the_subject():
    panel = long(id=["a", "b", "b"], t=[0, 0, 1], y=1, g=["u", "u", "v"])
    with pytest.raises(
        InputError, match=r"'g' varies within subject 'b' \('u', then 'v'\).*first or last value"
    ):
        panel.subject_table(["g"])


def test_dates_give_the_same_time_alone_as_in_a_batch(visits):
    visits["when"] = pd.Timestamp("1950-01-01") + pd.to_timedelta(visits["age"] * 365, "D")
    training = Panel.from_long(visits, "id", "when", "score")
    assert training.time_origin == visits["when"].min().floor("ms")
    assert training.time.max() == pytest.approx(np.ptp(visits["age"]) * 365 / 365.25)
    for subject, rows in visits.groupby("id"):
        alone = Panel.from_long(rows, "id", "when", "score").aligned_with(training)
        assert_array_equal(alone.time, training.time[training.subject == subject - 1])
        assert alone.notes == training.notes


def test_alignment_of_names_and_outcomes(visits):
    training = Panel.from_long(visits, "id", "age", ["score", "days"])
    renamed = visits.rename(columns={"id": "who", "age": "t"})
    new = Panel.from_long(renamed, "who", "t", ["days", "score"]).aligned_with(training)
    assert_frame_equal(new.frame, training.frame)
    assert Panel.from_arrays(np.ones((1, 2, 2))).aligned_with(training).columns == training.columns[:4]
    for other, message in [
        (Panel.from_long(visits, "id", "age", ["score", "site"]), "same outcomes"),
        (Panel.from_long(visits, "id", "blood pressure", ["score", "days"]), "time='age'"),
        (long(["score", "days"], id=[1], t=date(2020, 1, 1), score=1, days=1), "numbers as time"),
    ]:
        with pytest.raises(InputError, match=message):
            other.aligned_with(training)


def round_trip(panel):
    panel.to_parquet(file := io.BytesIO(), panel.columns)
    return Panel.from_parquet(file)


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", "=x"],
        [3, 2**62, 1],
        ["7", 7, 2.5],
        [(1, 2), (1, 3), (2, 1)],
        [date(2020, 1, day) for day in (1, 2, 3)],
        [uuid.UUID(int=n) for n in range(3)],
        pd.Categorical(["c", "a", "b"]),
    ],
)
def test_parquet_and_pickle_round_trips(ids):
    panel = long(
        id=ids,
        t=pd.to_datetime(["2020-01-01", "2021-01-01", "2020-06-01"]),
        y=[1, 2, nan],
        dose=pd.Categorical([5, 1, 5], categories=[9, 5, 1], ordered=True),
        band=pd.cut([1, 5, 5], [0, 3, 6]),
        word=["a", None, "b"],
        count=pd.array([1, None, 2], "Int64"),
    )
    for again in (round_trip(panel), pickle.loads(pickle.dumps(panel))):
        assert_frame_equal(again.frame, panel.frame, check_exact=True)
        assert_index_equal(again.ids, panel.ids)
        assert list(map(type, again.ids)) == list(map(type, panel.ids))
        assert (again.notes, again.time_origin) == (panel.notes, panel.time_origin)


def test_newer_and_damaged_stored_panels_are_refused():
    Panel.from_arrays(np.ones((2, 2))).to_parquet(file := io.BytesIO())
    table = parquet.read_table(file)
    newer = table.replace_schema_metadata({"lgmix.panel": json.dumps({"version": 2})})
    for bad, message in [
        (newer, "Upgrade"),
        (table.take([0, 2, 1, 3]), "damaged"),
        (table.drop_columns("y"), "damaged"),
    ]:
        parquet.write_table(bad, file := io.BytesIO())
        with pytest.raises(InputError, match=message):
            Panel.from_parquet(file)


def test_gaps_in_wide_data_count_as_visits():
    people = pd.DataFrame({"a": [1, nan, nan], "b": [nan, 2, nan]})
    notes = ("Dropped 4 visits with no 'y'.", "Dropped 1 subject left with no visits: 3.")
    assert Panel.from_wide(people, outcome=["a", "b"]).notes == Panel.from_arrays(people).notes == notes


def test_covariates_may_be_a_frame_and_columns_one_name():
    panel = Panel.from_arrays(np.ones((2, 3)), covariates=pd.DataFrame({"sex": ["f", None]}))
    assert panel.subject_table("sex")["sex"][1] == "f"
    assert panel.complete_in("sex").n_subjects == panel.complete_in([], "sex").n_subjects == 1
    panel.to_parquet(file := io.BytesIO(), "sex")
    assert "sex" in Panel.from_parquet(file).covariates


@pytest.mark.parametrize(
    ("scale", "extra", "found"),
    [
        (range(101), [-99, -98, -99], "-99 or -98 in 3 cells"),
        (range(61), [-9], "-9 in 1 cell"),
        (range(1, 6), [9, nan], "9 in 1 cell"),
        (range(-20, 21), [999], "999 in 1 cell"),
        (range(100), [], None),
        (range(95, 100), [], None),
        (range(-9, 10), [], None),
        (range(10), [500], None),
        ([nan], [40, 45, 99], None),
    ],
)
def test_an_unlisted_code_far_from_the_other_values_gets_a_note(scale, extra, found):
    y = [*np.resize(scale, 202), *extra]
    wide = Panel.from_wide(pd.DataFrame({"y0": y}), outcome=["y0"])
    for panel in (long(id=range(len(y)), t=0, y=y), wide):
        notes = [note.split(",")[0] for note in panel.notes if "`missing`" in note]
        assert notes == ([f"'y' is {found}"] if found else [])
