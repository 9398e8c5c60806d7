import asyncio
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
from servemark.analysis.overview import analyse
from servemark.core import objective
from servemark.core.errors import InputError
from servemark.core.records import Capacity, Load, Objective, Sizing, Trial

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
    assert [objective.requests_needed(t, P99) for t in (0, 1, 2)] == [459, 662, 838]
    assert [objective.violations_allowed(n, P99) for n in (458, 459, 837, 838)] == [-1, 0, 1, 2]


@given(st.integers(0, 60), st.integers(1, 10_000), st.sampled_from([50, 90, 99, 99.9]))
def test_it_is_the_binomial_distribution(violations, requests, percentile):
    expected = stats.binom.cdf(violations, requests, 1 - percentile / 100) <= 0.01
    assert objective.holds(violations, requests, Objective(percentile, 1)) == expected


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
    assert objective.holds(confirmation["violations"], confirmation["sent"], P99)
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


def advice(*groups):
    run = records.run(*groups)
    options = {
        "objective": P99,
        "sizing": Sizing(),
        "model_options": ("--model", "my $(model).onnx"),
    }
    overview = analyse(replace(run, experiment=replace(run.experiment, **options)))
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
