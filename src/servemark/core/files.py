"""Reading users' files within limits, and writing without risk to what is there."""

import json
import os
import re
from itertools import accumulate
from pathlib import Path
from typing import Any

from servemark.core import limits
from servemark.core.errors import InputError

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def check_size(path: Path, limit: int) -> None:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if size > limit:
        raise _too_large(path, limit)


def _too_large(path: Path, limit: int) -> InputError:
    return InputError(f"{path} is over the limit of {limit // limits.MIB:,} MiB for such a file.")


def read_bytes(path: Path, limit: int) -> bytes:
    check_size(path, limit)
    content = bytearray()
    try:
        with path.open("rb") as file:
            # A pipe or a device reports no size.
            while len(content) <= limit and (block := file.read(limits.MIB)):
                content += block
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if len(content) > limit:
        raise _too_large(path, limit)
    return bytes(content)


def read_text(path: Path, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_json(path: Path, limit: int = limits.TEXT_DATA_BYTES) -> Any:
    return parse_json(read_bytes(path, limit), str(path))


def parse_json(content: bytes, source: str) -> Any:
    brackets = _STRING.sub(b"", content).translate(None, _NOT_BRACKETS)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    if any(depth > limits.NESTING for depth in depths):
        raise InputError(f"{source} nests deeper than the limit of {limits.NESTING} levels.")
    try:
        return json.loads(content)
    except ValueError as error:
        raise InputError(f"{source} is not valid JSON: {error}.") from None


def write_atomically(path: Path, content: bytes) -> None:
    """The file holds either what it held before or all of `content`, whatever happens."""
    if path.is_char_device() or path.is_fifo():
        path.write_bytes(content)
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
