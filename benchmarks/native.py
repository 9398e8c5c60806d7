"""The native ONNX server: `python -m benchmarks.native [speed | soak]`.

`speed` sets it beside FastAPI on one small graph. `soak` loads it for long and follows its memory.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from itertools import cycle, product
from pathlib import Path

import numpy as np
import onnx
import psutil

from servemark import results, run
from servemark.analysis.cells import Cell, ratio_of
from servemark.analysis.intervals import Estimate
from servemark.catalog.models import open_model
from servemark.catalog.protocols import PROTOCOLS
from servemark.catalog.stacks import STACKS
from servemark.core import units
from servemark.experiment import deploying, provisioning
from servemark.experiment.starting import server_of
from servemark.hosting import cores
from servemark.measure import pool, verify
from servemark.measure.encoding import encode
from servemark.records.load import Load
from servemark.records.measurement import merge
from servemark.records.planned import Deployment

SPEEDUP, COST_US, BUSY = 8, 50, 32
FLAT = 0.05
"""Memory is flat if its peak in the last third is within this share of that in the second. Between
peaks it follows the size of the requests, and when the allocators give pages back."""

_SMALL = """small (float[n, 10] x) => (float[n, 3] p) {{
    w = Constant<value = float[10, 3] {{{weights}}}>()
    scores = MatMul(x, w)
    p = Softmax(scores)
}}"""
_MIXED = """g (float[n, 10] x, string[n] plan) => (float[n, 10] p, int64[n] code, string[n] same) {
    p = Softmax(x)
    code = ai.onnx.ml.LabelEncoder<keys_strings = ["basic", "pro"], values_int64s = [1, 2]>(plan)
    same = Identity(plan)
}"""
_EXPERIMENT = """
model = "model.onnx"
repeat = {repeat}
inputs = 1000
load = {{ concurrency = [1, {busy}], duration = "{seconds}s", warmup = "500ms" }}
deployment = [{{ stack = "fastapi", protocol = "oip-json" }}, {{ stack = "tonic" }}]
"""


def _save(graph: str, folder: Path) -> Path:
    opsets = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 2]>'
    onnx.save(onnx.parser.parse_model(opsets + graph), folder / "model.onnx")
    return folder / "model.onnx"


def _shown(found: Estimate, scale: float = 1) -> str:
    interval = "-".join(f"{scale * it:.1f}" for it in found.bounds or ())
    return f"{scale * found.value:.1f}" + f" ({interval})" * bool(interval)


def speed(folder: Path, repeat: int, seconds: float) -> bool:
    """The two take turns in short rounds, on one core, without batching."""
    weights = ", ".join(map(str, np.random.default_rng(0).normal(size=30).round(3)))
    _save(_SMALL.format(weights=weights), folder)
    (folder / "speed.toml").write_text(
        _EXPERIMENT.format(repeat=repeat, busy=BUSY, seconds=seconds)
    )
    cells: dict[tuple[str, str, int | None], Cell] = {
        (it.setup.deployment.stack, it.setup.protocol, it.setup.load.concurrency): it
        for it in results.overview(run(folder / "speed.toml", out=folder / "out").path).cells
    }
    print("Stack, protocol, concurrency | req/s | CPU µs a request | p50 ms | over FastAPI | flags")
    for (stack, protocol, level), cell in sorted(cells.items()):
        cost = cell.estimate("cpu_ms_per_request")
        over = ratio_of(cell, cells["fastapi", "oip-json", level])
        print(
            f"{stack}, {protocol}, {level} | {cell.centre():,.0f} | {cost and _shown(cost, 1000)}"
            f" | {cell.centre('p50'):.3f} | {_shown(over)} | {', '.join(cell.flags)}"
        )
    gain = ratio_of(cells["tonic", "oip-json", BUSY], cells["fastapi", "oip-json", BUSY])
    cost_us = 1000 * cells["tonic", "oip-grpc", BUSY].centre("cpu_ms_per_request")
    print(f"Over FastAPI, both with JSON: {_shown(gain)}x, against a target of {SPEEDUP}x.")
    print(f"Over gRPC: {cost_us:.1f} µs of CPU, the model's included, against at most {COST_US}.")
    faultless = not any(cell.errors or cell.failed for cell in cells.values())
    return faultless and gain.value >= SPEEDUP and 0 < cost_us <= COST_US


def soak(folder: Path, seconds: float) -> bool:
    """Every protocol and three batch sizes in turn, each on new connections, with a spell of bad
    requests and one of calls that are abandoned."""
    model = open_model(str(_save(_MIXED, folder)))
    deployment = Deployment("soak", "tonic", "onnxruntime", workers=2, max_batch=16)
    protocols, placement = STACKS["tonic"].speaks(deployment.runtime), cores.place(1)
    pools = [pool.answered(model, None, rows, 100, seed=rows) for rows in (1, 7, 200)]
    workloads = [encode(model, PROTOCOLS[p], "model", it) for it, p in product(pools, protocols)]
    usual, spells = Load(64, duration_s=1.0, warmup_s=0.0), []
    for workload in workloads:
        cut = [replace(it, body=it.body[:-3]) for it in workload.requests]
        spells += [
            (workload, usual, True),
            (replace(workload, requests=cut), replace(usual, duration_s=0.1), False),
            (workload, replace(usual, duration_s=0.1, timeout_s=0.001), False),
        ]
    artifacts, log = provisioning.Artifacts(model, folder), folder / "log"
    with deploying.host(deployment, artifacts, protocols, log, placement.server) as hosted:
        server = replace(server_of(hosted), placement=placement)
        verify.await_ready(server, workloads[0])
        [process] = psutil.Process(hosted.processes[0].guardian.pid).children()
        began, resident, sent, faults = time.monotonic(), [], 0, 0
        for workload, load, is_good in cycle(spells):
            if time.monotonic() - began > seconds:
                break
            seen = merge(server.send(workload, load, workload.judge if is_good else None, None))
            sent, faults = sent + seen.sent, faults + (seen.sent - seen.ok) * is_good
            resident.append(process.memory_info().rss)
        files = process.num_fds()
    print(f"{sent:,} requests, and {faults:,} good ones failed or were answered wrongly.")
    tenths = np.array_split(resident, min(10, len(resident)))
    for name, figure in (("Lowest", np.min), ("Median", np.median), ("Peak", np.max)):
        sizes = ", ".join(units.size(int(figure(it))) for it in tenths)
        print(f"{name} resident memory in each tenth: {sizes}.")
    _, middle, last = (int(it.max()) for it in np.array_split(resident, 3))
    print(f"Peak of the last third over the second: {last / middle - 1:+.1%}, against {FLAT:.0%}.")
    print(f"Open files at the end: {files}.")
    return not faults and last <= (1 + FLAT) * middle


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.native")
    parser.add_argument("what", nargs="?", choices=("speed", "soak"), default="speed")
    parser.add_argument("--duration", help="of each trial (3s), or of the soak (10m)")
    parser.add_argument("--repeat", type=int, default=3)
    chosen = parser.parse_args()
    seconds = units.parse_duration(chosen.duration or {"speed": "3s", "soak": "10m"}[chosen.what])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        met = (
            soak(folder, seconds)
            if chosen.what == "soak"
            else speed(folder, chosen.repeat, seconds)
        )
    print("The targets are met." if met else "A target is missed.")
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
