import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lgmix
from lgmix.report import page
from lgmix.report.fit_data import data_section
from lgmix.report.fit_figures import residual_blocks, trajectory_figures
from lgmix.report.folder import ResultFolder
from tests.models.test_search import with_a_narrow_class

NAME = "=<b>$y$ {0}"


def two_classes(n_subjects, n_outcomes=1):
    rng = np.random.default_rng(0)
    slopes = np.where(np.arange(n_subjects) % 3, 2.0, -2.0)
    noise = rng.normal(size=(n_subjects, 4, n_outcomes)) + rng.normal(size=(n_subjects, 1, n_outcomes))
    return np.outer(slopes, range(4))[:, :, None] + noise


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(page, "save_figure", lambda *_: Path(__file__))
    monkeypatch.setattr(page, "image_source", lambda _: "")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    data = pd.DataFrame(two_classes(60)[:, :, 0]).add_prefix("y").assign(who=[f"=1+{i}" for i in range(60)])
    panel = lgmix.Panel.from_wide(data, "who", {NAME: ["y0", "y1", "y2", "y3"]})
    choice = lgmix.GrowthMixture(random="1").select(panel, [1, 2], seed=3, criterion="aic", starts=7)
    return lgmix.write_report(choice, tmp_path_factory.mktemp("report")).parent


def test_the_page_is_offline_and_users_text_stays_text(folder):
    text = (folder / "report.html").read_text("utf-8")
    assert "<b>" not in text and "<script" not in text and html.escape(NAME) in text
    assert len(re.findall('src="data:image/svg', text)) == text.count("src=") == 7
    assert all((folder / link).is_file() for link in re.findall('href="([^#].*?)"', text))
    assert pd.read_csv(folder / "classes.csv")["who"][0] == "'=1+0"
    assert pd.read_csv(folder / "tables/outcomes.csv")["outcome"][0] == f"'{NAME}"


def test_the_checklist_has_every_item_and_marks_the_authors(folder):
    items = pd.read_csv(folder / "tables/grolts.csv", index_col="Item")
    assert " ".join(items.index) == "1 2 3a 3b 3c 4 5 6a 6b 7 8 9 10 11 12 13 14a 14b 14c 15 16"
    assert items["Only the author can"].notna()[["3a", "3b", "5", "13"]].tolist() == [
        True,
        True,
        False,
        False,
    ]
    assert items["In this report"][["6a", "10"]].tolist() == ["random: 1.", "The lowest AIC."]


def test_a_choice_that_is_not_the_lowest_says_so(tmp_path, no_figures):
    choice = lgmix.GaussianMixture("VVI").select(with_a_narrow_class(tied=True), [1, 2])
    text = lgmix.write_report(choice, tmp_path).read_text("utf-8")
    assert "The lowest BIC." not in text and text.count("The lowest BIC, passing over") == 2
    titles = [facet.opts.get("plot", backend="bokeh").kwargs["title"] for facet in choice.plot()]
    assert "BIC chooses 1, passing over flagged fits" in " ".join(titles).replace("\n", " ")


def test_the_pages_python_reproduces_it(folder, monkeypatch, no_figures):
    monkeypatch.chdir(folder)
    calls = re.search("<dd>(import lgmix.*?)</dd>", Path("report.html").read_text("utf-8"), re.DOTALL)[1]
    exec(html.unescape(calls), {})
    for name in ("classes.csv", "tables/selection.csv", "tables/estimates.csv"):
        assert Path("again", name).read_bytes() == Path(name).read_bytes()


def test_waves_tell_late_entry_gaps_and_dropout_apart():
    values = two_classes(30)[:, :, 0]
    values[0, 0] = values[1, 1] = values[2:4, 2:] = np.nan
    fit = lgmix.GrowthMixture().fit(lgmix.Panel.from_arrays(values), 1)
    waves = next(block.frame for block in data_section(fit).blocks if getattr(block, "name", "") == "waves")
    counts = waves[["seen", "joined_later", "missed", "dropped_out"]].to_numpy().T.tolist()
    assert counts == [[29, 29, 28, 28], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 2, 2]]


def test_irregular_times_are_described_by_visit():
    times = np.arange(4) + np.random.default_rng(0).random((30, 4))
    fit = lgmix.GrowthMixture().fit(lgmix.Panel.from_arrays(two_classes(30), times), 1)
    waves = next(block.frame for block in data_section(fit).blocks if getattr(block, "name", "") == "waves")
    np.testing.assert_allclose(waves[["mean_time", "sd"]].T, [times.mean(axis=0), times.std(axis=0, ddof=1)])


def test_residual_figures_show_a_missing_curvature_and_draw_few_points():
    values = two_classes(5000)[:, :, 0] + np.array([1, -1, -1, 1])
    _, scatter, over_time, quantiles = residual_blocks(
        lgmix.GrowthMixture().fit(lgmix.Panel.from_arrays(values), 2)
    )
    assert over_time.values["mean"].tolist() == pytest.approx([1, -1, -1, 1] * 2, abs=0.1)
    assert len(scatter.drawing.args[0]) == 3000 and len(quantiles.drawing.args[0]) <= 200


def test_a_single_fit_of_many_outcomes_with_a_failed_analysis(tmp_path, no_figures):
    first = (np.arange(60) % 3 == 0).astype(float)
    panel = lgmix.Panel.from_arrays(two_classes(60, 7), covariates={"x": first})
    with pytest.warns(UserWarning, match="Predictors of class failed"):
        path = lgmix.write_report(lgmix.GaussianMixture("EII").fit(panel, 2), tmp_path, predictors="x")
    text = path.read_text("utf-8")
    assert "Only the first 6 of 7 outcomes" in text and "Fit one class too" in text
    assert pd.read_csv(tmp_path / "tables/class_sizes.csv").iloc[0].tolist() == [2, "EII", 40, 20]


def add(folder, name):
    with folder.adding() as stage:
        (stage / name).parent.mkdir(exist_ok=True)
        (stage / name).write_text("new")


def test_files_that_lgmix_did_not_write_are_never_replaced(tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/waves.csv").write_text("mine")
    with pytest.raises(lgmix.InputError, match="in the way"):
        add(ResultFolder(tmp_path, overwrite=True), "tables/waves.csv")
    assert sorted(path.read_text() for path in tmp_path.rglob("waves.csv")) == ["mine", "new"]
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(lgmix.InputError, match="not from an earlier fit"):
        ResultFolder(tmp_path, overwrite=True)


def test_the_record_cannot_reach_other_files_and_has_a_version(tmp_path):
    out = tmp_path / "out"
    add(ResultFolder(out, overwrite=False), "classes.csv")
    (tmp_path / "mine.csv").write_text("mine")
    record = out / ".lgmix-files.json"
    record.write_text(json.dumps({"version": 1, "files": ["classes.csv", "../mine.csv"], "missing": []}))
    add(ResultFolder(out, overwrite=True), "report.html")
    assert (tmp_path / "mine.csv").exists() and not (out / "classes.csv").exists()
    for content, message in (('{"version": 2}', "newer lgmix"), ("[", "damaged")):
        record.write_text(content)
        with pytest.raises(lgmix.InputError, match=message):
            ResultFolder(out, overwrite=True)


@pytest.mark.parametrize(("n_subjects", "sampled"), [(60, False), (1000, True)])
def test_captions_speak_of_a_sample_only_when_one_is_drawn(n_subjects, sampled):
    fit = lgmix.KMeans().fit(lgmix.Panel.from_arrays(two_classes(n_subjects)), 2)
    assert ["sample" in figure.caption for figure in trajectory_figures(fit)] == [sampled] * 2
