import csv

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from lgmix import InputError, Panel
from lgmix.data import checks, text
from lgmix.data.export import write_csv

pytestmark = pytest.mark.filterwarnings(
    "ignore::lgmix.data.checks.DataWarning",
    "ignore:The default load_merged_cells",  # from the way pandas calls calamine
)

PLAIN = "id,t,y,body mass\n007,0,1.5,70\n007,1,-1234.25,71\nZoë,0,3,NA\n"
EXPECTED = pd.DataFrame(
    {"id": ["007", "007", "Zoë"], "t": [0.0, 1, 0], "y": [1.5, -1234.25, 3], "body mass": [70, 71, np.nan]}
)
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8", name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return Panel.from_long(tmp_path / name, "id", "t", "y", **options)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        EUROPEAN,
        EUROPEAN.replace("1234", "1.234"),
        EUROPEAN.replace("1234", "1\N{NO-BREAK SPACE}234"),
        "sep=;\n" + EUROPEAN,
        PLAIN.replace("-1234.25", '"-1,234.25"'),
        PLAIN.replace(",", "\t").replace("\n", "\r\n"),
        PLAIN.replace(",", " | ").replace("\n", "\r"),
        PLAIN.replace("body mass", '"body mass"').replace(",", "   "),
        PLAIN.replace("\n", ",,\n\n,,,\n"),
        PLAIN.replace(",NA", ""),
        PLAIN.replace("id,t,y", " ID , T ,Y"),
        '"Cohort A", y by t; wave 1, 2, 3, 4\n\n' + PLAIN + "\nSource: the registry\n",
    ],
)
def test_spellings_of_one_table(content, encoding, read):
    assert_frame_equal(read(content, encoding).frame, EXPECTED)


def test_a_long_file_keeps_its_columns_and_line_numbers(read):
    top = 'id,t,y,z\n0,0,0,"two\nlines"\n'
    rows = "".join(f"{n},0,\N{NO-BREAK SPACE}{n}\0{',x' * (n != 4000)}\n" for n in range(1, 5000))
    panel = read(top + rows)
    assert_array_equal(panel.values[:, 0], panel.ids)
    assert panel.notes[0].endswith("1 line shorter than the header, first line 4003.")
    with pytest.raises(InputError, match="'bad' at line 5003"):
        read(top + rows + "0,1,bad,x\n")


def test_utf_8_is_never_taken_for_windows_1252(read):
    rows = "".join(f"{n},0,\N{MINUS SIGN}1.625\n" for n in range(3))
    assert_array_equal(read("id,t,y\n" + rows).values, -1.625)


def test_skipped_rows_are_noted(read):
    assert read("Study\n\n" + PLAIN + "Source: us\n").notes == (
        "Skipped 1 title row above the header.",
        "Skipped 1 row of remarks below the table.",
    )


@pytest.mark.parametrize(
    ("written", "ids"),
    [
        (["10", "9"], [9, 10]),
        (["10.0", "9.0"], [9, 10]),
        (["9007199254740993", "NA"], [9007199254740993]),
        (["07", "7"], ["07", "7"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["NA", "US"], ["NA", "US"]),
        (["1e5", "12345678901234567890"], ["12345678901234567890", "1e5"]),
    ],
)
def test_ids(written, ids, read):
    assert read("id,t,y\n" + "".join(f"{id},0,1\n" for id in written)).ids.tolist() == ids


def test_numbers_are_read_exactly(read):
    numbers = np.random.default_rng(0).normal(size=500) * 10.0 ** np.arange(-250, 250)
    panel = read("id,t,y\n" + "".join(f"1,{t},{y:+.17g}\n" for t, y in enumerate(numbers)))
    assert_array_equal(panel.values[:, 0], numbers)


def test_an_ambiguous_decimal_mark_needs_evidence_or_the_option(read):
    content = "id;t;y\n1;0;1.234\n1;1;12\n"
    with pytest.raises(InputError, match=r"'1\.234' at line 2.*decimal="):
        read(content)
    assert read(content, decimal=".").values[0] == 1.234
    assert read(content, decimal=",").values[0] == 1234
    assert read(content.replace(";1;", ";0,5;")).values[0] == 1234
    assert read(content.replace(";", ",")).values[0] == 1.234


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("2024-02-01", "2024-03-02T00:00:00", {}),
        ("2024-02-01T01:00+01:00", "2024-03-02T00:00Z", {}),
        ("2024/02/01", "2024/03/02", {}),
        ("01/02/2024", "02/03/2024", {"dayfirst": True}),
        ("2/1/2024 00:00", "3/2/2024 00:00", {"dayfirst": False}),
        ("1 Feb 2024", "2 Mar 2024", {}),
        ("01FEB2024", "02MAR2024", {}),
        ("February 1, 2024", "March 2, 2024", {}),
    ],
)
def test_dates(first, second, options, read):
    panel = read(f"id;t;y\n1;{first};1\n1;{second};2\n1;NA;3\n", **options)
    assert (panel.time_origin, panel.time[1]) == (pd.Timestamp("2024-02-01"), pytest.approx(30 / 365.25))
    assert panel.notes[-1] == "Time is in years of 365.25 days since 2024-02-01."


def test_excels_day_numbers_stay_numbers_with_a_note(read):
    panel = read("id,t,y\n1,43831,1\n1,44197,2\n")
    assert panel.time.tolist() == [43831, 44197] and "Excel" in panel.notes[0]
    assert not read("id,t,y\n1,24000,1\n1,31000,2\n").notes


def test_one_date_can_settle_the_order_of_day_and_month(read):
    assert read("id,t,y\n1,01.02.2024,1\n1,13.02.2024,2\n").time_origin == pd.Timestamp("2024-02-01")


def test_missing_codes_and_covariate_types(read):
    content = "id,t,y,zip,drug,ok,x\n1,0,1,01,None,TRUE,-99\n1,1,-99.0,02,a,TRUE,1\n1,2,3,10,NA,false,.\n"
    frame = read(content, missing=["-99"]).frame
    assert frame[["y", "zip", "ok"]].to_numpy().tolist() == [[1, "01", True], [3, "10", False]]
    assert frame[["drug", "x"]].isna().to_numpy().tolist() == [[False, True], [True, True]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("id,t,y\n", "no rows"),
        ("Title\nid,t,yy\n1,0,1\n", "Did you mean 'yy'"),
        ("id wave score\n1 0 1.5\n", "no column 't'.*among 'id', 'wave', 'score'"),
        ("  1  0.000  *\n  1  1.000  -2.5\n", "starts with numbers.*Add a header row"),
        ("1,0,1.5\n1,1,2.5\n", "starts with numbers.*Add a header row"),
        ("id,t,y\n1,pre,1\n1,post,2\n", "'pre' at line 2.*Recode its words as numbers"),
        ("id,t,y\n1,0,*\n1,1,*\n1,2,3\n", r"give missing=\['\*'\]"),
        ("id,t,y,y\n1,0,1,2\n", "More than one column is named 'y'"),
        ("Title\nid,t,y\n1,0,1\n\n1,1,<5\n", "'<5' at line 5"),
        ("id;t;y\n1;0;1.5\n1;1;2.5\n1;2;3,5\n", "'3,5' at line 4.*decimal mark '.'"),
        ("id,t,y\n1,0,1,5\n", "Line 2 has 4 cells"),
        ('id,t,y,z\n1,0,1,"open\n1,1,2,b\n', "Line 2.*quotes"),
        ("id,t,y\n1,0,1\nTotal,0,1\n", "summary"),
        ("id,t,y\n1,01/02/2024,1\n", "'01/02/2024' at line 2.*dayfirst=True"),
        ("id,t,y\n1,13/02/24,1\n", "four-digit year"),
        ("id,t,y\n1,2024-01-01,1\n1,2024-02-30,1\n", "'2024-02-30' at line 3"),
    ],
)
def test_messages(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "sav", "dta", "sas7bdat"])
def test_damaged_files(suffix, read):
    with pytest.raises(InputError, match=f"cannot be read as a .{suffix} file"):
        read(PLAIN, name=f"data.{suffix}")


def test_absent_binary_and_oversized_files(read, monkeypatch, tmp_path):
    with pytest.raises(InputError, match="no file"):
        Panel.from_long(tmp_path / "absent.csv", "id", "t", "y")
    with pytest.raises(InputError, match="not text"):
        read(bytes(range(256)).decode("latin-1"), "latin-1")
    monkeypatch.setattr(checks, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="limit of 10"):
        read(PLAIN)


def test_workbooks(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["A study"]}).to_excel(book, sheet_name="about")
        EXPECTED.to_excel(book, sheet_name="first", startrow=2, startcol=1, index=False, na_rep="n/a")
        mixed = pd.DataFrame(
            {"id": [1, 1], "t": pd.to_datetime(["2020-01-01", "2021-01-01"]), "y": [1.234, "2,5"]}
        )
        mixed.to_excel(book, sheet_name="second", index=False)
    assert_frame_equal(Panel.from_long(path, "id", "t", "y", sheet="first").frame, EXPECTED)
    second = Panel.from_long(path, "id", "t", "y", sheet="second")
    assert second.frame.to_numpy().tolist() == [[1, 0, 1.234], [1, 366 / 365.25, 2.5]]
    assert Panel.from_long(path, "id", "y", "body mass").notes[0] == "Read the sheet 'first'."
    with pytest.raises(InputError, match=r"'first', 'second'.*sheet='first'"):
        Panel.from_long(path, "id", "t", "y")
    with pytest.raises(InputError, match="no sheet 'third'"):
        Panel.from_long(path, "id", "t", "y", sheet="third")


def test_typed_formats_and_their_missing_codes(tmp_path):
    table = pd.DataFrame({"id": [7.0, 7, 8], "t": [0.0, 1, 0], "y": [1.5, np.nan, 3], "code": "007"})
    pyreadstat.write_sav(table.fillna(-9), tmp_path / "a.sav", missing_ranges={"y": [-9]})
    pyreadstat.write_dta(
        table.assign(y=[1.5, "a", 3.0]), tmp_path / "a.dta", missing_user_values={"y": ["a"]}
    )
    pyreadstat.write_xport(table, tmp_path / "a.xpt")
    table.set_index("id").to_parquet(tmp_path / "a.parquet")
    for suffix in ("sav", "dta", "xpt", "parquet"):
        panel = Panel.from_long(tmp_path / f"a.{suffix}", "id", "t", "y")
        assert panel.frame.to_numpy().tolist() == [[7, 0, 1.5, "007"], [8, 0, 3, "007"]]
        assert (panel.ids.dtype, panel.notes) == (np.int64, ("Dropped 1 row with no 'y'.",))


def test_wide_file_with_a_date_per_visit(tmp_path):
    (tmp_path / "a.csv").write_text("d1,d2,d3,y1,y2,y3\n01/02/2020,13/02/2020,,1,2,\n01/03/2020,,,3,,\n")
    panel = Panel.from_wide(tmp_path / "a.csv", outcome=["y1", "y2", "y3"], times=["d1", "d2", "d3"])
    assert (panel.time * 365.25).round(9).tolist() == [0, 12, 29]


def test_written_text_stays_text_and_reads_back(tmp_path):
    ids = ["=1+1", "+x", "-x", "@x", "'=x", "'x", "-5", "007", 'a;"b",\nc', "Zoë"]
    table = pd.DataFrame({"t": 0, "=y": -1.5, "g": pd.Categorical(["\t=x"] * 10)}, pd.Index(ids, name="@id"))
    write_csv(table, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'@id", "t", "'=y", "g"]
    assert [row[0] for row in rows[:8]] == ["'=1+1", "'+x", "'-x", "'@x", "''=x", "'x", "-5", "007"]
    assert rows[0][1:] == ["0", "-1.5", "'\t=x"]
    assert Panel.from_long(tmp_path / "out.csv", "@id", "t", "=y").ids.tolist() == sorted(ids)


@pytest.mark.parametrize("given", [None, ".", ","])
def test_plain_numbers_agree_with_the_general_reading(given):
    rng = np.random.default_rng(0)
    pool = ["1", "-20", "+3", "1.5", "1,5", "1.234", "1,234", ".5", "5.", "1e3", "1 000", "1.234,5", None]
    pool += ["inf", "nan", "0x10", "1_0", "1e", "1d3", "1f", "-", "+-1", "1e999"]
    taken = 0
    for _ in range(300):
        words = pd.Series(rng.choice(np.array(pool), 2), dtype=text.TEXT)
        if (plain := text.plain_numbers(words, given)) is not None:
            taken += 1
            assert_array_equal(plain, text.numbers(words, given or text.decimal_mark(words) or "."))
    assert taken > 10


@pytest.mark.parametrize(("late", "message"), [("1,5", "'1,5' at line 1502"), ("inf", "'inf' at line 1502")])
def test_cells_beyond_the_sample_are_checked(late, message, read):
    with pytest.raises(InputError, match=message):
        read("id;t;y\n" + "".join(f"1;{t};0.5\n" for t in range(1500)) + f"2;0;{late}\n")
