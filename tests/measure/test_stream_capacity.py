"""The search under several limits: against a simulated queue, and a real one through Dask."""

import heapq
import json
import math
import random
from dataclasses import dataclass, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, cluster, llm_server, records, streamed

from servemark.analysis import evidence
from servemark.core.errors import InputError
from servemark.core.units import figure
from servemark.engine.run import Live
from servemark.measure import probing
from servemark.measure.capacity import DroppedError, Search, Stakes
from servemark.records.histogram import Histogram
from servemark.records.load import Load
from servemark.records.measurement import Credit, Failure, Measurement
from servemark.records.objective import parse_search_slo, parse_slo
from servemark.report import probe_view


@dataclass
class Slots:
    """Streams of 100 tokens wait for a slot, and each slows down by those that it finds running."""

    count: int = 8
    prefill_s: float = 0.1
    gap_s: float = 0.02
    crowding: float = 0.0

    def serve(self, load):
        draw, free, users, now = random.Random(load.seed), [0.0] * self.count, [], 0.0
        rows = []
        while len(rows) < (load.requests or 1):
            if load.rate:
                now += draw.expovariate(load.rate)
            elif len(users) == load.concurrency:
                now = heapq.heappop(users)
            start = max(now, free[0])
            gap = self.gap_s * (
                1 + (self.crowding and self.crowding * sum(at > start for at in free))
            )
            end = start + self.prefill_s + 99 * gap
            heapq.heapreplace(free, end)
            heapq.heappush(users, end)
            if now >= load.warmup_s or not load.rate:
                rows.append((start + self.prefill_s - now, gap, end - now))
        ttft, tpot, whole = ([round(1e9 * it) for it in own] for own in zip(*rows, strict=True))
        window_s = now - load.warmup_s if load.rate else max(free)
        offered = len(rows) / window_s
        served = (
            len(rows) / (max(free) - load.warmup_s - min(whole) / 1e9) if load.rate else offered
        )
        return Measurement(
            **dict.fromkeys(("sent", "ok"), len(rows)),
            window_s=window_s,
            last_finish_s=max(free),
            offered_rps=load.rate and offered,
            credited=Credit(min(offered, served) * window_s, 0),
            latency_by_group=(records.histogram(whole),),
            stream=streamed.streams(ttft, tpot, 100),
        )

    def truth(self, slo):
        def holds(rate):
            seen = self.serve(Load(rate=rate, requests=10_000))
            return all(it.found_ms <= it.limit.limit_ms for it in evidence.counts(seen, goal))

        goal, low, high = parse_slo(slo), 0.01, 100
        while high / low > 1.02:
            middle = math.sqrt(low * high)
            low, high = (middle, high) if holds(middle) else (low, middle)
        return low


def searched(server, slo, allowance_s=math.inf):
    told, loads = [], []
    stakes = Stakes(allowance_s=allowance_s)
    search = Search(1, Load(duration_s=1.0), parse_slo(slo), told.append, stakes)
    steps = search.run()
    load, _ = next(steps)
    with pytest.raises(StopIteration) as end:
        while True:
            if load.rate:
                search.check(load)
            loads.append(load)
            load, _ = steps.send((server.serve(load), None))
    return end.value.value, told, loads


@pytest.mark.parametrize(
    ("server", "slo", "binding"),
    [
        (Slots(), "ttft.p99<1500ms,tpot.p99<50ms", "ttft.p99 < 1500 ms"),
        (Slots(64, crowding=0.02), "ttft.p99<2s,tpot.p95<30ms", "tpot.p95 < 30 ms"),
        (Slots(), "p50<3s,p99<3.5s", "p99 < 3500 ms"),
    ],
)
def test_the_limit_that_binds_decides_and_is_named(server, slo, binding):
    found, told, _ = searched(server, slo)
    assert 0.65 < found.rps / server.truth(slo) < 1.03
    assert found.note.endswith(f"Above that it misses {binding}.")
    assert not evidence.thin(found)
    lines = [probe_view.describe(probe, parse_slo(slo)) for probe in found.probes]
    assert any(line.endswith(f"late ({binding})") for line in lines)
    assert told[0].startswith("This search takes about") and told[1:] == list(found.probes)


def test_a_queue_is_not_hidden_by_a_limit_that_it_does_not_touch():
    found, *_ = searched(Slots(), "tpot.p50<50ms")
    assert 0.75 < found.rps / (8 / 2.08) <= 1.001


def test_probes_follow_from_the_length_of_the_streams_and_not_from_the_first_token():
    _, _, loads = searched(Slots(700, gap_s=0.3), "ttft.p50<200ms")
    for load in (it for it in loads if it.rate):
        assert load.warmup_s > 29.8 and load.timeout_s > 2 * 29.8
        assert load.requests / load.rate > 5 * 29
        assert load.max_in_flight >= 2 * load.rate * 29.8
    assert max(it.max_in_flight for it in loads) > Load.max_in_flight


def test_a_small_server_is_not_buried_under_sixty_four_streams():
    _, _, loads = searched(Slots(1), "ttft.p50<5s")
    assert max(load.concurrency or 0 for load in loads) < 16


def test_a_limit_that_one_stream_alone_misses_ends_the_search():
    found, *_ = searched(Slots(), "ttft.p99<1s,tpot.p99<10ms")
    assert (found.rps, found.probes) == (None, ())
    assert "one request at a time, tpot.p99 is 20.0 ms" in found.note


def test_the_tokens_at_the_capacity_are_those_of_its_requests():
    found, _, _ = searched(Slots(), "ttft.p50<1s")
    assert f"({figure(100 * found.rps)} output tokens a second)" in found.note


def test_a_server_that_fails_one_at_a_time_is_not_probed_ever_more_slowly():
    class Cutting(Slots):
        def serve(self, load):
            seen = super().serve(load)
            cut = Failure(kind="truncated", code="truncated", message="", count=seen.ok // 2)
            return replace(seen, sent=seen.ok + cut.count, failures=(cut,) * bool(cut.count))

    found, _, _ = searched(Cutting(), "ttft.p50<1s")
    assert found.rps is None and "Even one at a time, 2 of 7 requests fail" in found.note
    found, _, _ = searched(Cutting(prefill_s=0.001, gap_s=0.0001), "ttft.p50<1s")
    assert found.rps is None and len(found.probes) <= 3


def test_floors_are_checked_at_the_capacity():
    assert searched(Slots(), "ttft.p90<1s,tokens>200")[0].rps > 2
    found, *_ = searched(Slots(), "ttft.p90<1s,tokens>500")
    assert found.rps is None
    assert found.note.startswith("No rate was found that meets tokens > 500/s (it is ")


def test_a_search_needs_a_limit_on_a_time():
    with pytest.raises(InputError, match="limits no time"):
        parse_search_slo("tokens>500")


def test_within_a_budget_the_evidence_is_thin_and_said_to_be():
    found, told, loads = searched(Slots(2), "ttft.p99<4s", allowance_s=900)
    assert "Full evidence takes 838" in told[0]
    assert sum(it.warmup_s + it.requests / it.rate for it in loads if it.rate) < 900
    assert found.probes[-1].violations == 0
    assert "The evidence is thin" in found.note and "ttft.p99 takes 459" in found.note
    with pytest.raises(DroppedError, match="budget does not allow"):
        searched(Slots(2), "ttft.p99<4s", allowance_s=30)


def test_each_limit_stops_a_probe_on_its_own_count():
    watch = probing.hopeless(parse_slo("ttft.p50<1s,tpot.p99<50ms,gap.p99<50ms"), 838)
    live = Live(1.0, 500, 500, 0, 0, 0, (), Histogram(), 1)
    assert not watch(replace(live, late=(300, 2, 400)))
    assert watch(replace(live, late=(0, 3)))
    assert watch(replace(live, late=(0, 2), unsent=1))


@given(st.integers(1, 50), st.integers(0, 100))
def test_a_streams_gaps_count_as_one_request_and_a_lone_token_as_none(streams, percent):
    gaps = records.histogram(([9 * 10**7] * percent + [10**7] * (100 - percent)) * streams)
    stream = replace(streamed.streams([1] * streams, [1] * streams, 101), gap=gaps)
    seen = Measurement(
        sent=streams + 7, latency_by_group=(records.histogram([1] * (streams + 7)),), stream=stream
    )
    [count] = evidence.counts(seen, parse_slo("gap.p99<50ms"))
    assert (count.violations, count.requests) == (math.ceil(streams * percent / 100), streams)


def test_a_real_server_through_dask_has_no_more_capacity_than_its_slots_give():
    with (
        llm_server.serve(ttft_s=0.03, gap_s=0.03, tokens=3, slots=4) as llm,
        cluster.scheduler_on("127.0.0.1") as scheduler,
        cluster.worker(scheduler),
    ):
        cluster.await_workers(scheduler, 1)
        done = cli.run(
            *("capacity", llm.url, "--protocol=openai-chat", "--model-name=tiny", "--json"),
            *("--output-tokens=3", "--slo=tpot.p50<500ms,stall.p50<1s", "--duration=300ms"),
            *("--warmup=0", "--scheduler", scheduler),
        )
    found = json.loads(done.stdout)
    assert 0 < found["capacity_rps"] < 1.15 * 4 / 0.09
    assert found["output_tokens_per_s"] == pytest.approx(3 * found["capacity_rps"])
    assert 0 < found["goodput_rps"] <= found["probes"][-1]["throughput_rps"]
    assert "This search takes about" in done.stderr and "stall.p50" in done.stderr
