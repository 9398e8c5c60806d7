import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.records import histogram

from servemark.analysis import pairing
from servemark.measure.alternation import cut
from servemark.records import histogram as histograms
from servemark.records.load import Load, Stage

verdicts = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "ab.py")["verdicts"]
ROUNDS = st.lists(st.lists(st.integers(1, 10**9), min_size=1, max_size=30), min_size=2, max_size=6)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(ROUNDS, st.sampled_from([50, 99]))
def test_a_percentile_is_that_of_all_the_rounds_together(rounds, percent):
    each = list(map(histogram, rounds))
    pooled = pairing.of_percentile(each, percent)
    assert pooled.value == histograms.merge(each).percentile_ms(percent)
    assert pooled.without[0] == histograms.merge(each[1:]).percentile_ms(percent)


def test_the_error_of_a_rate_is_nearly_that_of_a_paired_t_test():
    rng = np.random.default_rng(0)
    drift = rng.lognormal(0, 0.05, 10)
    a, b = (drift * rng.lognormal(0, 0.01, 10) for _ in "ab")
    pair = pairing.paired("", "throughput_rps", *(pairing.of_rate(it, [1] * 10) for it in (a, b)))
    assert pair.spread.freedom == 9
    assert (2 * pair.spread.variance) ** 0.5 == pytest.approx(np.log(b / a).std(ddof=1), rel=0.1)


@pytest.mark.parametrize(("rounds", "replies"), [(6, 5), (6, 50), (20, 50)])
def test_two_equal_servers_seldom_fail_even_with_no_threshold(rounds, replies):
    found = verdicts(rounds, replies, 0.3, slowdown=0, threshold=0, runs=100)
    assert found["failed"] <= 0.05


def test_drift_that_both_sides_meet_hides_no_slowdown():
    assert verdicts(20, 100, 0.1, 0.2, 0.1, runs=10)["failed"] == 1


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 10**6), st.integers(1, 500))
def test_rounds_send_exactly_the_count(requests, concurrency):
    shares = [it.requests for it in cut(Load(concurrency, requests=requests), 0)]
    assert sum(shares) == requests
    assert min(shares) >= max(1, max(shares) - 1)
    assert len(shares) % 2 == 0 or len(shares) == requests


def test_rounds_fill_the_duration_and_outlast_a_slow_reply():
    assert [it.duration_s for it in cut(Load(8, duration_s=10), 0.001)] == [0.5] * 20
    assert [it.duration_s for it in cut(Load(rate=50, duration_s=10), 0.001)] == [1] * 10
    assert [it.duration_s for it in cut(Load(8, duration_s=1), 3)] == [6] * 6
    spike = Load(stages=(Stage(5, 50, 60),))
    assert cut(spike, 0) == [spike] * 4
