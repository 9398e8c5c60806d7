import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import http_server
from support.records import histogram

from servemark.core.wire import Request, parse_url
from servemark.engine.job import Job
from servemark.engine.run import send
from servemark.records.histogram import merge
from servemark.records.load import Load

latencies = st.lists(st.integers(1, 10**12), min_size=1)


@given(latencies, st.integers(1, 1000))
def test_percentiles_are_nearest_rank(values, permille):
    rank = -(-permille * len(values) // 1000)
    assert histogram(values).percentiles_ns([permille / 10]) == [sorted(values)[rank - 1]]


@given(st.lists(latencies, min_size=1, max_size=4))
def test_histograms_merge_exactly(parts):
    assert merge(map(histogram, parts)) == histogram([value for part in parts for value in part])


def test_the_engines_histogram_agrees_with_its_own_samples():
    with http_server.serve() as server:
        [seen] = send(
            Job([parse_url(server.url)], [Request(b"")], Load(9, requests=2000, threads=2))
        )
    exact = histogram([sample.latency_ns for sample in seen.samples])
    assert (seen.latency.count, seen.latency.total_ns, seen.latency.max_ns) == (
        2000,
        exact.total_ns,
        exact.max_ns,
    )
    percents = [1, 50, 90, 99, 99.9]
    assert seen.latency.percentiles_ns(percents) == pytest.approx(
        exact.percentiles_ns(percents), rel=0.001
    )
    assert sum(second.latency.count for second in seen.seconds) == 2000
