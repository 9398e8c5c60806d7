"""Whether reading a table grows in step with its size: `python -m benchmarks.reading`."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from servemark.data import delimited

SIZES = (100_000, 1_000_000)
REPETITIONS = 3
_KINDS = ("Private", " State-gov", "", '"Self, or ""other"""', "Flat #4")


def _write(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("id,age,income,score,kind\n")
        for row, (age, income, score, gap) in enumerate(random.random((rows, 4)).tolist()):
            amount = "" if gap < 0.1 else f"{income * 1e5:.2f}"
            mark = "NA" if gap > 0.9 else f"{score:.6f}"
            file.write(f"{row},{int(age * 90)},{amount},{mark},{_KINDS[row % len(_KINDS)]}\n")


def _measure(path: Path) -> tuple[float, float]:
    """Seconds, and the MiB by which the peak passes what the process held before."""
    # Imports that are put off until a first read are no part of the cost of a row.
    delimited.read(path.with_name("10.csv")).numbers(range(4), gaps=True)
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    delimited.read(path).numbers(range(4), gaps=True)
    seconds = time.perf_counter() - start
    # getrusage would give the parent's peak, if that is higher.
    status = Path("/proc/self/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
    return seconds, (peak - before) / 2**20


def _in_fresh_process(path: Path) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, path).result()


def main() -> None:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder, "10.csv"), 10)
        for rows in SIZES:
            path = Path(folder, f"{rows}.csv")
            _write(path, rows)
            seconds, memory = np.median([_in_fresh_process(path) for _ in range(REPETITIONS)], 0)
            results.append((seconds, memory))
            print(f"{rows:>9,} rows: {seconds:.2f} s, {memory:.0f} MiB")
    seconds, memory = np.divide(results[1], results[0])
    print(f"Ten times the rows: {seconds:.1f} times the time, {memory:.1f} times the memory")


if __name__ == "__main__":
    main()
