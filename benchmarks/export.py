"""Is an export as fast as the report said? `python -m benchmarks.export RESULTS_OF_TUNE`.

It exports, moves the folder, and loads a fresh `serve` several times, on the cores, with the
inputs and under the load of the race's final.
"""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from servemark import results
from servemark.analysis.choice import choose
from servemark.analysis.finding import interval
from servemark.analysis.intervals import estimate
from servemark.core import units
from servemark.core.wire import parse_url
from servemark.experiment import keeping
from servemark.hosting import cores
from servemark.measure.server import Server
from servemark.measure.trial import measure
from servemark.records.measurement import merge
from servemark.shipping import exporting, proving

REPETITIONS, SECONDS = 7, 5.0


def main(source: Path) -> None:
    cell = choose(results.overview(source), None).loaded
    assert cell
    reported, sample = cell.estimate(), cell.trials[0].sample
    assert reported and sample
    deployment, load = cell.setup.deployment, replace(cell.setup.load, duration_s=SECONDS)
    workload = proving.workload(
        deployment, cell.setup.protocol, *keeping.read_sample(source, sample)
    )
    placement, rates, starts = cores.place(deployment.cores), [], []
    with tempfile.TemporaryDirectory() as work:
        exporting.export(source, Path(work, "first"), None)
        serve = Path(work, "first").rename(Path(work, "moved")) / "serve"
        subprocess.run([sys.executable, serve, "--install"], check=True)
        for _ in range(REPETITIONS):
            began = time.monotonic()
            with cores.pinned(placement.server):
                process = subprocess.Popen(
                    [sys.executable, serve, "--port=0"], stdout=subprocess.PIPE, text=True
                )
            with process:
                try:
                    assert process.stdout
                    line = next(it for it in process.stdout if it.startswith("serves "))
                    starts.append(time.monotonic() - began)
                    endpoints = {workload.transport: [parse_url(line.split()[-1])]}
                    server = Server(deployment, endpoints, pids=[process.pid], placement=placement)
                    trial = measure(server, workload, load)
                finally:
                    process.terminate()
            assert trial.status == "ok", trial.reason
            rates.append(merge(trial.measurements).throughput_rps)
            busy = " (busy machine)" * bool(trial.contention and trial.contention.busy)
            print(f"{units.figure(rates[-1])} req/s{busy}", file=sys.stderr)
    found = estimate(rates)
    print(f"{cell.name} over {cell.setup.protocol}, {load.label}")
    print(f"reported: {units.figure(reported.value)} req/s ({interval(reported)})")
    print(f"exported: {units.figure(found.value)} req/s ({interval(found)})")
    if reported.bounds:
        print(f"That is {'outside' if reported.clear_of(found.value) else 'within'} the interval.")
    print(f"ready in {units.duration(estimate(starts).value)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
