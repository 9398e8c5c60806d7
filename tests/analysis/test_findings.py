import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.records import run, setup, trials

from servemark.analysis.intervals import estimate, ratio
from servemark.records.load import Load
from servemark.records.measurement import Failure
from servemark.results import overview_of

rates = st.lists(st.floats(1, 1e6), min_size=2, max_size=6)


def headline(*groups):
    return overview_of(run(*groups)).findings[0].text


def test_the_ratio_interval_is_welchs_on_logarithms():
    a, b = [310, 290, 305, 330], [10.0, 9.1, 10.4]
    expected = stats.ttest_ind(np.log(a), np.log(b), equal_var=False).confidence_interval()
    found = ratio(a, b)
    assert (found.low, found.high) == pytest.approx(np.exp(expected))


@given(rates, rates)
def test_swapping_the_sides_inverts_a_ratio(a, b):
    forth, back = ratio(a, b), ratio(b, a)
    assert forth.low <= forth.value <= forth.high
    assert (forth.value * back.value, forth.low * back.high) == pytest.approx((1, 1))


@pytest.mark.parametrize("repetitions", [3, 5, 10])
@pytest.mark.parametrize("noise", ["lognormal", "normal", "unequal"])
def test_95_per_cent_intervals_cover_the_truth_93_to_97_per_cent_of_the_time(repetitions, noise):
    rng, runs = np.random.default_rng(7), 4000
    a, b = rng.normal(0, 0.05, (2, runs, repetitions))
    a, b = (
        (1 + a, 1 + b)
        if noise == "normal"
        else (np.exp(a * (3 if noise == "unequal" else 1)), np.exp(b))
    )
    means = sum(not estimate(100 * x).clear_of(100) for x in a) / runs
    ratios = sum(not ratio(200 * x, 100 * y).clear_of(2) for x, y in zip(a, b, strict=True)) / runs
    assert 0.93 <= means <= 0.97
    assert 0.93 <= ratios <= 0.97


def test_the_conclusion_gives_the_ratio_and_its_interval():
    text = headline(
        trials(setup("Y"), [1000, 1010, 990]), trials(setup("X"), [31000, 30500, 31500])
    )
    assert text == "X serves 31.0x the requests of Y at concurrency 64, interval 30.0-32.0."


def test_an_interval_that_includes_one_is_no_clear_difference():
    text = headline(trials(setup("A"), [1000, 1200, 900]), trials(setup("B"), [1100, 950, 1150]))
    assert text.startswith("There is no clear difference")


def test_one_repetition_claims_no_interval():
    assert "one repetition, so no interval" in headline(
        trials(setup("A"), [900]), trials(setup("B"), [500])
    )
    assert math.isclose(estimate([5]).value, 5)


def test_a_generator_bound_winner_is_a_lower_bound_and_two_changes_are_disclosed():
    fast = trials(setup("X", stack="tonic"), [9000, 9100], busy_share=0.97)
    text = headline(fast, trials(setup("Y", runtime="sklearn"), [500, 505]))
    assert "serves at least" in text
    assert "Stack and runtime both differ" in text


def test_different_batches_are_never_compared():
    findings = overview_of(
        run(trials(setup("A"), [900, 910]), trials(setup("B", batch=50), [500, 505]))
    ).findings
    assert not [finding for finding in findings if finding.ratio]


def test_at_a_set_rate_a_server_that_fails_does_not_win_on_latency():
    load, failures = (
        Load(rate=1000.0, duration_s=1.0),
        (Failure("server-error", "HTTP 500", "", 500),),
    )
    failing = trials(setup("A", load=load), [500, 501], 1.0, sent=1000, failures=failures)
    assert headline(failing, trials(setup("B", load=load), [1000, 1001], 5.0)).startswith(
        "B serves 2.00x"
    )


def test_unsent_and_retried_requests_are_in_the_conclusion():
    text = overview_of(run(trials(setup("A"), [10], unsent=190, retries=3))).findings[-1].text
    assert "Another 190 could not be sent. 3 requests went again" in text


def test_protocols_are_not_compared_by_throughput_at_a_set_rate():
    load = Load(rate=900.0, duration_s=1.0)
    groups = (
        trials(setup("s", name, load=load), [900, 900], ms)
        for name, ms in (("oip-grpc", 1), ("oip-binary", 10))
    )
    assert [finding.kind for finding in overview_of(run(*groups)).findings] == ["latency", "errors"]
