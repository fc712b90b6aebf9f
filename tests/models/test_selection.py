import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import xlogy

import lgmix
from lgmix import CovariancePatternMixture, GaussianMixture, GrowthMixture, KMeans, Panel
from tests.models import samples

PANEL = samples.growth(gaps=False).panel


def test_the_table_follows_the_definitions():
    choice, n = GrowthMixture().select(PANEL), PANEL.n_subjects
    assert (choice.criterion, choice.table["n_classes"].tolist()) == ("bic", [1, 2, 3, 4, 5])
    fit, row = choice.fit(2), choice.table.iloc[1]
    deviance, doubt = -2 * fit.loglik, -xlogy(fit.posterior, fit.posterior).to_numpy().sum()
    expected = {
        "n_params": 9,
        "aic": deviance + 18,
        "bic": deviance + 9 * np.log(n),
        "sabic": deviance + 9 * np.log((n + 2) / 24),
        "caic": deviance + 9 * (np.log(n) + 1),
        "icl": deviance + 9 * np.log(n) + 2 * doubt,
        "entropy": 1 - doubt / (n * np.log(2)),
        "smallest_class": fit.labels.value_counts(normalize=True).min(),
        "n_best": fit.maxima["starts"][0],
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("criterion", ["aic", "bic", "sabic", "caic", "icl"])
def test_any_criterion_chooses(criterion):
    table = GrowthMixture().select(PANEL, criterion=criterion).table
    assert table["chosen"].idxmax() == table[criterion].idxmin()


def spoil(candidate, flag):
    fit, share = candidate.fit, 0.5 if flag == "duplicate" else 1e-6
    if flag == "not_converged":
        fit = replace(fit, search=replace(fit.search, converged=False))
    else:
        fit = replace(fit, probabilities=np.tile([1 - share, share], (fit.panel.n_subjects, 1)))
    candidate._result = candidate.solution, fit


@pytest.mark.parametrize("flag", ["not_converged", "empty", "duplicate"])
def test_an_unsound_fit_is_passed_over_with_a_note(flag):
    choice = GrowthMixture().select(PANEL, [1, 2])
    spoil(choice.candidates[1], flag)
    assert choice.best.n_classes == 1
    assert flag in choice.table["flags"][1]
    assert f"2 classes is better by bic, but was passed over as {flag}" in choice.notes[0]


def test_notes_say_why_the_choice_may_have_too_many_or_too_few_classes():
    assert GrowthMixture().select(PANEL, range(1, 4)).notes == []
    assert "the most classes that were tried" in GrowthMixture().select(PANEL, [1, 2]).notes[0]
    scores = PANEL.with_values(np.digitize(PANEL.values, np.quantile(PANEL.values, np.arange(1, 6) / 6)))
    assert any("takes only 6 values" in note for note in GrowthMixture().select(scores).notes)
    few = GaussianMixture("VVV").select(PANEL.take(np.arange(11)), [1, 2])
    assert few.notes[0].startswith("With 2 classes most starts collapsed")


def test_a_shared_variance_far_under_the_step_of_the_scale_is_tied():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(400, 3)).round()
    values[:, 0] = 3 * (np.arange(400) < 150) + (np.arange(400) % 100 == 0)
    assert "tied" in GaussianMixture("EEE").fit(Panel.from_arrays(values), 2).flags
    values[:, 0] += rng.random(400) < 0.3
    assert "tied" not in GaussianMixture("EEE").fit(Panel.from_arrays(values), 2).flags


def test_where_all_are_unsound_the_best_wins_with_its_flag():
    choice = GrowthMixture().select(PANEL, [1, 2])
    for candidate in choice.candidates:
        spoil(candidate, "not_converged")
    assert choice.best.n_classes == 2
    assert "The iterations ran out" in repr(choice)


def test_a_long_table_prints_its_leaders():
    choice = GaussianMixture().select(PANEL)
    printed = repr(choice).splitlines()
    assert len(printed) < 35 < len(choice.table)
    assert f"`table` has all {len(choice.table)}" in repr(choice)
    assert sum(line.startswith("* ") and f"{choice.best.bic:.2f}" in line for line in printed) == 1


@pytest.mark.parametrize(
    "text",
    [
        "KMeans()",
        "KMeans(baseline_only=True)",
        "GaussianMixture()",
        "GaussianMixture(covariance=('EEE', 'VVV'))",
        "GrowthMixture()",
        "GrowthMixture(trajectory='age + I(age**2)', random=None)",
        "CovariancePatternMixture(order=(1, 2))",
    ],
)
def test_a_model_prints_as_its_shortest_call(text):
    assert repr(eval(text, {name: getattr(lgmix, name) for name in [text.partition("(")[0]]})) == text


@pytest.mark.parametrize(
    ("model", "criterion", "title"),
    [
        (GrowthMixture(), None, "BIC chooses 2"),
        (CovariancePatternMixture(order=[1, 2]), "icl", "ICL chooses 2"),
        (KMeans(), None, "Silhouette width chooses 2"),
    ],
)
def test_the_elbow_plot_names_the_choice(model, criterion, title):
    figure = model.select(PANEL, [1, 2, 3], criterion=criterion).plot()
    assert title in [facet.opts.get("plot", backend="bokeh").kwargs["title"] for facet in figure]


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    "model",
    [GrowthMixture(), GaussianMixture(["EII", "EEE"]), CovariancePatternMixture(), KMeans()],
    ids=repr,
)
def test_a_selection_pickles_before_and_after_use(model, gaps):
    choice = model.select(samples.growth(gaps=gaps).panel, [2, 3])
    for _ in range(2):
        copy = pickle.loads(pickle.dumps(choice))
        assert copy.table.equals(choice.table)
        assert str(copy.fit(3).summary()) == str(choice.fit(3).summary())
