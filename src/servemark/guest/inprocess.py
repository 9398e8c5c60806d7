"""Times the model with no server around it: the part of a request's latency that no stack can save.

`inprocess.py INPUTS RESULT`, in a bundle, writes the median milliseconds of a call.
"""

import statistics
import sys
import time
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from servemark.codec import Tensors, exchange
from servemark.guest import config, runtimes

WARMUP_S, MEASURE_S = 0.1, 0.4
FEWEST_CALLS = 3
"""TorchScript optimises itself during its first two calls."""


def _durations(predict: runtimes.Predict, inputs: Sequence[Tensors], seconds: float) -> list[float]:
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    for tensors in cycle(inputs):
        began = time.perf_counter()
        if began > deadline and len(durations) >= FEWEST_CALLS:
            break
        predict(tensors)
        durations.append(time.perf_counter() - began)
    return durations


def main(inputs_file: Path, result: Path) -> None:
    predict, inputs = runtimes.load(config.read()), exchange.read(inputs_file)
    predict(inputs[0])  # Compilation is no part of the warm-up's time.
    _durations(predict, inputs, WARMUP_S)
    result.write_text(str(1000 * statistics.median(_durations(predict, inputs, MEASURE_S))))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
