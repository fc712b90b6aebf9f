import pandas as pd
import pytest

import lgmix
from lgmix.cli import main, plan

SOURCE = "import lgmix\npopulation = lgmix.Population([[0, 0], [3, 0]], random=[[1]])\n"


def test_a_saved_fit_is_planned_on_workers_as_in_python(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    population = lgmix.Population([[0, 0], [3, 0]], random=[[1]])
    pilot = population.model.fit(population.sample(200), 2)
    pilot.save("pilot.lgmix")
    assert main(["plan", "pilot.lgmix", "--sizes", "30", "500", "--replications", "8", "--workers", "1"]) == 0
    folder, here = tmp_path / "results/plan-pilot,sizes=30+500", lgmix.plan(pilot, [30, 500], replications=8)
    pd.testing.assert_frame_equal(lgmix.load_results(folder), here.results)
    assert here.statement[:40] in capsys.readouterr().out
    assert here.statement in (folder / "report.html").read_text(encoding="utf-8")
    assert (folder / "figures/chance.png").is_file()


def test_a_python_file_gives_the_population_and_model(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text(SOURCE + "model = lgmix.KMeans()\n")
    population, model = plan._load(tmp_path / "mine.py")
    assert (population.n_classes, model) == (2, lgmix.KMeans())


@pytest.mark.parametrize(
    ("source", "message"),
    [(None, "no file"), ("x = 1", "defines no population"), ("x = (", "not valid Python")],
)
def test_an_unusable_file_is_explained(source, message, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    if source:
        (tmp_path / "mine.py").write_text(source)
    assert main(["plan", str(tmp_path / "mine.py")]) == 1
    assert message in capsys.readouterr().err


def test_a_folder_points_to_its_saved_fit(tmp_path, capsys):
    assert main(["plan", str(tmp_path)]) == 1
    assert str(tmp_path / "fit.lgmix") in capsys.readouterr().err
