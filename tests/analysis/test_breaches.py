import numpy as np
import pytest

from servemark.analysis import breaches, timeline
from servemark.records.load import Load, Replay, parse_stage
from servemark.records.measurement import Measurement
from servemark.records.objective import parse_slo
from servemark.records.scores import Score, Stretch

GOAL = parse_slo("p99<50ms")
SPIKE = Load(stages=tuple(map(parse_stage, ("20:3s", "200:2s", "20:7s"))), objective=GOAL)
DUE = [20] * 3 + [200] * 2 + [20] * 7


def seen(due, late):
    scores = (Score(0, 0, n, n - bad, (bad,)) for n, bad in zip(due, late, strict=True))
    return Measurement(window_s=len(due), arrivals=tuple(scores))


@pytest.mark.parametrize("stray", [0, 1])
def test_a_stray_late_request_moves_neither_end(stray):
    late = [0, 0, stray, 150, 200, 20, 20, 8, stray, 0, 0, stray]
    [found] = breaches.find(seen(DUE, late), SPIKE)
    assert found == breaches.Breach(3, 2, 200, ("p99 < 50 ms",), 398, 5, 8, 3)
    assert breaches.in_words(seen(DUE, late), SPIKE) == [
        "The objective broke at 3 s, in stage 2, at 200 req/s offered: 398 requests missed "
        "p99 < 50 ms. It recovered at 8 s, 3 s after the rate fell."
    ]


def test_a_replay_is_judged_by_its_own_rates():
    load = Load(replay=Replay("t", "", sum(DUE), 12, 1, 200), objective=GOAL)
    [found] = breaches.find(seen(DUE, [0, 0, 0, 150, 200, 20, 20, 8, 0, 0, 0, 0]), load)
    assert (found.stage, found.offered_rps, found.eased_at_s, found.recovery_s) == (None, 200, 5, 3)


def test_a_stall_that_passed_is_not_put_down_to_a_later_fall_in_the_rate():
    load = Load(stages=(parse_stage("200:10s"), parse_stage("50:10s")), objective=GOAL)
    [found] = breaches.find(seen([200] * 10 + [50] * 10, [0] * 4 + [90] * 3 + [0] * 13), load)
    assert (found.eased_at_s, found.recovered_at_s, found.recovery_s) == (None, 7, 3)


@pytest.mark.parametrize(("wrong", "right"), [(0, 400), (60, 0)])
def test_a_stage_trusts_unjudged_replies_only_while_no_judged_one_is_wrong(wrong, right):
    score = Score(replied=400, good=400 - wrong, wrong=wrong)
    counts = {"sent": 400, "ok": 60 - wrong, "wrong": wrong, "unjudged": 340}
    stages, example = (Stretch(score, finished=400),), "it differs" if wrong else None
    whole = Measurement(window_s=10, stages=stages, wrong_example=example, **counts)
    [stage] = timeline.stages(whole, Load(stages=(parse_stage("40:10s"),), objective=GOAL))
    assert (stage.ok, stage.achieved_rps, stage.goodput_rps) == (right, right / 10, right / 10)


def test_silence_is_no_recovery():
    [found] = breaches.find(seen([20, 20, 20, 200, 200, 0, 0], [0, 0, 0, 90, 200, 0, 0]), SPIKE)
    assert (found.recovered_at_s, found.recovery_s) == (None, None)


def test_a_stall_at_a_steady_rate_recovers_from_its_start_and_two_are_told_apart():
    load, late = Load(rate=100, objective=GOAL), [0, 60, 0, 40, 0, 0, 0, 30, 0, 0]
    found = breaches.find(seen([100] * 10, late), load)
    assert [(it.at_s, it.eased_at_s, it.recovery_s) for it in found] == [(1, None, 3), (7, None, 1)]


@pytest.mark.parametrize("rps", [5, 100, 5000])
def test_misses_within_the_allowance_are_no_breach(rps):
    rng, load = np.random.default_rng(0), Load(rate=rps, objective=GOAL)
    runs = (seen([rps] * 300, rng.binomial(rps, 0.009, 300).tolist()) for _ in range(40))
    assert sum(bool(breaches.find(it, load)) for it in runs) <= 1


def test_without_an_objective_errors_are_the_breach():
    scores = (Score(replied=9, good=9), Score(unsent=4, failed=5), Score(replied=9, good=9))
    [text] = breaches.in_words(Measurement(window_s=3, arrivals=scores), Load(rate=9))
    assert text.startswith("Errors began at 1 s, at 9.00 req/s offered: 9 requests failed")


def test_a_long_timeline_is_shortened_and_loses_no_request():
    moments = timeline.moments(seen([10] * 2001, [1] * 2001))
    assert len(moments) <= timeline.MOST_POINTS
    assert {it.offered_rps for it in moments} == {10}
    assert sum(it.late for it in moments) == 2001


@pytest.mark.parametrize(("before", "window_s"), [(0, 0.02), (2, 2.02)])
def test_a_sliver_of_a_second_is_offered_at_its_true_rate(before, window_s):
    scores = (*[Score(replied=1000, good=1000)] * before, Score(failed=20))
    [found] = breaches.find(Measurement(window_s=window_s, arrivals=scores), Load(concurrency=1))
    assert found.offered_rps == pytest.approx(1000)
