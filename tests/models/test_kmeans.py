import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import cluster, metrics

from lgmix import DataWarning, FitError, KMeans, Panel, load_fit
from tests import naive
from tests.models.samples import grid, growth


@pytest.mark.parametrize("values", [growth(gaps=False).values, grid(n=203).values], ids=["one", "three"])
def test_sums_of_squares_and_silhouettes_against_scikit_learn(values):
    choice, points = KMeans().select(Panel.from_arrays(values)), values.reshape(len(values), -1)
    for row in choice.table.itertuples():
        fit, peer = choice.fit(row.n_classes), cluster.KMeans(row.n_classes, n_init=10, random_state=0)
        assert fit.within_ss == pytest.approx(naive.within_ss(points, fit.labels.to_numpy()))
        assert fit.within_ss <= peer.fit(points).inertia_ * 1.005
        assert row.silhouette == pytest.approx(metrics.silhouette_score(points, fit.labels))
        assert fit.silhouette == pytest.approx(row.silhouette)
    assert choice.best.silhouette == pytest.approx(choice.table["silhouette"].max())


def test_a_large_panels_sampled_silhouette_is_close():
    points = growth(n=10_100, gaps=False).values
    fit = KMeans().fit(Panel.from_arrays(points), 3)
    widths = metrics.silhouette_samples(points, fit.labels)
    assert 0 < abs(fit.silhouette - widths.mean()) < 4 * widths.std() / np.sqrt(2000)


def test_a_sampled_search_ends_at_an_optimum_of_all_subjects():
    points = growth(n=20_500, gaps=False, times=(0, 1, 2)).values
    peer = cluster.KMeans(3, n_init=2, random_state=0, tol=0).fit(points)
    assert KMeans().fit(Panel.from_arrays(points), 3).within_ss == pytest.approx(peer.inertia_, rel=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_the_baseline_solution_is_the_global_one(seed):
    values = np.random.default_rng(seed).exponential(3, (17, 2)).round(seed % 2 * 6)  # half with ties
    choice = KMeans(baseline_only=True).select(Panel.from_arrays(values), range(2, 5))
    for k in range(2, 5):
        fit = choice.fit(k)
        assert fit.within_ss == pytest.approx(naive.least_ss_on_a_line(values[:, 0], k))
        assert fit.silhouette == pytest.approx(metrics.silhouette_score(values[:, :1], fit.labels))
        assert (fit.labels.groupby(values[:, 0]).nunique() == 1).all()


def test_missing_coordinates_are_left_out():
    values = grid(n=60, gaps="both").values
    panel, points = Panel.from_arrays(values), values.reshape(60, -1)
    fit = KMeans().fit(panel, 3)
    labels = fit.labels.to_numpy()
    centres = np.array([np.nanmean(points[labels == k], axis=0) for k in (1, 2, 3)])
    assert fit.within_ss == pytest.approx(naive.within_ss(points, labels))
    assert_allclose(fit.curves()["estimate"], centres.ravel())
    assert (np.nansum((points[:, None] - centres) ** 2, axis=2).argmin(axis=1) + 1 == labels).all()
    assert_allclose(fit.predict(panel), fit.posterior)
    distances, widths = metrics.pairwise.nan_euclidean_distances(points), []
    np.fill_diagonal(distances, np.nan)
    for row, own in zip(distances, labels - 1, strict=True):
        means = [np.nanmean(row[labels == k]) for k in (1, 2, 3)]
        within = means.pop(own)
        widths.append((min(means) - within) / max(min(means), within))
    assert fit.silhouette == pytest.approx(np.mean(widths))


@pytest.mark.parametrize("seed", range(8))
def test_a_subject_on_several_centres_has_one_class_everywhere(seed, tmp_path):
    rng = np.random.default_rng(seed)
    values = rng.integers(2, size=(60, 3)).astype(float)
    values[:, 1:][rng.random((60, 2)) < 0.4] = np.nan  # Rounding once kept Hartigan's rule moving for ever.
    panel = Panel.from_arrays(values)
    fit = KMeans().fit(panel, 4)
    fit.save(tmp_path / "fit")
    loaded = load_fit(tmp_path / "fit")
    assert loaded.labels.equals(fit.labels)
    assert loaded.silhouette == pytest.approx(fit.silhouette)
    assert_allclose(fit.predict(panel), fit.posterior)


def test_subjects_without_a_baseline_are_counted():
    values = growth(n=50, gaps=False).values.copy()
    values[:3, 0] = np.nan
    with pytest.warns(DataWarning, match="3 subjects"):
        assert list(KMeans(baseline_only=True).fit(Panel.from_arrays(values), 2).labels.index) == [
            *range(4, 51)
        ]


@pytest.mark.parametrize("baseline_only", [False, True])
def test_there_are_no_more_classes_than_distinct_subjects(baseline_only):
    panel = Panel.from_arrays(np.repeat([[0.1, 1], [4, 2], [9, 9]], [10, 7, 5], axis=0))
    best = KMeans(baseline_only).select(panel).best
    assert (best.n_classes, best.within_ss, best.silhouette) == pytest.approx((3, 0, 1), abs=1e-9)
    with pytest.raises(FitError, match="distinct"):
        KMeans(baseline_only).fit(panel, 4)
