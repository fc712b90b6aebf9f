import html
import io
import os
import re
import shlex
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lgmix
from lgmix.cli import main
from lgmix.cli.wording import for_command
from lgmix.report import page

FIT = "fit visits.csv --id id --time t --outcome y"


@pytest.fixture(autouse=True)
def visits(tmp_path, monkeypatch):
    """40 subjects who rise and 20 who fall. The figures are the report's tests' business."""
    rng = np.random.default_rng(1)
    falls = np.arange(60) >= 40
    frame = pd.DataFrame({"id": [f"{i:03}" for i in range(60)], "falls": falls.astype(int), "same": 1})
    frame = frame.assign(x=rng.normal(falls), end=rng.normal(3 * falls)).merge(
        pd.DataFrame({"t": range(4)}), how="cross"
    )
    level = rng.normal(size=60).repeat(4)
    frame["y"] = level + frame["t"] * (2 - 4 * frame["falls"]) + rng.normal(0, 0.5, 240)
    frame["z"] = rng.normal(size=240)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lgmix.display.processes._start_server", lambda: None)
    monkeypatch.setattr(page, "save_figure", lambda *_: Path(__file__))
    monkeypatch.setattr(page, "image_source", lambda _: "")
    frame.to_csv("visits.csv", index=False)
    return frame


def run(command):
    return main(shlex.split(command))


def classes(source):
    return pd.read_csv(source, dtype={"id": str})


def test_prints_the_selection_and_writes_classes_that_match_the_library(capsys):
    assert run(f"{FIT} --classes 1-3 --out o") == 0
    printed = capsys.readouterr().out
    best = lgmix.GrowthMixture().select(lgmix.Panel.from_long("visits.csv", "id", "t", "y"), [1, 2, 3]).best
    assert "Candidates" in printed and "GrowthMixture, 2 classes" in printed
    written = classes("o/classes.csv")
    assert list(written) == ["id", "class", "posterior_1", "posterior_2"]
    assert written["id"][7] == "007" and written["class"].tolist() == [1] * 40 + [2] * 20
    np.testing.assert_allclose(written.iloc[:, 2:], best.posterior)
    assert pd.read_csv("o/tables/selection.csv")["n_classes"].tolist() == [1, 2, 3]
    assert lgmix.load_fit("o/fit.lgmix").loglik == best.loglik


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("--random none --residual class", "GrowthMixture(random=None, residual='class')"),
        ("--covariance free --common z", "GrowthMixture(common='z', covariance='free')"),
        ("--random 1 --latent-basis", "GrowthMixture(random='1', latent_basis=True)"),
        ("--method gaussian --covariance EII,EEE --draws 3", "GaussianMixture(covariance='EEE')"),
        ("--method kmeans --baseline-only", "KMeans(baseline_only=True)"),
        ("z --method pattern --mean t --temporal EGAR --order 2",
         "CovariancePatternMixture(mean='t', temporal='EGAR', order=2)"),
    ],
)  # fmt: skip
def test_options_reach_the_model(options, model):
    assert run(f"{FIT} {options} --classes 2 --seed 4 --starts 6 --min-share 0.1 --out o") == 0
    fit = lgmix.load_fit("o/fit.lgmix")
    settings = fit.search.settings
    assert (repr(fit.model), settings.seed, settings.starts, settings.min_share) == (model, 4, 6, 0.1)


def test_wide_data_with_codes_gives_the_long_fit_and_the_page_gives_the_command(visits):
    wide = visits.pivot(index="id", columns="t", values=["y", "z"])
    wide.columns = [f"{name}{time}" for name, time in wide.columns]
    wide.iloc[0, 1] = -99
    wide.to_csv("my wide.csv", sep=";", decimal=",")
    columns = "--outcome y=y0,y1,y2,y3 --time 0 1 2 3 --varying z=z0,z1,z2,z3"
    assert (
        run(f"fit 'my wide.csv' --wide --id id {columns} --missing -99 --common z --classes 2 --out o") == 0
    )
    long = lgmix.GrowthMixture(common="z").fit(lgmix.Panel.from_long(visits.drop(1), "id", "t", "y"), 2)
    assert lgmix.load_fit("o/fit.lgmix").loglik == pytest.approx(long.loglik)
    command = html.unescape(
        re.search("<dd>lgmix (fit .*?)</dd>", Path("o/report.html").read_text("utf-8"))[1]
    )
    assert run(command) == 0
    assert Path("results/my wide-growth/classes.csv").read_bytes() == Path("o/classes.csv").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method kmeans --random 1", "--random does not apply to --method kmeans"),
        ("--method kmeans --draws 9", "--draws does not apply"),
        ("--baseline-only", "use --method kmeans"),
        ("--method kmeans --distal end", "--distal needs posterior"),
        ("--covariance free shared", "takes one --covariance"),
        ("--covariance VVV", "--covariance cannot be 'VVV'"),
        ("z", "--method growth takes one outcome"),
        ("--time z", "Add --wide"),
        ("--predictors xx", "no column 'xx'"),
        ("--predictors z", "varies within subject"),
        ("--predictors 'x + I(2 * x)'", "collinear"),
        ("--predictors x --membership x", "Keep it in one place"),
        ("--distal same", "same for all subjects"),
        ("--distal end --classes 1", "Raise --classes"),
        ("--stability 0", "--stability must be"),
        ("--missing -99 y=9", "not both"),
        ("--missing 98,99", "Separate codes with spaces"),
        ("y,z --method kmeans", "Separate several outcomes with spaces"),
        ("--overwrite", "with --out"),
        ("--out visits.csv/o", "not a folder"),
        ("--out page.html", "--out is a folder"),
    ],
)
def test_bad_options_fail_before_any_fit(options, message, capsys, monkeypatch):
    monkeypatch.delattr("lgmix.models.base.Model.select")
    assert run(f"{FIT} {options}") == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["visits.csv"]


@pytest.mark.parametrize("text", ["5-1", "three", "1-99999999999", ""])
def test_classes_must_be_numbers(text, capsys):
    with pytest.raises(SystemExit):
        run(f"{FIT} --classes '{text}'")
    assert "as 3, 1-5 or 2,4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("give missing=['n.a.'].", "give --missing 'n.a.'."),
        ("decimal='.' or decimal=','", "--decimal '.' or --decimal ','"),
        ("dayfirst=True or dayfirst=False", "--dayfirst or --no-dayfirst"),
        ("set `min_share`", "set --min-share"),
        ("GrowthMixture() with `my column`", "GrowthMixture() with `my column`"),
    ],
)
def test_messages_name_the_commands_options(message, reworded):
    assert for_command(message) == reworded


def test_results_are_replaced_only_on_request_and_only_by_a_fit_that_worked(capsys):
    assert run(f"{FIT} --classes 2 --distal end") == run(f"{FIT} --classes 2") == 0
    assert sorted(path.name for path in Path("results").iterdir()) == ["visits-growth", "visits-growth-2"]
    out = Path("results/visits-growth")
    (out / "tables/mine.csv").write_text("mine")
    assert run(f"{FIT} --classes 1 --out {out}") == 1
    assert "replace them with --overwrite" in capsys.readouterr().err
    assert run(f"{FIT} --classes 1 --trajectory nope --out {out} --overwrite") == 1
    assert (out / "tables/distal_end.csv").exists()
    assert run(f"{FIT} --classes 1 --out {out} --overwrite") == 0
    assert classes(out / "classes.csv")["class"].max() == 1
    assert (out / "tables/mine.csv").read_text() == "mine" and not (out / "tables/distal_end.csv").exists()


def test_a_failed_analysis_keeps_the_fit_and_the_other_analyses(capsys):
    assert run(f"{FIT} --classes 2 --predictors falls --distal end --stability 2 --compare --out o") == 1
    assert "Predictors of class failed. Separation" in capsys.readouterr().err
    assert "This analysis failed" in Path("o/report.html").read_text("utf-8")
    expected = lgmix.load_fit("o/fit.lgmix").labels
    assert classes("o/classes.csv")["class"].tolist() == expected.tolist()
    assert pd.read_csv("o/tables/distal_end.csv")["estimate"].tolist() == pytest.approx([0, 3], abs=0.6)
    assert pd.read_csv("o/tables/stability.csv")["jaccard"].tolist() == [1, 1]
    assert len(pd.read_csv("o/tables/comparison.csv")) == 3


def test_predict_uses_the_fits_columns_and_missing_codes(visits, capsys):
    run(f"{FIT} --classes 2 --missing y=-99 z=9 --out o")
    new = visits[visits["id"].isin(["007", "050"])][["id", "t", "y"]]
    new.assign(y=new["y"].mask(new["t"] == 3, -99)).to_csv("new.csv", index=False)
    capsys.readouterr()
    assert run("predict o new.csv") == 0
    printed = classes(io.StringIO(capsys.readouterr().out))
    assert printed[["id", "class"]].to_numpy().tolist() == [["007", 1], ["050", 2]]
    Path("o/fit.lgmix").rename("moved.lgmix")
    assert run("predict moved.lgmix new.csv") == 0
    pd.testing.assert_frame_equal(classes(io.StringIO(capsys.readouterr().out)), printed)
    assert run("predict moved.lgmix new.csv --missing -98") == 1
    assert "'y' is -99 on 2 new rows" in capsys.readouterr().err
    new.assign(y=new["y"].mask(new["t"] == 3, -98)).to_csv("other.csv", index=False)
    assert run("predict moved.lgmix other.csv") == 0
    assert "far outside that on 2 of the new rows, as at -98" in capsys.readouterr().err


@pytest.mark.parametrize("missing", [[-99, 0, "refused"], {"y1": -99}])
def test_a_fit_to_wide_data_knows_its_codes_in_either_layout(visits, missing):
    wide = visits.pivot(index="id", columns="t", values="y").add_prefix("y")
    wide.iloc[0, 1] = -99
    wide.to_csv("wide.csv")
    with pytest.warns(lgmix.DataWarning):
        fit = lgmix.KMeans().fit(lgmix.Panel.from_wide("wide.csv", "id", list(wide), missing=missing), 2)
    fit.save("wide.lgmix")
    columns = "--id id --outcome y=y0,y1,y2,y3 --time 0 1 2 3"
    assert run(f"predict wide.lgmix wide.csv --wide {columns} --out p.csv") == 0
    assert classes("p.csv")["class"].tolist() == fit.labels.tolist()
    assert len(fit.predict(lgmix.Panel.from_long(visits, "id", "t", "y"))) == len(wide)
    with pytest.raises(lgmix.InputError, match="meant a missing value"):
        fit.predict(lgmix.Panel.from_long(visits.assign(y=-99), "id", "t", "y"))


def test_predict_replaces_only_its_own_kind_of_file(capsys):
    run(f"{FIT} --classes 2 --out o")
    command = "predict o/fit.lgmix visits.csv --out"
    assert [run(f"{command} {rest}") for rest in ("p.csv", "p.csv", "p.csv --overwrite")] == [0, 1, 0]
    pd.testing.assert_frame_equal(classes("p.csv"), classes("o/classes.csv"))
    assert run(f"{command} visits.csv --overwrite") == 1
    assert "not a table of classes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("out", "message"), [("p.xlsx", "as CSV"), (".", "as CSV"), ("new/p.csv", "no folder new")]
)
def test_predict_refuses_a_place_that_cannot_take_csv(out, message, capsys):
    assert run(f"predict o visits.csv --out {out}") == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("command", ["predict o visits.csv", f"{FIT} --classes 2"])
def test_a_reader_that_leaves_is_no_error(command):
    run(f"{FIT} --classes 2 --out o")
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, redirect_stdout(pipe):
        assert run(command) == 0


def test_an_unlisted_code_is_pointed_out(visits, capsys):
    visits.assign(y=visits["y"].mask(visits.index < 2, -99)).to_csv("visits.csv", index=False)
    assert run(f"{FIT} --classes 1") == 0
    assert re.search("'y' is -99 in 2 cells.*list it in --missing", capsys.readouterr().err)
    assert run(f"{FIT} --classes 1 --missing -99") == 0
    assert "-99" not in capsys.readouterr().err
