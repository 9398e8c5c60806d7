"""A model that costs next to nothing, so that a trial measures the protocol and the stack alone."""

from pathlib import Path

import numpy as np

from servemark.catalog.models.model import Model
from servemark.codec import checksum
from servemark.core.tensors import Signature, Tensors, TensorSpec

_SIGNATURE = Signature(
    (TensorSpec("values", "float32", (-1, 4)),), (TensorSpec("checksum", "int32", (1,)),)
)


def built_in(python: Path | None = None) -> Model:
    return Model(
        "checksum",
        "checksum-1",
        _SIGNATURE,
        {"function": lambda _: Path(checksum.__file__)},
        sample=_sample,
        reference=lambda inputs: [{"checksum": checksum.predict(it["values"])} for it in inputs],
        compare=_compare,
        options={"reads_only": True},
        python=python,
    )


def _sample(rows: int, seed: int) -> Tensors:
    return {"values": np.random.default_rng(seed).standard_normal((rows, 4), np.float32)}


def _compare(_inputs: Tensors, expected: Tensors, actual: Tensors) -> str | None:
    right, given = expected["checksum"][0], actual["checksum"][0]
    return None if right == given else f"the checksum is {right}, but the server said {given}"
