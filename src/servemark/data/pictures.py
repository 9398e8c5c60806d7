"""A folder of images, as the files' bytes or as decoded tensors."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from servemark.codec import BadInputError, images
from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.tensors import Array, TensorSpec
from servemark.data.binary import check_unpacked

SUFFIXES = (".jpg", ".jpeg", ".png")
MAX_FILES = 100_000
MAX_FILE_BYTES = 64 * limits.MIB


@dataclass(frozen=True)
class Pictures:
    path: Path
    files: tuple[Path, ...]


def find(path: Path) -> Pictures:
    """Subfolders count too, as datasets keep one for each class. Hidden files do not."""
    if not path.is_dir():
        return Pictures(path, (path,))
    entries = list(islice(path.rglob("*"), MAX_FILES + 1))
    if len(entries) > MAX_FILES:
        raise InputError(f"{path} has more than the limit of {MAX_FILES:,} files. Use a sample.")
    found = sorted(
        entry
        for entry in entries
        if entry.suffix.lower() in SUFFIXES
        and entry.is_file()
        and not any(part.startswith(".") for part in entry.relative_to(path).parts)
    )
    if not found:
        raise InputError(f"{path} holds no JPEG or PNG images. Give such a folder, or a data file.")
    return Pictures(path, tuple(found))


def as_input(pictures: Pictures, spec: TensorSpec) -> Array:
    """Floats run from 0 to 1, and integers from 0 to 255."""
    if spec.dtype == "bytes":
        check_unpacked(pictures.path, sum(file.stat().st_size for file in pictures.files))
        contents = np.array([_content(file) for file in pictures.files], object)
        return contents.reshape(-1, *[1] * len(spec.example_shape))
    match spec.example_shape if spec.dtype not in ("str", "bool", "int8") else ():
        case (1 | 3 as channels, height, width):
            order = (2, 0, 1)
        case (height, width, 1 | 3 as channels):
            order = (0, 1, 2)
        case (height, width):
            channels, order = 1, (0, 1, 2)
        case _:
            raise InputError(f"{pictures.path} holds images, but the model takes {spec}.")
    first = images.open_image(_content(pictures.files[0]))
    sizes = (first.height if height < 0 else height, first.width if width < 0 else width, channels)
    shape = (len(pictures.files), *(sizes[axis] for axis in order))
    check_unpacked(pictures.path, math.prod(shape) * np.dtype(spec.dtype).itemsize)
    tensor = np.empty(shape, spec.dtype)
    for index, file in enumerate(pictures.files):
        with _naming(file):
            pixels = images.decode(files.read_bytes(file, MAX_FILE_BYTES), *sizes)
        tensor[index] = pixels.transpose(order)
    if tensor.dtype.kind == "f":
        tensor /= 255
    return tensor.reshape(shape[: 1 + len(spec.example_shape)])


def _content(file: Path) -> bytes:
    content = files.read_bytes(file, MAX_FILE_BYTES)
    with _naming(file):
        images.open_image(content)
    return content


@contextlib.contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise InputError(f"{file}: {error}. Replace or remove it.") from None
