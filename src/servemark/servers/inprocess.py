"""Times the model with no server around it: the part of a request's latency that no stack can save.

Run in a server's folder and environment. Reads INPUTS there, and writes RESULT.
"""

import json
import statistics
import time
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from . import config, exchange, runtimes

INPUTS = "inprocess-inputs.pickle"
RESULT = "inprocess-result.json"
WARMUP_S, MEASURE_S = 0.1, 0.4
FEWEST_CALLS = 3
"""TorchScript optimises itself during its first two calls."""


def _durations(
    predict: runtimes.Predict, inputs: Sequence[runtimes.Tensors], seconds: float
) -> list[float]:
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    for tensors in cycle(inputs):
        began = time.perf_counter()
        if began > deadline and len(durations) >= FEWEST_CALLS:
            break
        predict(tensors)
        durations.append(time.perf_counter() - began)
    return durations


def main() -> None:
    settings = config.read()
    folder = Path(settings.folder)
    predict, inputs = runtimes.load(settings), exchange.read(folder / INPUTS)
    predict(inputs[0])  # Compilation is no part of the warm-up's time.
    _durations(predict, inputs, WARMUP_S)
    durations = _durations(predict, inputs, MEASURE_S)
    result = {"median_ms": 1000 * statistics.median(durations), "calls": len(durations)}
    (folder / RESULT).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
