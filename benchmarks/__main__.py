"""Every comparison runs its tools in alternation, and prints a Markdown table."""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks import peer, streams, tools
from benchmarks.tools import Result, Task
from servemark.analysis.intervals import estimate
from servemark.catalog.models import open_model
from servemark.catalog.protocols import PROTOCOLS
from servemark.core.units import figure
from servemark.experiment import deploying, provisioning
from servemark.experiment.starting import server_of
from servemark.hosting import cores
from servemark.measure import verify
from servemark.measure.encoding import encode
from servemark.measure.pool import Pool
from servemark.records.planned import Deployment
from servemark.report import markdown
from servemark.report.document import Table, bounds, centre

Tools = Mapping[str, Callable[[], Result]]


@dataclass(frozen=True)
class Bench:
    rest: Task
    grpc: Task
    rounds: int

    def compare(
        self, label: str, runs: Tools, score: Callable[[Result], float]
    ) -> Iterator[list[str]]:
        """A row for each tool against the first. Each round's ratio is taken within that round."""
        runs = {name: run for name, run in runs.items() if name != "ghz" or shutil.which("ghz")}
        scores: dict[str, list[float]] = {name: [] for name in runs}
        for number in range(self.rounds):
            for name in list(runs)[:: -1 if number % 2 else 1]:
                scores[name].append(score(runs[name]()))
        ours, *others = scores
        for name in others:
            ratio = estimate([a / b for a, b in zip(scores[ours], scores[name], strict=True)])
            both = (figure(estimate(scores[key]).value) for key in (ours, name))
            yield [label, name, *both, centre(ratio), bounds(ratio)]


_COLUMNS = ("Case", "Against", ">Ours", ">Theirs", ">Ratio", ">95% interval")


def _per_cpu_second(result: Result) -> float:
    return result.requests / result.cpu_s


def _each(task: Task, *names: str) -> Tools:
    return {name: partial(getattr(tools, name), task) for name in ("servemark", *names)}


def rest(bench: Bench) -> Table:
    rows = bench.compare(
        "REST, 64 connections", _each(bench.rest, "wrk", "locust"), _per_cpu_second
    )
    return Table("Requests per generator CPU-second, 64 in flight", _COLUMNS, list(rows))


def grpc(bench: Bench) -> Table:
    rows: list[list[str]] = []
    for connections in (1, 64):
        runs = _each(replace(bench.grpc, connections=connections), "h2load", "ghz")
        rows += bench.compare(
            f"gRPC, {connections} x {64 // connections} streams", runs, _per_cpu_second
        )
    return Table("Requests per generator CPU-second, 64 in flight", _COLUMNS, rows)


def latency(bench: Bench) -> Table:
    rows: list[list[str]] = []
    for label, task, rival in (("REST", bench.rest, "wrk"), ("gRPC", bench.grpc, "h2load")):
        runs = _each(replace(task, concurrency=1, connections=1, seconds=2), rival)
        rows += bench.compare(label, runs, lambda result: 1000 * (result.p50_ms or 0))
    return Table("Median latency at concurrency 1, in microseconds", _COLUMNS, rows)


def payloads(bench: Bench) -> Table:
    rows: list[list[str]] = []
    for label, task in (("REST", bench.rest), ("gRPC", bench.grpc)):
        runs = {f"{n} payload": partial(tools.servemark, task, payloads=n) for n in (1000, 1)}
        rows += bench.compare(
            f"{label}, 1,000 payloads",
            runs,
            lambda r: 1e6 * r.summary["generator"]["cpu_s"] / r.requests,
        )
    return Table("Engine CPU per request, in microseconds", _COLUMNS, rows)


def pacing(bench: Bench) -> Table:
    rows = []
    for label, task in (("REST", bench.rest), ("gRPC", replace(bench.grpc, connections=4))):
        results = (tools.servemark(task, "--rate", 10_000) for _ in range(bench.rounds))
        lags = [1000 * result.summary["generator"]["lag_p99_ms"] for result in results]
        rows.append([label, figure(statistics.median(lags)), figure(max(lags))])
    return Table(
        "p99 lag behind a schedule of 10,000 req/s, in microseconds",
        ("Case", ">Median run", ">Worst run"),
        rows,
    )


def memory(bench: Bench) -> Table:
    task = replace(bench.grpc, connections=1)
    peaks = {
        n: tools.servemark(task, "--requests", n).peak_bytes / 1e6 for n in (500_000, 5_000_000)
    }
    return Table(
        "Peak memory", (">Requests", ">MB"), [[f"{n:,}", figure(mb)] for n, mb in peaks.items()]
    )


def agreement(bench: Bench) -> Table:
    model = open_model("kmeans")
    rows: list[list[str]] = []
    inputs = [model.sample(1, 0)]
    probe = encode(model, PROTOCOLS["clustering-grpc"], "", Pool(inputs, model.reference(inputs)))
    for stack, runtime in (("grpcio", "sklearn"), ("grpcio", "linfa"), ("tonic", "linfa")):
        deployment = Deployment(f"{runtime} + {stack}", stack, runtime)
        with tempfile.TemporaryDirectory() as folder:
            artifacts, log = provisioning.Artifacts(model, Path(folder)), Path(folder, "log")
            with deploying.host(
                deployment, artifacts, ["clustering-grpc"], log, cores.place(1).server
            ) as hosted:
                verify.await_ready(server_of(hosted), probe)
                task = replace(bench.grpc, port=hosted.endpoints["grpc"][0].port, connections=4)
                runs: Tools = {
                    **_each(task, "h2load", "ghz"),
                    "servemark": partial(tools.servemark, task, checked=False),
                }
                rows += bench.compare(deployment.name, runs, lambda result: result.rps)
    return Table("Requests per second that each tool reports", _COLUMNS, rows)


def llm(bench: Bench) -> Table:
    return streams.beside_peers(bench.rounds)


def thousand(_: Bench) -> Table:
    return streams.thousand()


def main() -> None:
    every = (rest, grpc, latency, payloads, pacing, memory, agreement, llm, thousand)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not cores.place(1).server:
        raise SystemExit("This needs Linux and two cores: one for the server and one for the tool.")
    if not shutil.which("ghz"):
        print("ghz is not on PATH, so it is left out.\n")
    with tempfile.TemporaryDirectory() as folder, peer.nginx(Path(folder)) as nginx:
        tasks = (
            Task(nginx.rest_port, False, options.seconds),
            Task(nginx.grpc_port, True, options.seconds),
        )
        for name in options.only or parts:
            table = parts[name](Bench(*tasks, options.rounds))
            print(f"{table.title}\n\n{markdown.table(table)}\n", flush=True)


main()
