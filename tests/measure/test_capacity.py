import asyncio
import collections
import heapq
import json
import shlex
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import cli, http_server, records
from support.experiments import known, of_kind, study
from support.http_server import after, reply

import servemark
from servemark.analysis import evidence
from servemark.core.errors import InputError
from servemark.measure.capacity import DroppedError, Search, Stakes
from servemark.records import objective
from servemark.records.load import Load
from servemark.records.measured import Capacity, Contention, Trial
from servemark.records.objective import Objective
from servemark.records.planned import Sizing
from servemark.records.variants import Fidelity
from servemark.results import overview_of

P99 = Objective(99, 50)


def simulated_capacity(count, service_s, limit_s):
    gaps = np.random.default_rng(0).exponential(1, 200_000)

    def p99(rate):
        free_at, latencies = [0.0] * count, []
        for arrival in (np.cumsum(gaps) / rate).tolist():
            done = max(arrival, free_at[0]) + service_s
            heapq.heapreplace(free_at, done)
            latencies.append(done - arrival)
        return np.percentile(latencies, 99)

    low, high = 1, count / service_s
    while high - low > 2:
        middle = (low + high) / 2
        low, high = (middle, high) if p99(middle) < limit_s else (low, middle)
    return low


def test_the_evidence_rule_is_mlperfs():
    assert [evidence.requests_needed(t, P99) for t in (0, 1, 2)] == [459, 662, 838]
    assert [evidence.violations_allowed(n, P99) for n in (458, 459, 837, 838)] == [-1, 0, 1, 2]


@given(st.integers(0, 60), st.integers(1, 10_000), st.sampled_from([50, 90, 99, 99.9]))
def test_it_is_the_binomial_distribution(violations, requests, percentile):
    expected = stats.binom.cdf(violations, requests, 1 - percentile / 100) <= 0.01
    assert evidence.holds(violations, requests, Objective(percentile, 1)) == expected


def test_objectives_as_people_write_them():
    assert objective.parse_slo(" P99 <= 0.05 s") == objective.parse_slo("p99<50ms") == P99
    assert (
        objective.parse_slo("p999<1ms").percentile
        == objective.parse_slo("p99.9<1ms").percentile
        == 99.9
    )
    assert objective.parse_slo("p99<1s", 1e-5).error_budget == 1e-5
    for text in ("p99", "p99<50", "p100<1s", "99%<1s", "p99>5ms"):
        with pytest.raises(InputError):
            objective.parse_slo(text)


def test_four_slots_of_ten_milliseconds_agree_with_a_queueing_simulation():
    truth = simulated_capacity(4, 0.01, 0.05)
    with http_server.serve(http_server.slots(4, 0.01)) as server:
        found = json.loads(cli.run("capacity", server.url, "--slo", "p99<50ms", "--json").stdout)
    assert found["capacity_rps"] == pytest.approx(truth, rel=0.15)
    *_, confirmation = found["probes"]
    assert (confirmation["rate"], confirmation["passed"]) == (found["capacity_rps"], True)
    assert evidence.holds(confirmation["violations"], confirmation["sent"], P99)
    assert not all(probe["passed"] for probe in found["probes"])


@pytest.mark.parametrize(("urls", "threads"), [(1, 1), (4, 2)])
def test_a_generous_limit_gives_what_the_server_can_do_however_the_load_is_divided(urls, threads):
    with http_server.serve(http_server.slots(4, 0.01)) as server:
        done = cli.run(
            "capacity",
            *(f"{server.url}/{number}" for number in range(urls)),
            f"--threads={threads}",
            "--slo",
            "p50<200ms",
            "--duration",
            "1s",
            "--warmup",
            0,
            "--json",
        )
    assert 300 < json.loads(done.stdout)["capacity_rps"] < 430


@pytest.mark.parametrize(("kept", "yields", "pools"), [(1, 0, 0), (64, 0, 3), (64, 9, 1)])
def test_a_pool_is_opened_only_for_a_server_that_has_room_for_it(kept, yields, pools):
    steps, probes = Search(1, Load(duration_s=1.0), P99, lambda _: None).run(), []
    load, _ = next(steps)
    while len(probes) < 3:
        probes += [load] * bool(load.rate)
        [trial] = records.trials(
            records.setup("a", load=load),
            [load.requests or 1000],
            last_finish_s=1,
            kept_connections=kept,
            yielded_connections=yields * bool(load.warm_connections),
        )
        load, _ = steps.send((trial.measurements[0], None))
    assert sum(probe.warm_connections > 0 for probe in probes) == pools
    assert (probes[0].rate == probes[1].rate) == bool(yields), "a probe that it spoilt is repeated"


def test_no_rate_meets_an_objective_below_the_service_time():
    with http_server.serve(after(0.03)) as server:
        done = cli.run("capacity", server.url, "--slo", "p99<10ms", "--warmup", 0, status=1)
    assert "No rate meets p99 < 10 ms: even with one request at a time" in done.stdout


def test_failures_are_violations_however_quick():
    async def one_in_ten(request, writer):
        return reply(b"", 500) if request.nth_on_connection % 10 == 0 else reply()

    with http_server.serve(one_in_ten) as server:
        done = cli.run("capacity", server.url, "--slo", "p99<1s", "--warmup", 0, "--json", status=1)
    assert json.loads(done.stdout)["capacity_rps"] == 0
    assert "fail (HTTP 500)" in done.stdout


def test_a_run_with_an_objective_searches_settings_and_drops_clear_losers(tmp_path):
    text = 'repeat = 2\n[load]\nwarmup = 0\n[objective]\nslo = "p50<60ms"\nprobe = "600ms"'
    candidates = known("slots", 0.02, slots="{workers}", extra="workers = [2, 8]")
    report = study(tmp_path, text, candidates, target_rate=2000, core_hour_price=0.036)
    assert report["findings"][0]["text"].startswith("Deploy slots (workers 8) over oip-json.")
    best, loser = report["candidates"]
    assert 250 < best["capacity_rps"] < 440
    assert best["replicas"] == -(-2000 // (0.7 * best["capacity_rps"]))
    assert best["cost_per_million"] == pytest.approx(10 / best["capacity_rps"])
    assert [t["status"] for t in report["trials"] if t["deployment"] == loser["deployment"]] == [
        "ok",
        "skipped",
    ]
    assert of_kind(report, "replicas")
    frame = servemark.open_results(tmp_path / "out").candidates
    assert frame["capacity_rps"].tolist() == [best["capacity_rps"], loser["capacity_rps"]]


def searched(name, capacities, limited_by="server", **deployment):
    setup = replace(records.setup(name, load=Load(duration_s=5.0), **deployment), study="capacity")
    return [
        Trial(setup, n, "ok", capacity=Capacity(rps, limited_by, "Too slow.", ()))
        for n, rps in enumerate(capacities)
    ]


def advice(*groups, **more):
    run = records.run(*groups)
    options = {
        "objective": P99,
        "sizing": Sizing(),
        "model_options": ("--model", "my $(model).onnx"),
        **more,
    }
    overview = overview_of(replace(run, experiment=replace(run.experiment, **options)))
    return overview, {finding.kind: finding.text for finding in overview.findings}


def test_candidates_that_cannot_be_told_apart_are_a_tie():
    _, texts = advice(
        searched("a", [1000, 1200, 900]),
        searched("b", [1100, 950, 1000]),
        searched("c", [300, 310, 305]),
    )
    assert "a tie" in texts["recommendation"]
    assert [f"{name} over" in texts["recommendation"] for name in "abc"] == [True, True, False]


def test_cores_are_what_is_paid_for_and_the_command_starts_the_winner():
    _, texts = advice(
        searched("big", [3000, 3010], cores=4),
        searched("small", [1000, 1010], "generator", max_batch=8),
    )
    assert texts["recommendation"].startswith("Deploy small")
    assert "at least" in texts["recommendation"]
    words = shlex.split(texts["command"].removeprefix("Start it with: "))
    assert words[:2] == ["servemark", "serve"]
    assert {"my $(model).onnx", "--max-batch=8", "--cores=1"} <= set(words)


def test_a_lossy_variant_is_recommended_only_where_it_was_asked_for_alone():
    variants = Fidelity("original", "exact"), Fidelity("int8", "lossy", loss=0.01)
    quick = searched("quick", [3000, 3010], variant="int8")
    _, texts = advice(searched("exact", [1000, 1010]), quick, variants=variants)
    assert texts["recommendation"].startswith("Deploy exact")
    assert "would hold 2.99x as many" in texts["lossy"]
    _, texts = advice(searched("exact", [None, None]), quick, variants=variants)
    assert "with the original's answers" in texts["no-capacity"]
    assert "quick" in advice(quick, variants=variants)[1]["recommendation"]


def test_a_run_in_which_nothing_meets_the_objective_fails():
    overview, texts = advice(searched("a", [None, None]))
    assert texts["no-capacity"] == "No candidate meets p99 < 50 ms. Too slow."
    assert not overview.passed


def test_a_very_slow_server_is_called_slow():
    with http_server.serve(after(0.5)) as server:
        done = cli.run(
            "capacity",
            server.url,
            "--slo",
            "p99<50ms",
            "--warmup",
            0,
            "--duration",
            "300ms",
            status=1,
        )
    assert "even with one request at a time" in done.stdout


def test_late_replies_from_a_probes_warm_up_are_no_violations():
    """The server is slow just after it gets a new connection, which falls in the warm-up."""
    served, newest = http_server.slots(2, 0.01), {"count": 0, "at": 0.0}

    async def cold_at_first(request, writer):
        if server.connections != newest["count"]:
            newest.update(count=server.connections, at=time.monotonic())
        if time.monotonic() < newest["at"] + 0.1:
            await asyncio.sleep(0.3)
        return await served(request, writer)

    options = ("--slo", "p95<150ms", "--duration", "1500ms", "--warmup", "500ms", "--json")
    with http_server.serve(cold_at_first) as server:
        found = json.loads(cli.run("capacity", server.url, *options).stdout)
    assert found["capacity_rps"] > 120


def test_a_rate_limit_is_found_and_named():
    taken = collections.Counter()

    async def a_hundred_a_second(request, writer):
        taken[second := int(time.monotonic())] += 1
        return reply() if taken[second] <= 100 else reply(b"slow down", 429)

    with http_server.serve(a_hundred_a_second) as server:
        done = cli.run("capacity", server.url, "--slo", "p50<100ms", "--duration", 1.5, "--json")
    found = json.loads(done.stdout)
    assert 50 < found["capacity_rps"] < 115
    assert found["limited_by"] == "rejections"


def searched_among_rivals(rps, stakes, slack=1):
    """A server that is quick up to `rps`, and builds a queue above it."""
    search = Search(1, Load(duration_s=1.0), P99, lambda _: None, stakes)
    steps = search.run()
    load, _ = next(steps)
    with pytest.raises(StopIteration) as end:
        while True:
            if load.rate:
                search.check(load)
            queues = load.concurrency == 64 or (load.rate or 0) > slack * rps
            setup = records.setup("a", load=load)
            [trial] = records.trials(setup, [load.requests or rps], 500 if queues else 5)
            load, _ = steps.send((replace(trial.measurements[0], last_finish_s=1.0), None))
    return end.value.value


def test_no_capacity_is_above_what_the_server_can_sustain():
    assert searched_among_rivals(1000, Stakes(), slack=1.2).rps == 1000


def test_a_clear_loser_gets_a_rough_search_or_none():
    stakes = Stakes()
    leader, loser = (searched_among_rivals(rps, stakes) for rps in (5000, 1000))
    assert (leader.limited_by, loser.limited_by) == ("server", "search")
    assert 700 < loser.rps <= 1000
    assert len(loser.probes) == 2 < len(leader.probes)
    with pytest.raises(DroppedError, match=r"at most 20\.0 requests a second"):
        searched_among_rivals(20, stakes)
    assert 19 <= searched_among_rivals(20, Stakes()).rps <= 20


def test_a_stall_of_the_machine_is_not_taken_for_the_servers_limit():
    """The server takes 1,000 a second, and the first four probes meet a stall."""
    search = Search(1, Load(duration_s=1.0), P99, lambda _: None)
    steps, stalls = search.run(), 0
    load, _ = next(steps)
    with pytest.raises(StopIteration) as end:
        while True:
            stalled = (load.rate or 1e9) < 1000 and (stalls := stalls + 1) <= 4
            latency_ms = 500 if stalled or (load.rate or 0) > 1000 else 5
            count = load.requests or 1000
            [trial] = records.trials(records.setup("a", load=load), [count], latency_ms)
            seen = replace(trial.measurements[0], last_finish_s=1.0)
            load, _ = steps.send((seen, Contention(1, 0, 0, 0, 0.5 * stalled)))
    assert 940 < end.value.value.rps <= 1000
    assert not search.contention.busy
    assert [probe.load.rate for probe in end.value.value.probes[:5]] == [800] * 5
