"""Runs each load tool on the generator's core, and reads what it did and what it cost."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import peer
from servemark.catalog.protocols import protos
from servemark.hosting import cores, environments

METHOD = "ml.ClusteringService/Predict"
LOCUST = "locust==2.48.0"
_LOCUSTFILE = f"""
from locust import FastHttpUser, task

class User(FastHttpUser):
    @task
    def predict(self):
        self.client.post("/", {peer.JSON_REQUEST!r}, headers={{"content-type": "application/json"}})
"""


@dataclass(frozen=True)
class Task:
    port: int
    grpc: bool
    seconds: int
    concurrency: int = 64
    connections: int = 64


@dataclass(frozen=True)
class Result:
    requests: int
    rps: float
    cpu_s: float
    """Of the whole process, start-up included."""
    peak_bytes: int
    p50_ms: float | None = None
    summary: dict[str, Any] = field(default_factory=dict)


def _run(argv: Sequence[object], files: dict[str, bytes]) -> tuple[str, float, int, str]:
    """Standard output, CPU seconds, peak memory, and what the tool wrote to a file named log."""
    with tempfile.TemporaryDirectory() as folder, cores.pinned(cores.place(1).generator[:1]):
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        with Path(folder, "out").open("w+") as out, Path(folder, "err").open("w+") as err:
            # A child's peak memory starts at its parent's size, so a small program must fork it.
            command = ["time", "--format=%U %S %M", "--output=cost", *map(str, argv)]
            status = subprocess.call(command, cwd=folder, stdout=out, stderr=err)
        if status:
            raise SystemExit(f"{argv[0]} failed: {Path(folder, 'err').read_text()[-2000:]}")
        log = Path(folder, "log")
        user_s, system_s, peak_kib = map(float, Path(folder, "cost").read_text().split())
        text = Path(folder, "out").read_text()
        return (
            text,
            user_s + system_s,
            int(peak_kib * 1024),
            log.read_text() if log.exists() else "",
        )


def _number(pattern: str, text: str) -> float:
    if not (match := re.search(pattern, text)):
        raise SystemExit(f"no {pattern!r} in:\n{text}")
    return float(match[1])


def servemark(task: Task, *options: object, payloads: int = 1, checked: bool = True) -> Result:
    body, reply = (
        (peer.PROTO_REQUEST, peer.PROTO_REPLY)
        if task.grpc
        else (peer.JSON_REQUEST, peer.JSON_REPLY)
    )
    url = (
        f"grpc://127.0.0.1:{task.port}/{METHOD}" if task.grpc else f"http://127.0.0.1:{task.port}/"
    )
    # Bodies of one length that differ in their first number.
    bodies = [
        body[:2] + n.to_bytes(2) + body[4:]
        if task.grpc
        else body.replace(b"12.5", b"%d" % (1000 + n))
        for n in range(payloads)
    ]
    argv: list[object] = [Path(sys.executable).with_name("servemark"), "load", url, "--json"]
    argv += ["--connections", task.connections, *["--expect", "reply"] * checked, *options]
    argv += ["--concurrency", task.concurrency] * ("--rate" not in options)
    argv += ["--duration", task.seconds] * ("--requests" not in options)
    with tempfile.TemporaryDirectory() as folder:
        for number, content in enumerate(bodies):
            Path(folder, str(number)).write_bytes(content)
        text, cpu_s, peak, _ = _run([*argv, "--body", folder], {"reply": reply})
    summary = json.loads(text)
    if summary["verified" if checked else "ok"] != summary["sent"]:
        raise SystemExit(f"not every reply was right:\n{text}")
    return Result(
        summary["ok"], summary["throughput_rps"], cpu_s, peak, summary["latency_ms"]["p50"], summary
    )


def wrk(task: Task) -> Result:
    script = b'wrk.method="POST"; wrk.headers["content-type"]="application/json"; wrk.body=[[%s ]]'
    argv = [
        "wrk",
        "-t1",
        f"-c{task.concurrency}",
        f"-d{task.seconds}",
        "--latency",
        "-s",
        "post.lua",
    ]
    text, cpu_s, peak, _ = _run(
        [*argv, f"http://127.0.0.1:{task.port}/"], {"post.lua": script % peer.JSON_REQUEST}
    )
    p50 = _number(r"50%\s+([\d.]+)", text) / (1000 if re.search(r"50%\s+[\d.]+us", text) else 1)
    return Result(
        int(_number(r"(\d+) requests in", text)),
        _number(r"Requests/sec:\s+(\S+)", text),
        cpu_s,
        peak,
        p50,
    )


def h2load(task: Task) -> Result:
    argv = [
        "h2load",
        f"-D{task.seconds}",
        f"-c{task.connections}",
        f"-m{task.concurrency // task.connections}",
    ]
    argv += ["-d", "body", "-H", "content-type: application/grpc", "-H", "te: trailers"]
    # It gives a median only through a log of every request, which would cost it CPU elsewhere.
    argv += ["--log-file=log"] * (task.concurrency == 1)
    url = f"http://127.0.0.1:{task.port}/{METHOD}"
    text, cpu_s, peak, log = _run([*argv, url], {"body": peer.framed(peer.PROTO_REQUEST)})
    p50 = (
        statistics.median(int(line.split()[2]) for line in log.splitlines()) / 1000 if log else None
    )
    return Result(
        int(_number(r"(\d+) succeeded", text)), _number(r"([\d.]+) req/s", text), cpu_s, peak, p50
    )


def ghz(task: Task) -> Result:
    # Its cheapest path: with JSON, or with templates left on, every call sets up their engine.
    argv: list[object] = [
        "ghz",
        "--insecure",
        "--proto",
        protos.OWN / "clustering.proto",
        "--call",
        METHOD,
    ]
    argv += ["-B", "body", "-c", task.concurrency, "--connections", task.connections, "--cpus", 1]
    argv += ["--disable-template-functions", "--disable-template-data"]
    argv += ["-z", f"{task.seconds}s", "--duration-stop", "wait", f"127.0.0.1:{task.port}"]
    text, cpu_s, peak, _ = _run(
        argv, {"body": bytes([len(peer.PROTO_REQUEST)]) + peer.PROTO_REQUEST}
    )
    return Result(
        int(_number(r"\[OK\]\s+(\d+)", text)), _number(r"Requests/sec:\s+(\S+)", text), cpu_s, peak
    )


def locust(task: Task) -> Result:
    argv: list[object] = [
        environments.provision([], [LOCUST]),
        "-m",
        "locust",
        "--headless",
        "--json",
    ]
    argv += ["-u", task.concurrency, "-r", task.concurrency, "-t", task.seconds]
    text, cpu_s, peak, _ = _run(
        [*argv, "-H", f"http://127.0.0.1:{task.port}"], {"locustfile.py": _LOCUSTFILE.encode()}
    )
    [stats] = json.loads(text)
    requests = stats["num_requests"] - stats["num_failures"]
    return Result(requests, requests / task.seconds, cpu_s, peak)
