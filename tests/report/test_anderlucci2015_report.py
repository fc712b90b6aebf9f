from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import lgmix
from lgmix.cli.supplement import main
from lgmix.report.shipped import anderlucci2015_published as published
from lgmix.report.study_page import write_study_report
from lgmix.studies.anderlucci2015 import STUDIES


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("supplement")
    main(["--out", str(out), "--replications", "2", "--workers", "1"])
    return lambda name: out / f"anderlucci2015-{name}"


def test_the_published_counts_add_up():
    for table, slack in ((published.ORDER, 0), (published.CLASSES, 0.01)):
        totals = table["mean"].groupby(table.index.names[:-1]).sum()
        np.testing.assert_allclose(totals, 1, atol=slack + 1e-9)


def test_every_report_has_its_figures_anova_and_credit(folder):
    for name, figures in {
        "order": 1,
        "misclassification": 1,
        "accuracy": 1,
        "wrong-order": 4,
        "classes": 1,
    }.items():
        page = (folder(name) / "report.html").read_text(encoding="utf-8")
        assert page.count("<img") == figures
        assert "Cinzia Viroli" in page
    assert "ANOVA of Error of U" in (folder("wrong-order") / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "number", "cells", "theirs"),
    [
        ("order", 1, 60, published.ORDER),
        ("order", 2, 42, published.ORDER),
        ("misclassification", 3, 30, published.MISCLASSIFICATION),
        ("accuracy", 4, 36, published.ACCURACY),
        ("classes", 5, 60, published.CLASSES),
    ],
)
def test_each_cell_holds_the_mean_of_its_rows_beside_the_published_one(folder, name, number, cells, theirs):
    rows, keys = lgmix.load_results(folder(name)), list(theirs.index.names)
    table = pd.read_csv(folder(name) / "tables" / f"table_{number}.csv").set_index(["source", *keys])["mean"]
    assert len(table["This run"]) == len(table["Published"]) == cells
    for key, mean in table["This run"].items():
        cell = dict(zip(keys, key, strict=True))
        measure = cell.pop("measure", "misclassification")
        chosen = cell.pop(keys[-1]) if keys[-1].startswith("chosen") else None
        own = rows[(rows[list(cell)].astype(object) == pd.Series(cell)).all(axis=1)]
        assert len(own) == 2
        assert mean == pytest.approx((own[keys[-1]] == chosen if chosen else own[measure]).mean())
        assert table["Published"][key] == pytest.approx(theirs["mean"][key])


def test_another_design_is_not_set_beside_the_published_table(tmp_path):
    study = STUDIES["anderlucci2015-misclassification"]
    replace(study, factors={"means": ["overlapping"], "n": [40]}).run(tmp_path, replications=2)
    page = write_study_report(tmp_path).read_text(encoding="utf-8")
    assert "Published" not in page and "<img" in page


def test_a_bad_option_gets_a_message(tmp_path):
    with pytest.raises(SystemExit, match="number of workers"):
        main(["--out", str(tmp_path), "--workers", "0"])
