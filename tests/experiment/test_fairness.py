"""Warm-ups until steady, and servers that have every core."""

import os
from dataclasses import replace

import pytest
from support import records
from support.experiments import known, of_kind, study

import servemark
from servemark import results
from servemark.analysis import scaling
from servemark.catalog.recipe import Compiler
from servemark.catalog.stacks import STACKS
from servemark.experiment.options import Options
from servemark.experiment.plan import make_plan
from servemark.hosting import cores
from servemark.measure import contention, steadiness

BRIEF = 'repeat = 1\n[load]\nconcurrency = 2\nduration = "200ms"\nwarmup = 0\n'
COMPILING = """\
import pathlib, threading, time

calls = threading.Semaphore(0)


def compile_for(count):
    pathlib.Path("/proc/thread-self/comm").write_text("Compiler 0")
    for _ in range(count):
        calls.acquire()
        until = time.thread_time() + 0.002
        while time.thread_time() < until:
            pass
    threading.Event().wait()


threading.Thread(target=compile_for, args=[{count}], daemon=True).start()


def predict(rows):
    calls.release()
    return rows.sum(axis=1)
"""


def compiling(folder, monkeypatch, count, limit_s):
    """An experiment whose server has a compiler, which works through its first `count` calls."""
    compiler = Compiler(("Compiler",), usual_s=1, limit_s=limit_s)
    monkeypatch.setitem(STACKS, "fastapi", replace(STACKS["fastapi"], compiler=compiler))
    monkeypatch.setattr(steadiness, "WINDOW_S", 0.4)
    (folder / "jit.py").write_text(COMPILING.format(count=count))
    (folder / "rows.csv").write_text("1.5,2\n3,4\n")
    (folder / "it.toml").write_text(
        f'model = "jit.py:predict"\ndata = "rows.csv"\n{BRIEF}'
        '[[deployment]]\nstack = "fastapi"\nprotocol = "oip-json"\n'
    )
    return folder / "it.toml"


@pytest.mark.parametrize(
    ("count", "limit_s", "ending"), [(200, 60, "steady"), (10**9, 1.5, "not known to be steady")]
)
def test_a_warm_up_lasts_until_the_compiler_rests_or_time_is_up(
    count, limit_s, ending, tmp_path, monkeypatch
):
    servemark.run(
        compiling(tmp_path, monkeypatch, count, limit_s), out=tmp_path / "out", quiet=True
    )
    [trial] = results.overview(tmp_path / "out").run.trials
    assert trial.status == "ok"
    assert trial.settings["warm-up"].partition(" after ")[0] == ending


def test_a_run_begun_with_no_such_warm_up_goes_on_without(tmp_path, monkeypatch, capsys):
    file = compiling(tmp_path, monkeypatch, 0, 1)
    with monkeypatch.context() as earlier:
        earlier.setitem(STACKS, "fastapi", replace(STACKS["fastapi"], compiler=None))
        servemark.run(file, out=tmp_path / "out", quiet=True)
    servemark.run(file, out=tmp_path / "out", quiet=True)
    assert "was begun with steady = false" in capsys.readouterr().err
    [trial] = results.overview(tmp_path / "out").run.trials
    assert not trial.setup.deployment.steady


@pytest.mark.parametrize("quick", [False, True])
def test_only_torchserve_is_warmed_up_so_and_not_in_a_quick_run(quick):
    setups = make_plan("frameworks", Options(quick=quick)).experiment.setups
    warmed = {it.deployment.stack for it in setups if it.deployment.steady}
    assert warmed == (set() if quick else {"torchserve"})


def test_every_core_is_given_only_where_they_may_be_shared(monkeypatch):
    monkeypatch.setattr(cores, "cpu_allowance", lambda: 2)
    assert "one more for the generator" in cores.shortage(2)
    assert cores.shortage(2, shared=True) is None
    assert cores.shortage(3, shared=True) == "needs 3 cores, but this machine gives 2"


def test_replicas_on_every_core_are_pinned_and_flagged(tmp_path):
    two = sorted(os.sched_getaffinity(0))[:2]
    with cores.pinned(two):
        server = known("it", 0.005, extra="replicas = [1, 2]")
        report = study(tmp_path, f"share_cores = true\n{BRIEF}", server)
    [trial] = [it for it in report["trials"] if "replicas 2" in it["deployment"]]
    assert trial["status"] == "ok" and "shared-cores" in trial["flags"]
    assert sorted(map(int, trial["settings"]["server CPUs"].split(","))) == two
    assert "shared its cores with the generator" in of_kind(report, "scaling")[0]["text"]


def test_threads_on_two_cores_are_held_against_one_core():
    one = records.trials(records.setup("it (cores 1)"), [100, 100])
    two = records.trials(records.setup("it (threads 2)", cores=2, threads=2), [150, 150])
    [family] = scaling.families(results.overview_of(records.run(one, two)).cells)
    assert [(step.size, round(step.efficiency, 2)) for step in family.steps] == [(1, 1), (2, 0.75)]


@pytest.mark.parametrize(("others_s", "busy"), [(0, False), (1, True)])
def test_a_generator_on_the_servers_cores_is_no_intruder(others_s, busy, monkeypatch):
    """For 2 s both cores are full, and the generator has 1 s of that."""
    readings = iter(
        contention._Reading(at, [{"user": at}] * 2, at / 2, at / 2 * (3 - others_s), {})
        for at in (0, 2)
    )
    monkeypatch.setattr(contention.Gauge, "_reading", lambda _: next(readings))
    monkeypatch.setattr(contention, "usable_cpus", lambda: [0, 1])
    assert contention.Gauge([], cores.Placement((0, 1)), 1).read().busy == busy
