"""Checks that take too long for the test suite: `python -m benchmarks.hardening -h`."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks import peer
from servemark import results
from servemark.core.errors import InputError
from servemark.records import store
from servemark.records.measured import Trial

SERVEMARK = (sys.executable, "-m", "servemark")
EXPERIMENT = """

inputs = 100
[load]
concurrency = [1, 8, 64]
duration = "200ms"
warmup = 0
[[deployment]]
stack = "tonic"
"""


def _stored(out: Path) -> tuple[Trial, ...]:
    try:
        return store.read(out).trials
    except InputError as error:
        if "holds no results" in str(error):
            return ()
        raise


def kills(folder: Path, count: int) -> None:
    """SIGKILL at seeded moments of one run, which is resumed each time."""
    (folder / "experiment.toml").write_text(f"repeat = {count // 2 + 1}{EXPERIMENT}")
    command, out = [*SERVEMARK, "run", "experiment.toml", "--out", "out"], folder / "out"
    rng, kept = random.Random(0), _stored(out)
    for number in range(count):
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as run:
            # A fifth fall in the start-up. The rest fall among the trials, however slow that was.
            if number % 5:
                next((line for line in run.stderr or () if b"concurrency" in line), None)
            time.sleep(rng.uniform(0, 0.8 if number % 5 else 2))
            tree = psutil.Process(run.pid).children(recursive=True)
            run.kill()
        _, alive = psutil.wait_procs(tree, timeout=15)
        survivors = [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
        now = _stored(out)
        if survivors or now[: len(kept)] != kept:
            raise SystemExit(
                f"kill {number + 1}: survivors {survivors}, {len(kept)} then {len(now)} trials"
            )
        kept = now
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    final = store.read(out)
    whole = len(final.trials) == len(final.experiment.setups) * final.experiment.repeat
    if not whole or final.trials[: len(kept)] != kept:
        raise SystemExit("the last resume lost or missed trials")
    print(
        f"{count} kills: no survivor, {len(kept)} trials intact, all {len(final.trials)} after "
        "resuming"
    )


def soak(folder: Path, seconds: int) -> None:
    """A closed loop against nginx, with replies checked."""
    (folder / "reply").write_bytes(peer.JSON_REPLY)
    with peer.nginx(folder) as nginx:
        options = ["--expect", str(folder / "reply"), "--duration", str(seconds), "--json"]
        command = [*SERVEMARK, "load", f"http://127.0.0.1:{nginx.rest_port}/", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as load:
            watched, began = psutil.Process(load.pid), time.monotonic()
            for share in (0.05, 0.25, 0.5, 0.75, 0.98):
                time.sleep(began + share * seconds - time.monotonic())
                usage = f"{watched.memory_info().rss / 1e6:.1f} MB, {watched.num_fds()} descriptors"
                print(f"at {share * seconds:.0f} s: {usage}", flush=True)
            summary = json.loads(load.communicate()[0])
    print({key: summary[key] for key in ("sent", "verified", "failed", "throughput_rps")})


def report_time(folder: Path, trials: int) -> None:
    """The time to report on a store, and on one with ten times the trials."""
    (folder / "experiment.toml").write_text(f"repeat = 2{EXPERIMENT}")
    subprocess.run(
        [*SERVEMARK, "run", "experiment.toml", "--out", "seed"],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    seed, seconds = store.read(folder / "seed"), []
    for count in (trials, 10 * trials):
        out, copies = folder / str(count), count // len(seed.trials)
        more = [
            replace(
                trial,
                setup=replace(
                    trial.setup,
                    load=replace(
                        trial.setup.load, concurrency=100 * n + (trial.setup.load.concurrency or 0)
                    ),
                ),
            )
            for n in range(copies)
            for trial in seed.trials
        ]
        experiment = replace(seed.experiment, setups=tuple(dict.fromkeys(t.setup for t in more)))
        with store.writing(out, experiment, seed.machine) as writer:
            for trial in more:
                writer.save(trial)
        results.write_html(
            folder / "seed", results.overview(folder / "seed")
        )  # Loads the libraries.
        began = time.perf_counter()
        results.write_html(out, results.overview(out))
        seconds.append(time.perf_counter() - began)
        print(f"{len(more)} trials: {seconds[-1]:.2f} s")
    print(f"ratio {seconds[1] / seconds[0]:.1f}")


def main() -> None:
    checks = {"kills": (kills, 50), "soak": (soak, 1200), "store": (report_time, 96)}
    parser = argparse.ArgumentParser("python -m benchmarks.hardening")
    parser.add_argument("check", choices=checks)
    parser.add_argument("size", type=int, nargs="?", help="kills, seconds or trials")
    options = parser.parse_args()
    check, size = checks[options.check]
    with tempfile.TemporaryDirectory() as folder:
        check(Path(folder), options.size or size)


if __name__ == "__main__":
    main()
