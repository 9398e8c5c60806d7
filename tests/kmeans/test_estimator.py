"""The estimator against scikit-learn's, and against plain arithmetic."""

import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as Reference
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from servemark.kmeans import KMeans, blobs, distances

DTYPES = ["float32", "float64"]


def cloud(rows, features, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, features))


def clustered(rows, features, clusters):
    points = blobs.around(blobs.centres(clusters, features, 0), rows, 0, spread=10)
    return np.random.default_rng(0).permutation(points)


def assert_like_sklearn(points, clusters, weights=None, **options):
    ours, theirs = (
        kind(clusters, **options).fit(points, sample_weight=weights) for kind in (KMeans, Reference)
    )
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-9)


@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learns_checks():
    known = {"check_sample_weight_equivalence_on_dense_data": "scikit-learn's KMeans fails it too"}
    results = check_estimator(KMeans(n_init=2), expected_failed_checks=known)
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("features", [1, 2, 3, 4, 5, 7, 8, 9, 16, 131])
@pytest.mark.parametrize("clusters", [1, 3, 5, 37])
def test_follows_scikit_learn_from_the_same_start(features, clusters):
    for points in (cloud(3001, features), clustered(3001, features, clusters)):
        assert_like_sklearn(points, clusters, init=points[:clusters])


@pytest.mark.parametrize(
    ("rows", "features", "clusters"), [(150_000, 2, 3), (40_000, 16, 20), (3000, 24, 600)]
)
def test_follows_scikit_learn_when_the_rows_are_shared_among_threads(rows, features, clusters):
    points = cloud(rows, features)
    assert_like_sklearn(points, clusters, init=points[:clusters], max_iter=40)


@pytest.mark.parametrize("options", [{"tol": 0}, {"tol": 0.02}, {"max_iter": 1}, {"max_iter": 4}])
@pytest.mark.parametrize("weighted", [False, True])
def test_stops_where_scikit_learn_does(options, weighted):
    points = cloud(2000, 3) * [1, 5, 0.2]
    weights = np.abs(points[:, 1]) ** 3 * (points[:, 0] > -1) if weighted else None
    assert_like_sklearn(points, 6, weights, init=points[points[:, 0] > 0][:6], **options)


@pytest.mark.parametrize(
    "init", ["k-means++", "random", lambda rows, k, random_state: rows[-k:].copy()]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_random_state_gives_scikit_learns_result(init, weighted):
    points = clustered(20_000, 5, 9)
    weights = np.random.default_rng(1).uniform(size=len(points)) if weighted else None
    assert_like_sklearn(points, 7, weights, init=init, n_init=3, random_state=4)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_a_random_state_picks_scikit_learns_rows_when_draws_collide(init):
    assert_like_sklearn(cloud(400, 3), 100 if init == "random" else 12, init=init, random_state=0)


@pytest.mark.parametrize("empty", [1, 2, 4])
@pytest.mark.parametrize("max_iter", [1, 300])
@pytest.mark.parametrize("weighted", [False, True])
def test_an_empty_cluster_moves_where_scikit_learn_puts_it(empty, max_iter, weighted):
    points = cloud(500, 3)
    start = points[:7].copy()
    start[1 : 1 + empty] += 1000
    weights = np.random.default_rng(1).uniform(1, 2, len(points)) if weighted else None
    assert_like_sklearn(points, 7, weights, init=start, max_iter=max_iter)


def test_float32_data_takes_the_path_that_float64_would():
    points = (cloud(5000, 12) + 500).astype("float32")
    ours = KMeans(9, init=points[:9]).fit(points)
    theirs = Reference(9, init=points[:9].astype(float)).fit(points.astype(float))
    assert ours.cluster_centers_.dtype == ours.transform(points).dtype == "float32"
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-7)


def awkward(kind, rows, features, seed):
    points = cloud(rows, features, seed)
    match kind:
        case "grid":
            return np.round(points * 2)
        case "outliers":
            points[::50] *= 1e12
        case "islands":
            points[::2] += 1e6
        case "uneven":
            points *= 10.0 ** np.linspace(-6, 6, features)
        case float(scale):
            points *= scale
    return points


@pytest.mark.filterwarnings("ignore:Number of distinct")
@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    kind=st.sampled_from(["plain", "grid", "outliers", "islands", "uneven", 1e-30, 1e30]),
    rows=st.integers(30, 700),
    features=st.sampled_from([1, 2, 3, 6, 8, 13, 140]),
    clusters=st.integers(1, 30),
    dtype=st.sampled_from(DTYPES),
    iterations=st.integers(1, 12),
    seed=st.integers(0, 1000),
)
def test_labels_and_inertia_are_those_of_the_centroids(
    kind, rows, features, clusters, dtype, iterations, seed
):
    points = awkward(kind, rows, features, seed).astype(dtype)
    model = KMeans(clusters, init=points[:clusters], max_iter=iterations, tol=0).fit(points)
    squared = cdist(points, model.cluster_centers_, "sqeuclidean")
    own = squared[np.arange(rows), model.labels_]
    assert (own <= squared.min(axis=1) * (1 + 1e-14)).all()
    np.testing.assert_array_equal(model.predict(points), model.labels_)
    assert model.inertia_ == pytest.approx(own.sum(), rel=1e-8, abs=0)


@pytest.mark.filterwarnings("ignore:Number of distinct")
@pytest.mark.parametrize("kind", ["outliers", "islands", "uneven", 1e-120, 1e120])
@pytest.mark.parametrize("features", [2, 11])
def test_each_iteration_moves_a_centroid_to_the_mean_of_its_members(kind, features):
    points = awkward(kind, 900, features, 0)
    weights = 10.0 ** np.random.default_rng(0).uniform(-12, 12, len(points))
    before = start = points[1:7]
    for iterations in range(1, 7):
        labels = distances.nearest(points, before)[0]
        model = KMeans(6, init=start, max_iter=iterations, tol=0)
        before = model.fit(points, sample_weight=weights).cluster_centers_
        if len(set(labels)) == 6:
            for cluster, centroid in enumerate(before):
                members = labels == cluster
                mean = np.average(points[members], axis=0, weights=weights[members])
                assert np.abs(centroid - mean).max() <= 1e-9 * np.abs(mean).max()


@pytest.mark.parametrize("features", [2, 20])
def test_data_far_from_the_origin_is_clustered_as_if_it_were_near(features):
    far = cloud(4000, features) + 1e8
    near = far - 1e8
    moved, plain = (KMeans(8, random_state=0).fit(points) for points in (far, near))
    np.testing.assert_array_equal(moved.labels_, plain.labels_)
    np.testing.assert_allclose(moved.cluster_centers_ - 1e8, plain.cluster_centers_, atol=2e-8)
    assert moved.inertia_ == pytest.approx(plain.inertia_, rel=1e-9)
    np.testing.assert_allclose(moved.transform(far), plain.transform(near), atol=1e-7)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(200_000, 2, 5), (30_000, 19, 12), (4000, 16, 500)])
def test_the_number_of_threads_changes_no_bit(dtype, shape):
    points = cloud(*shape[:2]).astype(dtype)
    first, *others = (
        KMeans(shape[2], max_iter=8, random_state=0, n_threads=threads).fit(points)
        for threads in (1, 2, 7)
    )
    for other in others:
        assert other.cluster_centers_.tobytes() == first.cluster_centers_.tobytes()
        assert other.labels_.tobytes() == first.labels_.tobytes()
        assert other.inertia_ == first.inertia_


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_as_many_clusters_as_rows_puts_a_centroid_on_each(init, dtype):
    points = cloud(70, 9).astype(dtype)
    model = KMeans(70, init=init, random_state=0).fit(points)
    np.testing.assert_array_equal(model.cluster_centers_[model.labels_], points)
    assert model.inertia_ == 0


@pytest.mark.parametrize("distinct", [1, 3])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_duplicates_get_a_centroid_exactly_on_them_and_a_warning(distinct, init):
    points = np.tile(cloud(distinct, 2), (101, 1))
    with pytest.warns(ConvergenceWarning, match=rf"distinct clusters \({distinct}\)"):
        model = KMeans(5, init=init, random_state=0).fit(points)
    np.testing.assert_array_equal(model.cluster_centers_[model.labels_], points)
    assert model.inertia_ == 0
    assert model.n_iter_ < 10


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("features", [2, 9])
@pytest.mark.parametrize("clusters", [1, 4])
def test_a_value_that_is_not_finite_is_named_with_its_place(value, word, features, clusters):
    points = cloud(60_000, features)
    fitted = KMeans(clusters, init=points[:clusters], max_iter=1).fit(points)
    points[59_990, 1] = value
    calls = [KMeans(clusters, init=init).fit for init in ("k-means++", "random", points[:clusters])]
    for call in (*calls, fitted.predict, fitted.transform, fitted.score):
        with pytest.raises(ValueError, match=rf"{word} at \[59990, 1\]"):
            call(points)
    with pytest.raises(ValueError, match=rf"{word} at \[0, 1\]"):
        fitted.predict(points[59_990:59_991])


@pytest.mark.parametrize(
    ("model", "points", "weights", "message"),
    [
        (KMeans(4), cloud(3, 2), None, "n_samples=3 should be >= n_clusters=4"),
        (KMeans(2), cloud(9, 2) * 1e200, None, "squares overflow"),
        (KMeans(2, init=cloud(3, 2)), cloud(9, 2), None, r"\(3, 2\) does not match \(2, 2\)"),
        (KMeans(2), cloud(3, 2), [1, -1, 1], "Negative values"),
        (KMeans(2), cloud(3, 2), [0, 0, 0], "zero"),
        (KMeans(2, init="random"), cloud(3, 2), [0, 1, 0], "a row of positive weight"),
        (KMeans(2, n_threads=0), cloud(3, 2), None, "n_threads"),
    ],
)
def test_impossible_requests_are_explained(model, points, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit(points, sample_weight=weights)


def test_the_quick_route_of_predict_checks_what_the_slow_one_does():
    points = cloud(200, 3)
    with pytest.raises(NotFittedError):
        KMeans(2).predict(points)
    model = KMeans(4, random_state=0).fit(points)
    for wrong in (points[:, :2].copy(), points[0], points[:0], points[None]):
        with pytest.raises(ValueError):
            model.predict(wrong)
    for same in (points.tolist(), np.asfortranarray(points), points.astype(">f8")):
        np.testing.assert_array_equal(model.predict(same), model.labels_)
    model.cluster_centers_ = np.array([[9, 9, 9], [0, 0, 0]])
    assert model.predict(points[:2]).tolist() == [1, 1]
    named = KMeans(2).fit(pd.DataFrame(points, columns=["a", "b", "c"]))
    with pytest.warns(UserWarning, match="feature names"):
        named.predict(points)


def test_works_in_a_pipeline_and_after_pickling():
    points, weights = clustered(3000, 4, 5), np.arange(3000.0)
    ours, theirs = (
        make_pipeline(StandardScaler(), kind(5, random_state=0)).fit(points)
        for kind in (KMeans, Reference)
    )
    ours = pickle.loads(pickle.dumps(ours))
    np.testing.assert_array_equal(ours.predict(points), theirs.predict(points))
    np.testing.assert_allclose(ours.transform(points), theirs.transform(points), atol=1e-9)
    scores = [pipeline.score(points, sample_weight=weights) for pipeline in (ours, theirs)]
    assert scores[0] == pytest.approx(scores[1])
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


@pytest.mark.parametrize("init", ["k-means++", "random", "with an empty cluster"])
@pytest.mark.parametrize("clusters", [8, 200])
def test_extra_memory_is_under_half_the_datas_size(init, clusters):
    points = cloud(60_000, 16).astype("float32")
    start = init if " " not in init else points[[0, *range(clusters - 1)]]
    model = KMeans(clusters, init=start, max_iter=3, random_state=0, n_threads=2).fit(points)

    def peak():
        # The kernels cannot allocate, so NumPy's tracing sees everything.
        tracemalloc.start()
        try:
            model.fit(points)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # The fits are identical. Compiling, or the interpreter growing a table, only adds to one.
    assert min(peak() for _ in range(3)) <= points.nbytes / 2


def test_fits_may_run_at_the_same_time():
    points = cloud(60_000, 3)

    def fit(_):
        return KMeans(9, max_iter=10, random_state=0, n_threads=2).fit(points).inertia_

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(fit, range(8)))) == 1


def test_a_new_process_imports_lazily_and_finds_the_compiled_code_on_disk():
    KMeans(2).fit(cloud(50, 2))
    program = """
import sys, numpy, servemark.kmeans.model_file
assert "numba" not in sys.modules
from servemark.kmeans import nearest
assert "sklearn" not in sys.modules
servemark.kmeans.KMeans(2).fit(numpy.eye(5))
stats = nearest.sweep.sweep.stats
assert stats.cache_hits and not stats.cache_misses
"""
    subprocess.run([sys.executable, "-c", program], check=True)
