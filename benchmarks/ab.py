"""How often `ab` is wrong, on simulated rounds: `python -m benchmarks.ab`."""

from collections import Counter

import numpy as np

from servemark.analysis import pairing
from servemark.analysis.gate import NO_ANSWERS
from servemark.analysis.judging import Limits
from servemark.records.histogram import Histogram, pack
from servemark.records.load import Load
from servemark.records.measured import Trial
from servemark.records.measurement import Credit, Measurement
from servemark.records.planned import Deployment, Setup
from servemark.report import markdown
from servemark.report.document import Row, Table

RUNS = 200
DRIFT, OWN_NOISE = 0.05, 0.02
"""The machine's speed wanders so far from one pair of rounds to the next, and each round strays."""
SETUP = Setup(Deployment("ab", "endpoint", "unknown"), "http", "body", 1, Load(1, duration_s=1))


def _round(seconds: np.ndarray) -> Trial:
    # In buckets of a per cent, which keeps the simulation quick.
    ns = np.exp(np.log(seconds * 1e9).round(2)).astype(int).tolist()
    count = len(ns)
    seen = Measurement(
        window_s=sum(ns) / 1e9,
        sent=count,
        ok=count,
        credited=Credit(count, 0),
        latency_by_group=(Histogram(pack(Counter(ns)), count, sum(ns), min(ns), max(ns)),),
    )
    return Trial(SETUP, 0, "ok", measurements=(seen,))


def verdicts(
    rounds: int, replies: int, spread: float, slowdown: float, threshold: float, runs: int = RUNS
) -> dict[str, float]:
    """The share of each verdict, when B's replies take longer by `slowdown`."""
    rng, found = np.random.default_rng(0), Counter[str]()
    for _ in range(runs):
        machine = np.exp(rng.normal(0, DRIFT, (rounds, 1)).cumsum(axis=0))
        seconds = 0.01 * machine * rng.lognormal(0, OWN_NOISE, (2, rounds, 1))
        seconds = seconds * rng.lognormal(0, spread, (2, rounds, replies))
        seconds[1] *= 1 + slowdown
        a, b = (pairing.Side(list(map(_round, side))) for side in seconds)
        found[pairing.compare(a, b, SETUP.load, Limits(threshold), NO_ANSWERS).verdict] += 1
    return {verdict: found[verdict] / runs for verdict in ("failed", "inconclusive", "passed")}


def _row(rounds: int, replies: int, spread: float) -> Row:
    same, strictest, slower = (
        verdicts(rounds, replies, spread, *case) for case in ((0, 0.1), (0, 0), (0.2, 0.1))
    )
    shares = {
        ">Unchanged: false alarm": same["failed"],
        ">With --fail-over 0%": strictest["failed"],
        ">Unchanged: passed": same["passed"],
        ">Slower: caught": slower["failed"],
        ">Slower: missed": slower["passed"],
    }
    size: Row = {">Rounds": rounds, ">Replies in each": replies, ">Spread": f"{spread:.0%}"}
    return {**size, **{name: f"{share:.1%}" for name, share in shares.items()}}


if __name__ == "__main__":
    cases = ((20, 500, 0.3), (20, 50, 0.1), (6, 50, 0.1), (6, 5, 0.3))
    print(markdown.table(Table.of("", [_row(*case) for case in cases])))
