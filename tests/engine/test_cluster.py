"""A real Dask scheduler and two workers, each a process of its own."""

import contextlib
import json
import subprocess
import sys
import threading
from itertools import pairwise
from pathlib import Path

import pytest
from support import cli, http_server
from support.cluster import await_workers, process, scheduler_on, worker
from support.experiments import study, write
from support.http_server import after

import servemark
from servemark.core.wire import Request, parse_url
from servemark.engine import cluster
from servemark.engine.job import Job
from servemark.hosting.ports import free_ports
from servemark.records import store
from servemark.records.load import Load


@pytest.fixture(scope="module")
def two_workers():
    with scheduler_on("127.0.0.1") as address, worker(address), worker(address):
        yield address


@pytest.fixture
def scheduler(two_workers):
    await_workers(two_workers, 2)
    return two_workers


def test_a_rate_is_split_evenly_and_the_workers_start_together(scheduler, tmp_path):
    (tmp_path / "expected").write_text('{"ok": true}')
    with http_server.serve() as server:
        options = (
            "--rate",
            100,
            "--duration",
            2,
            "--expect",
            tmp_path / "expected",
            "--out",
            tmp_path / "out",
        )
        summary = json.loads(
            cli.run("load", server.url, "--scheduler", scheduler, *options, "--json").stdout
        )
    assert summary["verified"] == summary["ok"] == len(server.requests[1:]) == 200
    assert [share["sent"] for share in summary["generators"]] == [100, 100]
    assert server.requests[-1].at - server.requests[1].at < 2.3, "the first was a check"
    assert "By Dask worker" in cli.run("report", tmp_path / "out", "--format", "markdown").stdout


def test_ab_with_workers_loses_no_request_and_keeps_the_sides_apart(scheduler):
    with http_server.serve(after(0.01)) as a, http_server.serve(after(0.08)) as b:
        result = servemark.ab(a.url, b.url, scheduler=scheduler, requests=96, rounds=4)
    assert (result["a"]["ok"], result["b"]["ok"]) == (96, 96)
    assert (len(a.requests), len(b.requests)) == (97, 97), "one was for comparing the answers"
    assert result["a"]["latency_ms"]["min"] < 80 <= result["b"]["latency_ms"]["min"]


def test_percentiles_are_those_of_all_requests_not_an_average(scheduler):
    with http_server.serve() as quick, http_server.serve(after(0.1)) as slow:
        summary = servemark.load(
            [quick.url, slow.url], scheduler=scheduler, concurrency=4, requests=41
        )
    assert (len(quick.requests), len(slow.requests)) == (21, 20)
    assert summary["latency_ms"]["p50"] == pytest.approx(
        summary["urls"][0]["latency_ms"]["max"], rel=0.002
    )
    assert summary["latency_ms"]["p90"] >= 99


def test_capacity_and_experiments_run_on_the_cluster(scheduler, tmp_path):
    with http_server.serve(after(0.03)) as server:
        done = cli.run(
            "capacity",
            server.url,
            "--slo",
            "p99<5ms",
            "--warmup",
            0,
            "--scheduler",
            scheduler,
            status=1,
        )
    assert "No rate meets" in done.stdout
    text = 'repeat = 1\n[load]\nconcurrency = 4\nduration = "500ms"\nwarmup = 0'
    with cli.serving("--stack", "fastapi", "--model", "checksum") as (_, address):
        endpoint = (
            f'[[deployment]]\nstack = "endpoint"\nurl = "http://{address}"\nprotocol = "oip-binary"'
        )
        [trial] = study(tmp_path, text, endpoint, scheduler=scheduler)["trials"]
    assert (trial["status"], trial["verified"], len(trial["generators"])) == (
        "ok",
        trial["sent"],
        2,
    )
    with pytest.raises(servemark.InputError, match="cannot reach"):
        servemark.run("protocols", scheduler=scheduler, out=tmp_path / "other")


def test_every_worker_loads_every_url(scheduler):
    with http_server.serve() as server:
        urls = [f"{server.url}/{number}" for number in range(3)]
        summary = servemark.load(urls, scheduler=scheduler, rate=300, duration=1)
    assert [share["sent"] for share in summary["generators"]] == [150, 150]
    assert [share["sent"] for share in summary["urls"]] == [100, 100, 100]


def test_a_capacity_search_shows_each_workers_share(scheduler):
    options = ("--slo", "p50<100ms", "--duration", "500ms", "--warmup", 0, "--json")
    with http_server.serve(http_server.slots(2, 0.01)) as server:
        found = json.loads(
            cli.run("capacity", server.url, "--scheduler", scheduler, *options).stdout
        )
    assert 140 < found["capacity_rps"] < 220
    assert sum(share["sent"] for share in found["generators"]) == found["probes"][-1]["sent"]
    assert len(found["generators"]) == 2


def test_workers_may_leave_and_join_between_loads(scheduler):
    with http_server.serve() as server, cluster.generator(scheduler) as generate:
        job = Job([parse_url(server.url)], [Request(b"")], Load(6, requests=60))

        def shares():
            return [part.ok for part in generate(job, None, None)]

        assert shares() == [30, 30]
        with worker(scheduler):
            await_workers(scheduler, 3)
            assert shares() == [20, 20, 20]
        assert shares() == [30, 30]
    assert len(server.requests) == 180


def test_a_lost_cluster_ends_the_run_and_leaves_its_trial_to_be_resumed(scheduler, tmp_path):
    with cli.serving("--stack", "tonic") as (_, address):
        endpoint = f'[[deployment]]\nstack = "endpoint"\nurl = "grpc://{address}"\n'
        experiment = write(tmp_path, endpoint + 'protocol = "clustering-grpc"', duration="2s")
        command = ("run", experiment, "--out", tmp_path / "out", "--scheduler")
        with scheduler_on("127.0.0.1") as other, worker(other) as only:
            await_workers(other, 1)
            with cli.start(*command, other) as run:
                while "concurrency" not in (line := run.stderr.readline()):
                    assert line
                only.kill()
                assert run.wait() == 1
                assert "Dask" in run.stderr.read()
        assert store.read(tmp_path / "out").trials == ()
        assert "By Dask worker" in cli.run(*command, scheduler).stdout


def test_a_scheduler_address_of_another_kind_is_refused():
    done = cli.run("load", "http://127.0.0.1:1", "--scheduler", "http://127.0.0.1:1", status=1)
    assert "tcp://HOST:PORT" in done.stderr


def test_an_unreachable_server_is_named(scheduler):
    with pytest.raises(servemark.ServemarkError, match="Connection refused"):
        servemark.load(f"http://127.0.0.1:{free_ports(1)[0]}", scheduler=scheduler)


def test_a_lost_worker_marks_the_trial_incomplete_and_its_load_is_not_replayed(scheduler):
    with worker(scheduler) as doomed, http_server.serve() as server:
        await_workers(scheduler, 3)
        threading.Thread(
            target=lambda: cli.eventually(lambda: len(server.requests) > 60) and doomed.kill()
        ).start()
        done = cli.run(
            "load",
            server.url,
            "--scheduler",
            scheduler,
            "--rate",
            150,
            "--duration",
            3,
            "--json",
            status=1,
        )
    summary = json.loads(done.stdout)
    assert "incomplete" in summary["flags"]
    assert "was lost" in done.stderr
    assert sorted(share["ok"] for share in summary["generators"]) == [0, 150, 150]
    assert 300 < len(server.requests) < 400


def test_a_worker_with_another_version_is_refused(scheduler, tmp_path):
    (tmp_path / "servemark-0.0.1.dist-info").mkdir()
    (tmp_path / "servemark-0.0.1.dist-info/METADATA").write_text(
        "Name: servemark\nVersion: 0.0.1\n"
    )
    with worker(scheduler, PYTHONPATH=str(tmp_path)), http_server.serve() as server:
        await_workers(scheduler, 3)
        assert (
            "has servemark 0.0.1"
            in cli.run("load", server.url, "--scheduler", scheduler, status=2).stderr
        )
    assert server.connections == 0


def test_across_network_namespaces_with_clocks_that_disagree():
    """The test runs again inside namespaces of its own, which needs no privileges."""
    program = (
        f"import sys; sys.path[:0] = {[str(p) for p in Path(__file__).parents[:2]]}; import "
        "test_cluster; test_cluster.across_namespaces()"
    )
    isolated = ["unshare", "--user", "--map-root-user", "--net", sys.executable, "-c", program]
    done = subprocess.run(isolated, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counted = json.loads(done.stdout)
    assert counted["server"] == counted["ours"] == 400
    assert counted["longest_gap_s"] < 0.5
    assert counted["span_s"] < 2.3


def across_namespaces():
    def ip(line, inside=()):
        subprocess.run([*inside, "ip", *line.split()], check=True)

    for line in (
        "link set lo up",
        "link add hub type bridge",
        "addr add 10.77.0.1/24 dev hub",
        "link set hub up",
    ):
        ip(line)
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(scheduler_on("10.77.0.1"))
        for number in (2, 3):
            holder = stack.enter_context(process("unshare", "--net", "sleep", "300"))
            own, theirs = (Path(f"/proc/{pid}/ns/net") for pid in ("self", holder.pid))
            cli.eventually(lambda own=own, theirs=theirs: own.readlink() != theirs.readlink())
            inside = ("nsenter", f"--net={theirs}")
            ip(f"link add near{number} master hub up type veth peer name far netns {holder.pid}")
            for line in (
                "link set lo up",
                f"addr add 10.77.0.{number}/24 dev far",
                "link set far up",
            ):
                ip(line, inside)
            skewed = ("unshare", "--time", f"--monotonic={1000 * number}")
            stack.enter_context(worker(address, f"10.77.0.{number}", (*inside, *skewed)))
        await_workers(address, 2)
        with http_server.serve(host="10.77.0.1") as server:
            summary = servemark.load(server.url, scheduler=address, rate=200, duration=2)
    times = [request.at for request in server.requests]
    gaps = [b - a for a, b in pairwise(times)]
    print(
        json.dumps(
            {
                "server": len(times),
                "ours": summary["ok"],
                "longest_gap_s": max(gaps),
                "span_s": sum(gaps),
            }
        )
    )
