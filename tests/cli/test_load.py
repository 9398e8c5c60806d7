import itertools
import json
import os
import signal
import subprocess
import sys
import threading

import pytest
from support import cli, http_server
from support.http_server import after, reply

import servemark
from servemark.hosting.ports import free_ports
from servemark.records import store


def test_the_summary_has_the_promised_keys(tmp_path):
    (tmp_path / "body.json").write_text('\ufeff{"x": 1}')
    (tmp_path / "expect.json").write_text('{\n  "ok" : true\n}\n')
    with http_server.serve() as server:
        options = ("--body", tmp_path / "body.json", "--expect", tmp_path / "expect.json")
        summary = json.loads(
            cli.run("load", server.url, *options, "--requests", 30, "--json").stdout
        )
    counts = {"sent": 30, "ok": 30, "wrong": 0, "failed": {}, "unsent": 0, "verified": 30}
    assert summary.items() >= counts.items()
    assert summary["latency_ms"].keys() >= {"p50", "p90", "p99", "p999", "max", "mean"}
    assert summary["generator"].keys() >= {"cpu_s", "lag_p99_ms"}
    assert "few-samples" in summary["flags"]
    request = server.requests[0]
    assert (request.method, request.body) == ("POST", b'{"x": 1}')
    assert request.headers["content-type"] == "application/json"


@pytest.mark.parametrize(
    ("expected", "actual", "fault"),
    [
        ('{"a": [1, 2.0], "b": null}', '{"b":null,"a":[1.0,2]}', None),
        ('{"a": [1, 2]}', '{"a": [1, 3]}', "reply.a[1] is 3, not 2"),
        ('{"a": 1}', '{"a": true}', "reply.a is true, not 1"),
        ('{"a": 1}', '{"a": 1, "b": 2}', "reply.b is not expected"),
        ("[9007199254740993]", "[9007199254740992]", "reply[0] is 9007199254740992"),
        ("[NaN]", "[ NaN ]", None),
        ("plain", "plain", None),
        ("{}", "<html>", "the reply differs"),
    ],
)
def test_json_is_compared_by_value(expected, actual, fault, tmp_path):
    async def answer(request, writer):
        return reply(actual.encode())

    (tmp_path / "expected").write_text(expected)
    with http_server.serve(answer) as server:
        summary = servemark.load(
            server.url, expect=tmp_path / "expected", concurrency=1, requests=2
        )
    assert summary["wrong"] == (2 if fault else 0)
    assert (fault or "") in (summary["wrong_example"] or "")


def test_an_occasional_wrong_reply_is_counted_exactly_and_fails_the_run(tmp_path):
    numbers = itertools.count(1)

    async def every_tenth(request, writer):
        return reply(b"2" if next(numbers) % 10 == 0 else b"1")

    (tmp_path / "one").write_text("1")
    with http_server.serve(every_tenth) as server:
        options = ("--expect", tmp_path / "one", "--rate", 100, "-n", 200, "--json")
        done = cli.run("load", server.url, *options, status=1)
    summary = json.loads(done.stdout)
    assert (summary["ok"], summary["wrong"]) == (180, 20)
    assert summary["throughput_rps"] == pytest.approx(90, rel=0.05)
    assert "wrong-answers" in summary["flags"]


def test_a_folder_of_bodies_is_cycled(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(name)
    with http_server.serve() as server:
        servemark.load(server.url, body=tmp_path, concurrency=1, requests=6)
    assert b"".join(request.body for request in server.requests) == b"abcabc"


def test_nothing_listening_is_named_and_exits_1():
    done = cli.run(
        "load", f"http://127.0.0.1:{free_ports(1)[0]}", "--duration", "1h", "--json", status=1
    )
    assert "Connection refused" in done.stderr
    assert json.loads(done.stdout)["throughput_rps"] == 0


def test_a_server_that_dies_is_reported_at_once_and_exits_1():
    with (
        http_server.serve(after(0.01)) as server,
        cli.start("load", server.url, "--duration", 4) as process,
    ):
        cli.eventually(lambda: len(server.requests) > 200)
        threading.Thread(target=server.stop).start()
        while "Connection refused" not in (line := process.stderr.readline()):
            assert line
        assert process.poll() is None, "the message comes while the load still runs"
        assert process.wait() == 1


def test_ctrl_c_keeps_what_was_measured():
    with (
        http_server.serve() as server,
        cli.start("load", server.url, "--duration", "1h", "--json") as process,
    ):
        cli.eventually(lambda: len(server.requests) > 3000)
        process.send_signal(signal.SIGINT)
        summary = json.loads(process.communicate()[0])
    assert process.returncode == 130
    assert summary["ok"] > 1000
    assert summary["duration_s"] < 60
    assert "incomplete" in summary["flags"]


def test_secrets_reach_the_server_and_nothing_else(tmp_path):
    async def echo_secrets(request, writer):
        token = request.headers["authorization"].split()[1]
        return reply(f"bad token {token} for {request.path}".encode(), 401)

    with http_server.serve(echo_secrets) as server:
        url, header = f"{server.url}/p?key=s3cretB", "Authorization: Bearer s3cretA"
        done = cli.run("load", url, "--header", header, "-n", 5, "--out", tmp_path, status=1)
    assert server.requests[0].path == "/p?key=s3cretB"
    reports = [
        cli.run("report", tmp_path, "--format", form).stdout
        for form in ("json", "markdown", "html")
    ]
    everything = done.stdout + done.stderr + "".join(reports) + repr(store.read(tmp_path))
    assert "bad token [hidden]" in everything
    assert "s3cret" not in everything + (tmp_path / "report.html").read_text()


def test_the_same_load_into_the_same_folder_is_another_repetition(tmp_path):
    with http_server.serve() as server:
        summaries = [servemark.load(server.url, requests=50, out=tmp_path) for _ in range(2)]
        with pytest.raises(servemark.InputError, match="requests was 50 and is now 60"):
            servemark.load(server.url, requests=60, out=tmp_path)
    for summary, trial in zip(summaries, cli.report(tmp_path)["trials"], strict=True):
        assert trial.items() >= summary.items()
    assert servemark.open_results(tmp_path).trials["repetition"].tolist() == [0, 1]


def test_the_terminal_shows_percentiles_a_histogram_failures_and_advice():
    async def flaky(request, writer):
        return reply(b"[red]boom", 500) if request.nth_on_connection == 2 else reply()

    with http_server.serve(flaky) as server:
        shown = cli.run("load", server.url, "-c", 2, "-n", 40).stdout
    for expected in (
        "40 sent = 38 ok + 0 wrong + 2 failed",
        "p99.9",
        "■",
        "[red]boom",
        "Run for longer",
    ):
        assert expected in shown


@pytest.mark.parametrize(
    ("url", "options", "says"),
    [
        ("127.0.0.1:1", {}, "Start it with http://"),
        ("http://me:pw@127.0.0.1:1", {}, "holds a password"),
        ("http://127.0.0.1:99999", {}, "not valid"),
        ("grpc://127.0.0.1:1", {}, "names the method"),
        (["http://127.0.0.1:1", "grpc://127.0.0.1:1/a.B/C"], {}, "mix HTTP and gRPC"),
        ("http://127.0.0.1:1", {"concurrency": 0}, "from 1 to 100,000"),
        ("http://127.0.0.1:1", {"rate": float("nan")}, "rate is nan"),
        ("http://127.0.0.1:1", {"rate": 5, "concurrency": 5}, "not both"),
        ("http://127.0.0.1:1", {"duration": "soon"}, "250ms, 30s"),
        ("http://127.0.0.1:1", {"rate": 5, "arrivals": "poison"}, "Did you mean 'poisson'"),
        ("http://127.0.0.1:1", {"headers": ["no colon"]}, "Name: value"),
        ("http://127.0.0.1:1", {"headers": {"a": "b\r\nc: d"}}, "line break"),
        ("http://127.0.0.1:1", {"headers": {"Content-Length": "1"}}, "belongs to the transport"),
        ("http://127.0.0.1:1", {"method": "GET / HTTP"}, "not an HTTP method"),
        ("http://127.0.0.1:1", {"body": "absent.json"}, "cannot read absent.json"),
    ],
)
def test_bad_input_names_the_cause(url, options, says):
    with pytest.raises(servemark.InputError, match=says):
        servemark.load(url, **options)


@pytest.mark.parametrize("arguments", [["--help"], ["load", "http://127.0.0.1:1"]])
def test_help_and_plain_loads_import_no_numerical_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "servemark", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "sklearn", "pandas", "numba", "grpc"}


def test_a_mistyped_address_does_not_claim_the_folder(tmp_path):
    with pytest.raises(servemark.ServemarkError, match="refused"):
        servemark.load(f"http://127.0.0.1:{free_ports(1)[0]}", out=tmp_path)
    with http_server.serve() as server:
        servemark.load(server.url, requests=5, out=tmp_path)
    assert len(store.read(tmp_path).trials) == 1


def test_a_json_body_with_a_slip_in_it_is_sent_as_it_is_with_a_warning(tmp_path):
    (tmp_path / "request.json").write_text('{"a": 1,}')
    with http_server.serve() as server:
        done = cli.run("load", server.url, "--body", tmp_path / "request.json", "-n", 1)
    assert "request.json is not valid JSON" in done.stderr
    assert server.requests[0].body == b'{"a": 1,}'


def test_a_terminal_without_unicode_still_gets_the_figures():
    with http_server.serve() as server:
        done = cli.run("load", server.url, "-n", 20, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "20 sent = 20 ok" in done.stdout
    assert "Histogram" in done.stdout
