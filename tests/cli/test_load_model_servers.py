"""`load` against model servers, and the usage of servers that we did not start."""

import os
import time

import pytest
from support import cli, http_server
from support.experiments import study
from support.http_server import reply

import servemark
from servemark.analysis import resources
from servemark.records.measured import Usage
from servemark.records.measurement import INTERRUPTED, Measurement


@pytest.mark.parametrize(("stack", "protocol"), [("fastapi", "oip-json"), ("grpcio", "oip-grpc")])
def test_the_signature_is_read_from_the_server(stack, protocol, tmp_path):
    with cli.serving("--stack", stack, "--model", "checksum", "--protocol", protocol) as (
        process,
        address,
    ):
        url = f"{'grpc' if stack == 'grpcio' else 'http'}://{address}"
        options = {"protocol": protocol, "concurrency": 4, "batch": 3}
        blind = servemark.load(url, model_name="model", duration=1, pid=process.pid, **options)
        checked = servemark.load(url, model="checksum", requests=50, **options)
        with pytest.raises(servemark.ServemarkError, match="absent"):
            servemark.load(url, model_name="absent", **options)
        endpoint = f'[[deployment]]\nstack = "endpoint"\nurl = "{url}"\n'
        endpoint += f'protocol = "{protocol}"\npid = {process.pid}'
        [trial] = study(tmp_path, 'repeat = 1\n[load]\nduration = "600ms"\nwarmup = 0', endpoint)[
            "trials"
        ]
    assert (blind["ok"], blind["verified"]) == (blind["sent"], 0)
    assert blind["server"]["cpu_cores"] > 0.05, "the worker is a grandchild of that pid"
    assert checked["verified"] == 50
    assert (trial["status"], trial["verified"]) == ("ok", trial["sent"])
    assert trial["server"]["peak_rss_bytes"] > 20e6


def test_cpu_and_memory_from_prometheus():
    async def metrics(request, writer):
        page = (
            "# HELP process_cpu_seconds_total Seconds.\n"
            f'process_cpu_seconds_total{{worker="a b}}"}} {time.monotonic() / 4}\n'
            f'process_cpu_seconds_total{{worker="c"}} {time.monotonic() / 4} 1700000000\n'
            "process_resident_memory_bytes 1.5e+08\n"
        )
        return reply(page.encode() if request.path == "/metrics" else b"other_metric 1\n")

    with http_server.serve() as server, http_server.serve(metrics) as exporter:
        summary = servemark.load(
            server.url, rate=100, duration=2.5, prometheus=f"{exporter.url}/metrics"
        )
        with pytest.raises(servemark.InputError, match="lacks process_cpu_seconds_total"):
            servemark.load(server.url, prometheus=f"{exporter.url}/other")
    assert summary["server"]["cpu_cores"] == pytest.approx(0.5, rel=0.15)
    assert summary["server"]["cpu_ms_per_request"] == pytest.approx(5, rel=0.2)
    assert summary["server"]["peak_rss_bytes"] == 150_000_000


def test_a_pid_that_does_not_exist_is_refused():
    with pytest.raises(servemark.InputError, match="no process"):
        servemark.load("http://127.0.0.1:1", pid=2**30 + os.getpid())


@pytest.mark.parametrize(
    ("totals", "cores"),
    [
        ((10, 11, 12, 13, 14), 1),
        ((10, 11, 8, 13, 14), 1),  # A child that has ended reaches its parent's account late.
        ((10, 11, 0, 1, 2), None),
        ((0.5, 1.5, 0, 1, 2), None),
        ((10, 11, 12, 13, 0), None),
    ],
)
def test_cpu_is_unknown_once_its_counter_has_fallen(totals, cores):
    usage = [Usage(moment, total, 5) for moment, total in enumerate(totals)]
    found = resources.figures(usage, Measurement(window_s=4, ok_in_window=400))
    assert (found.get("cpu_cores"), found["peak_rss_bytes"]) == (cores, 5)
    assert found.get("cpu_ms_per_request") == (cores and 10)


@pytest.mark.parametrize(("why", "each_ms"), [(INTERRUPTED, 10), ("worker w was lost", None)])
def test_cpu_per_request_needs_all_the_requests(why, each_ms):
    seen = Measurement(window_s=1, ok_in_window=100, incomplete=why)
    found = resources.figures([Usage(0, 0, 5), Usage(1, 1, 5)], seen)
    assert (found["cpu_cores"], found.get("cpu_ms_per_request")) == (1, each_ms)
