"""Our side of `servers/inprocess.py`, which times a model without a server."""

import json
from collections.abc import Sequence
from pathlib import Path

from servemark.core.tensors import Tensors
from servemark.servers import exchange, inprocess


def write_inputs(folder: Path, inputs: Sequence[Tensors]) -> None:
    (folder / inprocess.RESULT).unlink(missing_ok=True)
    exchange.write(folder / inprocess.INPUTS, inputs)


def read_median_ms(folder: Path) -> float:
    return float(json.loads((folder / inprocess.RESULT).read_text())["median_ms"])
