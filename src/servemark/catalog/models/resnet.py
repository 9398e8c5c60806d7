"""ResNet-18, an image classifier of ordinary cost. Nothing is fetched until it is needed."""

import io
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from servemark.catalog.models import exporting, local
from servemark.catalog.models.model import Model
from servemark.catalog.models.requirements import pinned
from servemark.catalog.runtimes import RUNTIMES
from servemark.core.errors import ServemarkError
from servemark.core.tensors import Signature, Tensors, TensorSpec

REPOSITORY = "timm/resnet18.a1_in1k"
SIDE = 224
TOLERANCE = 0.05
"""Logits span about 14. This leaves room for a GPU's TF32 arithmetic, and for image libraries
that round a few pixels differently."""
_LOGITS = (TensorSpec("logits", "float32", (-1, 1000)),)
_PIXELS = Signature((TensorSpec("pixels", "float32", (-1, 3, SIDE, SIDE)),), _LOGITS)
_FILES = Signature((TensorSpec("image", "bytes", (-1,)),), _LOGITS)


def built_in(python: Path | None = None) -> Model:
    exports = {name: partial(_export, it, python) for name, it in exporting.GRAPHS.items()}
    tensors = Model(
        "resnet18",
        f"{REPOSITORY} 1",
        _PIXELS,
        exports,
        sample=_sample_pixels,
        reference=partial(_reference, _PIXELS, (), {}, python),
        compare=_compare,
        sameness={"slack": {"logits": TOLERANCE}},
        python=python,
        neural=True,
        prepare=partial(_prepare, (), python),
    )
    requirements, options = (pinned("pillow"),), {"image_side": SIDE}
    files = replace(
        tensors,
        signature=_FILES,
        exports={**exports, "savedmodel": partial(_export, "savedmodel-image", python)},
        sample=_sample_files,
        reference=partial(_reference, _FILES, requirements, options, python),
        options=options,
        requirements=requirements,
        prepare=partial(_prepare, requirements, python),
    )
    return replace(tensors, as_image=files)


def _weights(python: Path | None) -> Path:
    try:
        return exporting.cached_export("resnet", "weights", lambda: REPOSITORY, python)
    except ServemarkError as error:
        raise ServemarkError(
            f"cannot fetch {REPOSITORY} (47 MB) from Hugging Face. Check the network, and "
            f"HF_ENDPOINT if you use a mirror. {str(error).splitlines()[-1]}"
        ) from None


def _export(kind: str, python: Path | None, _folder: Path | None = None) -> Path:
    return exporting.cached_export("resnet", kind, partial(_weights, python), python)


def _prepare(requirements: Sequence[str], python: Path | None) -> None:
    _export("onnx", python)
    if not python:
        RUNTIMES["onnxruntime"].python(requirements)


def _reference(
    signature: Signature,
    requirements: tuple[str, ...],
    options: dict[str, int],
    python: Path | None,
    inputs: Sequence[Tensors],
) -> list[Tensors]:
    graph = _export("onnx", python)
    subject = local.Subject("resnet18", "onnxruntime", graph, requirements, options, python)
    return subject.answer(signature, inputs)


def _picture(rng: np.random.Generator, width: int, height: int) -> Image.Image:
    """Patches of colour under some grain. Plain noise would always get the same class."""
    cells = rng.integers(0, 256, (*rng.integers(2, 24, 2), 3), np.uint8)
    style = Image.Resampling.BICUBIC if rng.random() < 0.5 else Image.Resampling.NEAREST
    smooth = np.asarray(Image.fromarray(cells).resize((width, height), style), np.int16)
    grain = rng.integers(-8, 9, (height, width, 1), np.int16)
    return Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8))


def _sample_pixels(rows: int, seed: int) -> Tensors:
    rng, pixels = np.random.default_rng(seed), np.empty((rows, 3, SIDE, SIDE), np.float32)
    for row in pixels:
        row[:] = np.asarray(_picture(rng, SIDE, SIDE)).transpose(2, 0, 1)
    pixels /= 255
    return {"pixels": pixels}


def _sample_files(rows: int, seed: int) -> Tensors:
    rng, files = np.random.default_rng(seed), np.empty(rows, object)
    for row in range(rows):
        _picture(rng, 500, 375).save(file := io.BytesIO(), "JPEG", quality=85)
        files[row] = file.getvalue()
    return {"image": files}


def _compare(_inputs: Tensors, expected: Tensors, actual: Tensors) -> str | None:
    """The top class must be the same, unless the reference all but ties it with the one given."""
    for row, (right, given) in enumerate(zip(expected["logits"], actual["logits"], strict=True)):
        best, chosen = right.argmax(), given.argmax()
        if right[best] - right[chosen] > TOLERANCE:
            return f"row {row} is of class {best}, but the server said {chosen}"
        if not (gap := abs(given - right).max()) <= TOLERANCE:
            return f"the logits of row {row} are off by {gap:.3g}, over the {TOLERANCE} allowed"
    return None
