"""Rivals take turns, and their ratio is taken in pairs."""

import itertools
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import http_server, records
from support.experiments import known, of_kind, study
from support.http_server import reply

from servemark.analysis.cells import ratio_of
from servemark.core.wire import Request, parse_url
from servemark.measure import rounds
from servemark.measure.server import nameless, running_at
from servemark.measure.trial import in_turns, turns
from servemark.measure.workload import Workload
from servemark.records import store
from servemark.records.load import Load
from servemark.results import overview_of


def rival(server, load, requests=1):
    endpoints = [parse_url(server.url)]
    workload = Workload("http", [Request(b"%d" % n) for n in range(requests)], "http")
    target = running_at(endpoints, nameless(endpoints, workload))
    return turns(target, workload, load, None, 0, None, heat="a")


def test_rounds_alternate_and_measure_what_the_whole_load_would():
    load = Load(8, duration_s=1.5)
    with (
        http_server.serve(http_server.slots(4, 0.01)) as quick,
        http_server.serve(http_server.slots(2, 0.01)) as slow,
    ):
        trials = in_turns([rival(quick, load, 500), rival(slow, load)])
    asked = sorted((it.at, server.port) for server in (quick, slow) for it in server.requests)
    assert len(list(itertools.groupby(port for _, port in asked))) >= 6
    for trial, rate in zip(trials, (400, 200), strict=True):
        [seen] = trial.measurements
        assert (trial.status, trial.heat, trial.rounds > 1) == ("ok", "a", True)
        assert seen.window_s == pytest.approx(1.5, rel=0.02)
        assert seen.connections == 8
        assert seen.throughput_rps == pytest.approx(rate, rel=0.1)
        assert seen.latency.percentile_ms(50) == pytest.approx(8000 / rate, rel=0.1)
    assert len({it.body for it in quick.requests}) == 500, "each round goes on through the inputs"


@pytest.mark.parametrize(("seconds", "latency_s"), [(10, 0.4), (5, 0.2), (1.1, 0), (3600, 0)])
def test_the_rounds_add_up_to_the_duration(seconds, latency_s):
    loads = rounds.cut(Load(4, duration_s=seconds), latency_s)
    assert sum(it.duration_s for it in loads) == pytest.approx(seconds)


def test_what_rounds_would_distort_is_run_whole():
    assert rounds.cut(Load(rate=10, duration_s=10), 0.001) == []
    assert rounds.cut(Load(4, requests=10), 0.001) == []
    assert rounds.cut(Load(4, duration_s=10), 1) == []

    async def refuses(request, writer):
        return reply(b"", 503 if request.nth_on_connection % 2 else 200)

    with http_server.serve(refuses) as server:
        [trial] = in_turns([rival(server, Load(2, duration_s=0.6))])
    assert (trial.rounds, trial.heat) == (1, None)


def test_an_experiment_pairs_its_rivals_unless_told_not_to(tmp_path):
    text = 'repeat = 2\n[load]\nconcurrency = 2\nduration = "600ms"\nwarmup = 0'
    rivals = known("quick", 0.005, slots=2), known("slow", 0.005)
    report = study(tmp_path, text, *rivals)
    trials = store.read(tmp_path / "out").trials
    assert len({(it.repetition, it.heat) for it in trials}) == 2
    assert all(it["server"]["peak_rss_bytes"] for it in report["trials"] if it["rounds"] > 1)
    assert of_kind(report, "throughput")[0]["ratio"] == pytest.approx(2, rel=0.25)
    (tmp_path / "alone").mkdir()
    alone = study(tmp_path / "alone", f"together = 1\n{text}", *rivals, repeat=1)
    assert [trial["rounds"] for trial in alone["trials"]] == [1, 1]


def test_servers_that_cannot_be_up_together_run_one_after_the_other(tmp_path):
    lock = f'"flock", "-n", "{tmp_path / "lock"}", "{{python}}"'
    rivals = (known(name, 0).replace('"{python}"', lock) for name in "ab")
    report = study(tmp_path, 'repeat = 1\n[load]\nduration = "300ms"\nwarmup = 0', *rivals)
    assert [trial["status"] for trial in report["trials"]] == ["ok", "ok"]


def test_only_trials_of_the_same_heats_are_paired():
    def cells(heats):
        groups = (
            [
                replace(trial, heat=heat)
                for trial, heat in zip(records.trials(records.setup(name), rates), own, strict=True)
            ]
            for name, rates, own in (("a", [200, 404, 800], "xyz"), ("b", [100, 200, 402], heats))
        )
        return overview_of(records.run(*groups)).cells

    assert 1.9 < ratio_of(*cells("xyz")).low < 2
    assert ratio_of(*cells("xyw")).low < 1


def test_pairs_halve_the_interval_under_drift_and_keep_its_coverage():
    code = (
        "from benchmarks.pairing import *; print(*sum(simulate(NOISES['drift'], 600).values(), ()))"
    )
    shown = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    before, _, before_s, after, coverage, after_s = map(float, shown.split())
    assert after < before / 2
    assert 0.93 <= coverage <= 0.97
    assert after_s <= before_s * 1.01
