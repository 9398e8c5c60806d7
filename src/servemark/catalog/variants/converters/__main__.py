"""Converts one model: `python -m ...converters FOLDER`. `variants/converting.py` is the other side.

It writes model.onnx into the folder, or else failure.txt.
"""

import importlib
import json
import sys
import warnings
from pathlib import Path

from servemark.catalog.variants.converters import UnconvertibleError
from servemark.codec import exchange
from servemark.guest.config import Config


def _convert(folder: Path, config: Config, converter: str | None, int8: bool) -> None:
    """With no converter, the model is a graph already."""
    from servemark.catalog.variants.converters import quantising

    source, target = Path(config.artifact), folder / "model.onnx"
    examples = exchange.read(folder / "examples")
    if converter:
        importlib.import_module(f".{converter}", __package__).write(config, examples, target, int8)
        source = target
    if int8:
        quantising.quantise(source, target, examples)


def main(folder: Path) -> None:
    task = json.loads((folder / "task.json").read_text())
    # Last, so that the model's own libraries are the ones that it gets.
    sys.path += task["path"]
    warnings.simplefilter("ignore")
    try:
        _convert(folder, Config(**task["config"]), task["converter"], task["int8"])
    except UnconvertibleError as error:
        (folder / "failure.txt").write_text(str(error), "utf-8")
    except Exception as error:  # A library may raise anything at all.
        cause = error.__cause__ or error
        said = " ".join(str(cause).split())[:300]
        (folder / "failure.txt").write_text(f"{type(cause).__name__}: {said}", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
