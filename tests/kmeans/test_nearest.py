"""The float32 screen must never change an answer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servemark.core.errors import InputError
from servemark.kmeans import distances, nearest


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    features=st.sampled_from([1, 2, 3, 4, 5, 8, 15, 64, 129, 800]),
    clusters=st.integers(1, 40),
    offset=st.sampled_from([0, 1e3, 1e8]),
    scale=st.sampled_from([1, 1e-100, 1e-20, 1e20, 1e100]),
    unevenness=st.sampled_from([0, 2, 6]),
    seed=st.integers(0, 1000),
)
def test_rows_next_to_a_boundary_get_the_label_of_plain_arithmetic(
    features, clusters, offset, scale, unevenness, seed
):
    rng = np.random.default_rng(seed)
    centroids = rng.normal(size=(clusters, features))
    centroids += (rng.normal(size=(3, features)) * 10.0**unevenness)[np.arange(clusters) % 3]
    first = centroids[rng.integers(clusters, size=300)]
    order = np.argsort(np.square(first[:, None] - centroids).sum(axis=2), axis=1)
    second = centroids[order[:, min(1, clusters - 1)]]
    share = 0.5 + rng.normal(size=(300, 1)) * 10.0 ** rng.uniform(-12, -1, (300, 1))
    points = (first + share * (second - first) + offset) * scale
    centroids = (centroids + offset) * scale
    np.testing.assert_array_equal(
        nearest.predictor(centroids)(points), nearest.label_few(points, centroids)
    )


@pytest.mark.parametrize("features", [1, 2, 4, 6, 17])
@pytest.mark.parametrize("rows", [0, 1, 15, 16, 17, 9001])
def test_ties_go_to_the_lowest_index(features, rows):
    rng = np.random.default_rng(0)
    centroids, points = (rng.integers(-3, 4, (n, features)).astype(float) for n in (700, rows))
    labels = nearest.predictor(centroids)(points)
    assert labels.dtype == np.int32
    np.testing.assert_array_equal(labels, distances.nearest(points, centroids)[0])


@pytest.mark.parametrize("features", [2, 8])
@pytest.mark.parametrize("clusters", [1, 2, 30])
def test_rows_whose_scores_overflow_float32_are_still_labelled(features, clusters):
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(clusters, features))
    points = rng.normal(size=(20_000, features)) * 10.0 ** rng.uniform(17, 45, (20_000, 1))
    np.testing.assert_array_equal(
        nearest.predictor(centroids)(points), nearest.label_few(points, centroids)
    )


@pytest.mark.parametrize("rows", [np.zeros((1, 3)), np.zeros(2), np.full((5000, 2), np.nan)])
def test_unusable_rows_are_refused(rows):
    with pytest.raises(InputError, match=r"2 features|NaN"):
        nearest.predictor(np.eye(2))(rows)
