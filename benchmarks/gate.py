"""How often `compare` is wrong, on simulated runs: `python -m benchmarks.gate`."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from servemark.analysis import gate
from servemark.analysis.judging import Limits, Pair, judge
from servemark.report import markdown
from servemark.report.document import Row, Table

RUNS = 1000
NOISES = {
    "2%, 12 comparisons": [0.02] * 12,
    "5%, 1 comparison": [0.05],
    "5%, 12 comparisons": [0.05] * 12,
    "15%, 12 comparisons": [0.15] * 12,
    "15% in 1 and 2% in 11": [0.15] + [0.02] * 11,
    "15% in 6 and 5% in 6": [0.15] * 6 + [0.05] * 6,
    "10% in 1 and 5% in 3": [0.1] + [0.05] * 3,
}
"""The standard deviation of one repetition, for each comparison."""


def verdicts(
    noises: Sequence[float], repetitions: int, slowdown: float, threshold: float, runs: int = RUNS
) -> dict[str, float]:
    """The share of each verdict, when the first deployment's throughput falls by `slowdown`."""
    rng, limits, found = np.random.default_rng(0), Limits(threshold), Counter[str]()
    for _ in range(runs):
        rates = rng.lognormal(0, np.reshape(noises, (-1, 1, 1)), (len(noises), 2, repetitions))
        rates[0, 1] *= 1 - slowdown
        pairs = [Pair(str(n), "throughput_rps", *sides) for n, sides in enumerate(rates.tolist())]
        found[gate.Comparison(limits, judge(pairs, limits)).verdict] += 1
    return {verdict: found[verdict] / runs for verdict in ("failed", "inconclusive", "passed")}


def _row(name: str, repetitions: int) -> Row:
    same, strictest, slower = (
        verdicts(NOISES[name], repetitions, *case) for case in ((0, 0.1), (0, 0), (0.2, 0.1))
    )
    shares = {
        ">Same: failed": same["failed"],
        ">Same: failed at 0%": strictest["failed"],
        ">Same: passed": same["passed"],
        ">Slower: failed": slower["failed"],
        ">Slower: inconclusive": slower["inconclusive"],
        ">Slower: passed": slower["passed"],
    }
    return {"Noise": name, ">Each": repetitions, **{k: f"{v:.1%}" for k, v in shares.items()}}


if __name__ == "__main__":
    rows = [_row(name, 3) for name in NOISES]
    rows += [_row("2%, 12 comparisons", 5), _row("5%, 12 comparisons", 10)]
    print(markdown.table(Table.of("", rows)))
