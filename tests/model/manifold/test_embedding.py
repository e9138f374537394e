"""The quality of embeddings, against the true coordinates of generated data."""

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.sparse import csr_array
from sklearn.manifold import Isomap, spectral_embedding

from benchmarks.manifold_data import (
    SHAPES,
    compute_rank_correlation,
    make_shape,
    measure_digit_accuracy,
    measure_unrolling,
)
from stream_pca import StreamingManifold
from stream_pca.model.backends.manifold import methods
from stream_pca.model.backends.manifold.graph import build_graph

ROLL, POSITIONS = make_shape("swiss roll", 12_000, 0)
# On the roll's axis, and halfway between two of its sheets.
HOLLOW = np.array([[0.0, 10, 0], [9.4, 10, 0], [0, 10, 11]])
EACH_METHOD = pytest.mark.parametrize("method", methods.METHODS)


@EACH_METHOD
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("is_sorted", [False, True])
def test_held_out_rows_are_unrolled(method, shape, is_sorted):
    assert measure_unrolling(method, shape, 1, is_sorted, 3000) > 0.98


def test_digits_are_separated_in_two_dimensions():
    assert measure_digit_accuracy("laplacian", 0) >= 0.9


def test_sorted_rows_with_noise_in_many_features_are_unrolled():
    rows, positions = make_shape("swiss roll", 6000, 2, n_features=64)
    model = StreamingManifold().fit(rows[np.argsort(positions[:5000])])
    assert compute_rank_correlation(model.transform(rows[5000:]), positions[5000:]) > 0.98


def test_methods_match_scikit_learn_on_the_same_graph():
    graph = build_graph(ROLL[:300], 8)
    affinities = methods._compute_affinities(graph)
    expected = spectral_embedding(affinities, n_components=2, random_state=0)
    actual, _ = methods.embed_laplacian(graph, 2)
    assert subspace_angles(actual, expected - expected.mean(axis=0)).max() < 1e-5
    complete_graph = build_graph(ROLL[:40], 39)
    complete_graph = complete_graph._replace(edges=csr_array(complete_graph.distances))
    expected = Isomap(n_neighbors=39).fit_transform(ROLL[:40])
    assert np.abs(methods.embed_isomap(complete_graph, 2)[0]) == pytest.approx(np.abs(expected))


@EACH_METHOD
def test_coordinates_are_stable_across_refits(method):
    model = StreamingManifold(method=method, refit_every=2000).partial_fit(ROLL[:4000])
    previous = model.transform(ROLL[:300])
    for batch in np.split(ROLL[4000:10_000], 3):
        current = model.partial_fit(batch).transform(ROLL[:300])
        assert np.linalg.norm(current - previous) < 0.25 * np.linalg.norm(previous)
        previous = current


def test_axes_of_equal_length_do_not_rotate():
    generator = np.random.default_rng(0)
    angles, radii = generator.uniform(0, 2 * np.pi, 6000), np.sqrt(generator.uniform(size=6000))
    disc = np.column_stack([radii * np.cos(angles), radii * np.sin(angles), radii**2 / 4])
    model = StreamingManifold(n_landmarks=150, refit_every=500).partial_fit(disc[:2000])
    first = model.transform(disc[:300])
    last = model.partial_fit(disc[2000:]).transform(disc[:300])
    assert np.linalg.norm(last - first) < 0.25 * np.linalg.norm(first)


@pytest.mark.parametrize("outlier_count", [0, 100])
def test_rows_in_the_hollow_are_flagged_even_after_learning_outliers(outlier_count):
    generator, rows = np.random.default_rng(0), ROLL[:10_000].copy()
    indices = generator.choice(len(rows), outlier_count, replace=False)
    rows[indices] = generator.uniform(rows.min(axis=0), rows.max(axis=0), (outlier_count, 3))
    model = StreamingManifold().partial_fit(rows)
    assert model.update_many(HOLLOW).outlier.all()
    assert 0.001 < model.update_many(ROLL[10_000:]).outlier.mean() < 0.04
    assert model.compute_distances(HOLLOW[1:]) == pytest.approx([3.1, 3.1], abs=0.8)
    assert compute_rank_correlation(model.transform(ROLL), POSITIONS) > 0.98


def test_row_beyond_the_boundary_is_flagged():
    model = StreamingManifold().partial_fit(ROLL[:3000])
    assert model.update(ROLL[0] * [1, 0, 1] + [0, 26, 0]).outlier


def test_alarm_names_the_faulty_feature():
    rows, _ = make_shape("S-curve", 2040, 0, n_features=8)
    expected = rows[2004, 5]
    rows[2000:2020, 5] += 3
    model = StreamingManifold(n_landmarks=200, learn="normal", alarm_run=5)
    raised, cleared = model.update_many(rows).alarms
    assert (raised.row, raised.raised, cleared.raised) == (2004, True, False)
    assert raised.features[0].feature == "x5"
    assert raised.features[0].expected == pytest.approx(expected, abs=0.3)


@EACH_METHOD
def test_disconnected_graph_is_joined_and_reported(method, caplog):
    generator = np.random.default_rng(0)
    labels = generator.integers(3, size=1500)
    rows = generator.uniform(size=(1500, 3)) + 50 * np.eye(3)[labels]
    model = StreamingManifold(method=method, n_landmarks=120).partial_fit(rows)
    assert model.n_graph_components_ == 3
    assert caplog.text.count("neighbour graph has 3 components") == 1
    coordinates = model.transform(rows)
    centres = np.array([coordinates[labels == label].mean(axis=0) for label in range(3)])
    nearest = np.linalg.norm(coordinates[:, None] - centres, axis=2).argmin(axis=1)
    assert (nearest == labels).mean() > 0.98


def test_standardize_removes_the_units():
    rows, positions = make_shape("S-curve", 3000, 0)
    models = [StreamingManifold(standardize=True, n_landmarks=200) for _ in range(2)]
    plain = models[0].fit_transform(rows)
    rescaled = models[1].fit_transform(rows * [1e6, 1, 1e-6] + [0, 1e4, 0])
    assert compute_rank_correlation(plain, positions) > 0.98
    assert compute_rank_correlation(rescaled, plain[:, 0]) > 0.98


@pytest.mark.parametrize("half_life", [None, 500])
def test_half_life_forgets_an_abandoned_region(half_life):
    rows, _ = make_shape("S-curve", 7000, 0)
    rows[2000:] += 20
    model = StreamingManifold(n_landmarks=100, half_life=half_life).partial_fit(rows)
    assert (np.median(model.compute_distances(rows[:100])) > 10) == bool(half_life)
    assert np.median(model.compute_distances(rows[-100:])) < 0.2


def test_missing_values_are_ignored_in_distances():
    rows, positions = make_shape("swiss roll", 4000, 0, n_features=16)
    rows[np.random.default_rng(0).random(rows.shape) < 0.05] = np.nan
    rows[:700, 3] = np.nan
    coordinates = StreamingManifold().fit(rows[:3000]).transform(rows[3000:])
    assert compute_rank_correlation(coordinates, positions[3000:]) > 0.98


@EACH_METHOD
@pytest.mark.parametrize(
    "rows",
    [
        np.ones((1, 3)),
        np.ones((600, 3)),
        np.tile(np.eye(3), (200, 1)),
        np.arange(600.0)[:, None] * [1, 2, 3],
        ROLL[:600] * 1e97,
        ROLL[:600] * 1e-200,
        np.vstack([ROLL[:300], [[1e99, 0, 0]], ROLL[300:600]]),
    ],
    ids=["one row", "constant", "three points", "line", "huge", "tiny", "one huge row"],
)
def test_degenerate_rows_give_finite_scores(method, rows):
    model = StreamingManifold(method=method, n_landmarks=50)
    results = model.update_many(rows)
    assert np.isfinite(results.scores[32:]).all()
    assert np.isfinite(results.anomaly_score[500:]).all()
    assert np.isfinite(StreamingManifold.from_bytes(model.to_bytes()).transform(rows)).all()
