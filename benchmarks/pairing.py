"""What taking turns does to a ratio's interval: `python -m benchmarks.pairing [--real]`."""

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from servemark import results, run
from servemark.analysis.cells import ratio_of
from servemark.analysis.intervals import Estimate, estimate, ratio
from servemark.measure import rounds
from servemark.measure.trial import in_turns
from servemark.records.load import Load

TRUTH, REPEAT, START_S, LATENCY_S, STEP_S = 1.3, 3, 3.0, 0.005, 0.02
LOAD = Load(16, duration_s=10.0, warmup_s=2.0)


@dataclass(frozen=True)
class Noise:
    """Standard deviations of the logarithm of speed."""

    drift: float
    drift_s: float
    """How long the machine takes to forget its speed."""
    jitter: float
    """Of one second, apart from the drift."""
    instance: float
    """Between one start of a server and the next."""


NOISES = {
    "slow drift": Noise(0.2, 60, 0.03, 0.01),
    "drift": Noise(0.2, 10, 0.03, 0.01),
    "quick drift": Noise(0.2, 2, 0.03, 0.01),
    "no drift": Noise(0, 10, 0.03, 0.01),
}


class Machine:
    def __init__(self, noise: Noise, rng: np.random.Generator) -> None:
        from scipy.signal import lfilter

        kept, steps = math.exp(-STEP_S / noise.drift_s), 6000
        shocks = rng.normal(0, noise.drift, steps) * math.sqrt(1 - kept**2)
        shocks[0] = rng.normal(0, noise.drift)
        self._speed = np.exp(lfilter([1], [1, -kept], shocks))
        self._noise, self._rng, self.now = noise, rng, 0.0

    def serve(self, load: Load, after_s: float) -> float:
        """The mean speed in the load's window."""
        seconds = load.duration_s or 0
        first = round((self.now + load.warmup_s) / STEP_S)
        self.now += load.warmup_s + seconds + after_s
        jitter = self._rng.normal(0, self._noise.jitter / math.sqrt(seconds))
        return float(self._speed[first : first + round(seconds / STEP_S)].mean() * (1 + jitter))

    def start(self) -> float:
        self.now += START_S
        return math.exp(self._rng.normal(0, self._noise.instance))


def one_after_another(machine: Machine, rng: np.random.Generator) -> Estimate:
    rates: list[list[float]] = [[], []]
    for _ in range(REPEAT):
        for side in rng.permutation(2):
            rates[side].append((TRUTH, 1)[side] * machine.start() * machine.serve(LOAD, 0))
    return ratio(rates[0], rates[1])


def taking_turns(machine: Machine, rng: np.random.Generator) -> Estimate:
    """With a shorter window, which pays for each round's settling and draining."""
    after_s = LATENCY_S + 0.015
    [each, *_] = rounds.cut(LOAD, LATENCY_S)
    paid = rounds.ROUND_S / (rounds.ROUND_S + each.warmup_s + after_s)
    loads = rounds.cut(replace(LOAD, duration_s=paid * (LOAD.duration_s or 0)), LATENCY_S)

    def trial(speed: float) -> Generator[float, None, Any]:
        machine.now, speeds = machine.now + LOAD.warmup_s, []
        for index, load in enumerate(loads):
            yield (index + 0.5) / len(loads)
            speeds.append(speed * machine.serve(load, after_s))
        return statistics.fmean(speeds)

    ratios = []
    for _ in range(REPEAT):
        order = rng.permutation(2)
        rates: list[Any] = in_turns([trial((TRUTH, 1)[side] * machine.start()) for side in order])
        ratios.append(rates[order[0]] / rates[order[1]])
    return estimate(ratios)


def width(found: Estimate) -> float:
    assert found.low and found.high
    return math.log(found.high / found.low)


def simulate(noise: Noise, runs: int) -> dict[str, tuple[float, float, float]]:
    """For each way: the mean width of the interval, its coverage, and the wall time."""
    rng, found = np.random.default_rng(0), {}
    for way in (one_after_another, taking_turns):
        machines = [Machine(noise, rng) for _ in range(runs)]
        ratios = [way(machine, rng) for machine in machines]
        covered = statistics.fmean(not it.clear_of(TRUTH) for it in ratios)
        found[way.__name__] = statistics.fmean(map(width, ratios)), covered, machines[0].now
    return found


def real(runs: int) -> None:
    """FastAPI against grpcio, each way in turn."""
    text = '[load]\nconcurrency = 16\nwarmup = "500ms"\nduration = "{}s"\n'
    for stack, protocol in (("fastapi", "oip-binary"), ("grpcio", "oip-grpc")):
        text += f'[[deployment]]\nstack = "{stack}"\nruntime = "linfa"\nprotocol = "{protocol}"\n'
    for _ in range(runs):
        for together, seconds in ((1, 4), (2, 3.25)):
            with tempfile.TemporaryDirectory() as folder:
                file, began = Path(folder, "pair.toml"), time.monotonic()
                file.write_text(f"together = {together}\n{text.format(seconds)}")
                top, bottom = results.overview(
                    run(file, out=Path(folder, "out"), quiet=True).path
                ).cells
            found = ratio_of(top, bottom)
            alone = ", ".join(
                " ".join(
                    f"{key} {cell.centre(key):.2f}" for key in ("throughput_rps", "p50", "p99")
                )
                for cell in (top, bottom)
            )
            print(
                f"together = {together}: {found.value:.3f}x, width {width(found):.3f}, "
                f"in {time.monotonic() - began:.0f} s; {alone}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pairing")
    parser.add_argument("--real", type=int, metavar="RUNS", help="measure real servers instead")
    if runs := parser.parse_args().real:
        return real(runs)
    for name, noise in NOISES.items():
        (before, covered, before_s), (after, paired, after_s) = simulate(noise, 2000).values()
        print(
            f"{name}: width {before:.3f} to {after:.3f} ({after / before:.2f}), "
            f"coverage {covered:.1%} to {paired:.1%}, {before_s:.0f} s to {after_s:.0f} s"
        )
    return None


if __name__ == "__main__":
    main()
