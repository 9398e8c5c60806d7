import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import http_server
from support.records import histogram

from servemark.core import files, units
from servemark.core.errors import InputError
from servemark.core.histogram import merge
from servemark.core.records import Load
from servemark.core.wire import Request, parse_url
from servemark.generator.engine import measure
from servemark.generator.job import Job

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
        [seen] = measure(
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


@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 9999))
def test_durations_in_gos_notation(hours, minutes, milliseconds):
    seconds = 3600 * hours + 60 * minutes + milliseconds / 1000
    assert units.parse_duration(f"{hours}h{minutes}m{milliseconds}ms") == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "s", "-1s", "1 day", "1e3", "nan", "5s5", "1,5s"])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(InputError, match="not a duration"):
        units.parse_duration(text)


@given(st.floats(1e-6, 1e12))
def test_a_figure_keeps_three_digits(value):
    assert math.isclose(float(units.figure(value).replace(",", "")), value, rel_tol=0.005)


@given(st.recursive(st.text('[]{}"\\ a'), st.lists, max_leaves=10))
def test_brackets_inside_strings_are_not_nesting(value):
    padded = [value, "[" * 200]
    assert files.parse_json(json.dumps(padded).encode(), "x") == padded


def test_deep_json_is_refused():
    with pytest.raises(InputError, match="nests deeper"):
        files.parse_json(b"[" * 100_000, "x")
