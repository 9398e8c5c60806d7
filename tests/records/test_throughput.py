"""Throughput against ideal servers in simulated time, where the truth is exact."""

import itertools
import random

import pytest
from support import queues, records

from servemark.analysis import flags
from servemark.records.load import Load
from servemark.records.measurement import Credit, Measurement, Sample, chain, merge

SECONDS = (0.03, 0.7, 1, 2.5, 3.5, 5, 6, 10)


def right_or_doubted(rate, truth):
    return rate.rps == pytest.approx(truth, rel=0.05) or rate.doubt > flags.THROUGHPUT_DOUBT


@pytest.mark.parametrize("warmup_s", [0, 2])
def test_a_closed_loop_gives_the_rate_of_its_waves(warmup_s):
    for service_s, slots in itertools.product(SECONDS, (1, 8, 64)):
        for limit in ({"seconds": 10}, {"requests": 64}, {"requests": 200}):
            server = queues.slots(slots, lambda s=service_s: s)
            rate = queues.closed(server, 64, **limit, warmup_s=warmup_s)
            assert rate.rps == pytest.approx(slots / service_s, rel=0.03), (service_s, slots, limit)


def test_a_batching_server_whose_batches_do_not_divide_the_concurrency():
    for service_s in SECONDS:
        rate = queues.closed(queues.batches(24, lambda s=service_s: s), 64, seconds=10)
        assert right_or_doubted(rate, 24 / service_s), service_s
        assert service_s > 3.5 or rate.rps == pytest.approx(24 / service_s, rel=0.05)


def test_an_open_loop_gives_the_lesser_of_what_was_offered_and_what_the_server_can_do():
    kinds, shares = (queues.slots, queues.batches), (0.5, 0.9, 1.2, 3, 10)
    for service_s, kind, share in itertools.product(SECONDS, kinds, shares):
        most = 16 / service_s
        rate = queues.paced(kind(16, lambda s=service_s: s), share * most, 10)
        truth = min(share, 1) * most
        assert right_or_doubted(rate, truth), (service_s, kind, share)
        assert service_s > 3.5 or rate.rps == pytest.approx(truth, rel=0.05)


def test_a_rate_from_varying_latencies_is_right_or_doubted():
    rng, held = random.Random(0), []
    for _ in range(200):
        mean_s, many = 10 ** rng.uniform(-0.5, 1), rng.choice([4, 32, 200])
        server = queues.unlimited(lambda s=mean_s: s * rng.uniform(0.5, 1.5))
        held.append(right_or_doubted(queues.closed(server, many, seconds=10), many / mean_s))
        held.append(right_or_doubted(queues.paced(server, many, 10), many))
    assert sum(held) >= 0.98 * len(held)


def test_only_a_short_run_is_doubted():
    def doubt(service_s):
        return queues.closed(queues.unlimited(lambda: service_s), 200, seconds=10).doubt

    assert max(doubt(0.1), doubt(3.5)) < 0.01
    assert doubt(10) == 1


def test_credit_adds_over_lanes_and_over_rounds():
    part = Measurement(window_s=2, credited=Credit(100, 6))
    assert merge([part] * 4).throughput_rps == 200
    assert "short-run" in flags.of_measurement(merge([part] * 4), Load(4))
    assert chain([part] * 4).throughput_rps == 50
    assert "short-run" not in flags.of_measurement(chain([part] * 4), Load(4))


def stored_by_0_2(starts_s, window_s, **fields):
    """Of a server that takes 3.5 s for any number at once."""
    count = len(starts_s)
    known = {
        **dict.fromkeys(("sent", "ok", "exchanges"), count),
        "ok_in_window": sum(start + 3.5 < window_s for start in starts_s),
        "samples": tuple(Sample(0, round(at * 1e9), 3_500_000_000, None) for at in starts_s),
        "latency_by_group": (records.histogram([3_500_000_000] * count),),
        "last_finish_s": max(starts_s) + 3.5,
        "peak_in_flight": 200,
        "mean_in_flight": 200,
    }
    return Measurement(window_s=window_s, **known | fields)


def test_an_old_figure_is_corrected_where_its_samples_are_whole_and_else_flagged():
    waves = [3.5 * (n // 200) for n in range(600)]
    assert stored_by_0_2(waves, 10).throughput_rps == pytest.approx(200 / 3.5)
    paced = stored_by_0_2([n / 160 for n in range(480)], 3, offered_rps=160)
    assert (paced.ok_in_window, paced.throughput_rps) == (0, pytest.approx(160))
    kept = stored_by_0_2(waves, 10, samples=())
    assert kept.throughput_rps == 40
    assert "short-run" in flags.of_measurement(kept, Load(200))
