"""The flag `busy-machine`, with real rivals for the cores."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support import cli, http_server
from support.experiments import TONIC, write

from servemark.hosting.cores import Placement
from servemark.measure import contention
from servemark.records.measured import BUSY_SHARE

CPUS = sorted(os.sched_getaffinity(0))


@contextlib.contextmanager
def hogs(cpus):
    code = "import os, sys; os.sched_setaffinity(0, [int(sys.argv[1])]); print()\nwhile True: pass"
    with contextlib.ExitStack() as stack:
        started = []
        for cpu in cpus:
            hog = subprocess.Popen([sys.executable, "-uc", code, str(cpu)], stdout=subprocess.PIPE)
            stack.enter_context(hog)
            stack.callback(hog.kill)
            hog.stdout.readline()
            started.append(hog.pid)
        yield started


def over_half_a_second(pids):
    gauge = contention.Gauge(pids, Placement((CPUS[0],), tuple(CPUS[1:]), True), threads=1)
    time.sleep(0.5)
    return gauge.read()


def test_a_stranger_on_the_servers_core_is_counted_and_the_server_is_not():
    with hogs(CPUS[:1] * 2) as (server, stranger):
        shared = over_half_a_second([server])
        ours = min(over_half_a_second([server, stranger]).others for _ in range(4))
        unknown = over_half_a_second(None)
    assert shared.busy and shared.others > 0.3
    assert ours < 0.15
    assert unknown.others == 0


def test_a_stranger_costs_nothing_to_a_server_that_only_waits():
    with hogs(CPUS[:1]), subprocess.Popen(["sleep", "1"]) as server:
        time.sleep(0.2)
        gauge = contention.Gauge([server.pid], Placement(), threads=1)
        with gauge.looking():
            time.sleep(0.5)
        assert gauge.read().others < 0.15


@pytest.mark.parametrize("text", ["throttled_usec {}000000", "throttled_time {}000000000"])
def test_throttling_is_read_in_either_versions_unit(text, tmp_path, monkeypatch):
    monkeypatch.setattr(contention, "CGROUPS", tmp_path)
    (tmp_path / "cpu.stat").write_text(text.format(7))
    gauge = contention.Gauge([], Placement(), threads=4)
    time.sleep(0.5)
    (tmp_path / "cpu.stat").write_text(text.format(8))
    lost = gauge.read()
    assert lost.throttled == pytest.approx(1 / lost.seconds / 4, abs=0.01)


def test_a_run_on_a_busy_machine_is_flagged_and_says_what_took_the_time(tmp_path):
    with hogs(CPUS):
        cli.run("run", write(tmp_path, TONIC, duration="1s"), "--out", tmp_path / "out")
    [trial] = cli.report(tmp_path / "out")["trials"]
    assert "busy-machine" in trial["flags"]
    assert trial["contention"]["others"] >= BUSY_SHARE


def test_a_load_that_is_stopped_for_a_while_is_flagged():
    with (
        http_server.serve() as server,
        cli.start("load", server.url, "--rate", 100, "--duration", 3, "--json") as process,
    ):
        cli.eventually(lambda: len(server.requests) > 50)
        process.send_signal(signal.SIGSTOP)
        time.sleep(1)
        process.send_signal(signal.SIGCONT)
        summary = json.loads(process.communicate()[0])
    assert "busy-machine" in summary["flags"]
    assert summary["contention"]["paused"] >= 0.3
