"""Reading users' files within limits, and writing without risk to what is there."""

import bz2
import contextlib
import gzip
import json
import logging
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

from servemark.core import limits
from servemark.core.errors import InputError

_ENCODINGS = ["utf-8", "windows-1252"]
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_JSON_FROM_WINDOWS = re.compile(rb"\xef\xbb\xbf|\xff\xfe|\0{0,2}\xfe\xff|[\s\0]*+[\[{]\0")
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}


def check_size(path: Path, limit: int) -> None:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if size > limit:
        raise _too_large(path, limit)


def _too_large(path: Path, limit: int) -> InputError:
    return InputError(f"{path} is over the limit of {limit // limits.MIB:,} MiB for such a file.")


def _unzipped(path: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(path)
    names = [it for it in archive.namelist() if not it.endswith("/") and "__MACOSX" not in it]
    if len(names) != 1:
        raise InputError(f"{path} holds {len(names)} files. Unpack it, and give one of them.")
    return archive.open(names[0])


UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _unzipped,
}


def read_bytes(path: Path, limit: int, unpack: bool = False) -> bytes:
    check_size(path, limit)
    content, unpacker = bytearray(), UNPACKERS.get(path.suffix.lower()) if unpack else None
    try:
        with unpacker(path) if unpacker else path.open("rb") as file:
            # A pipe or a device reports no size.
            while len(content) <= limit and (block := file.read(limits.MIB)):
                content += block
    except (
        OSError,
        EOFError,
        RuntimeError,
        lzma.LZMAError,
        zlib.error,
        zipfile.BadZipFile,
    ) as error:
        cause = getattr(error, "strerror", None) or f"{error}. Unpack it, or copy it again"
        raise InputError(f"cannot read {path}: {cause}.") from None
    if len(content) > limit:
        raise _too_large(path, limit)
    return bytes(content)


def read_text(path: Path, limit: int) -> str:
    """UTF-8, Windows-1252, or UTF-16 with its byte-order mark, which is left out."""
    from bs4.dammit import UnicodeDammit

    # It logs a warning for an empty file, and for what is refused below.
    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)
    decoded = UnicodeDammit(read_bytes(path, limit, unpack=True), user_encodings=_ENCODINGS)
    text, marked = decoded.unicode_markup or "", decoded.detector.sniffed_encoding
    expected = decoded.original_encoding in ([marked] if marked else _ENCODINGS)
    if text and (not expected or decoded.contains_replacement_characters or "\0" in text):
        raise InputError(
            f"{path} is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. "
            "Save it as UTF-8."
        )
    return text


def ending(path: Path) -> str:
    """In lower case, and of what a packed file holds: `.csv` for `a.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in UNPACKERS else path).suffix.lower()


def inside(source: Path) -> list[Path]:
    """The file itself, or a folder's files at any depth, in order and without the hidden ones."""
    if not os.path.isdir(source):  # noqa: PTH112 - pathlib's raises where it may not look
        return [source]
    found: list[Path] = []
    for folder, folders, names in os.walk(source):
        for own in (folders, names):
            own[:] = [it for it in own if it[0] != "." and it.lower() not in _LITTER]
        found += [Path(folder, name) for name in names]
        limits.within(f"the number of files in {source}", len(found), 0, limits.INPUTS)
    if not found:
        raise InputError(f"{source} is an empty folder. Put one file for each request in it.")
    return sorted(found)


def read_json(path: Path, limit: int = limits.TEXT_DATA_BYTES) -> Any:
    return parse_json(read_bytes(path, limit), str(path))


def json_in_utf8(content: bytes) -> bytes:
    """As JSON must be on the wire: not in UTF-16, and with no byte-order mark."""
    if _JSON_FROM_WINDOWS.match(content):
        with contextlib.suppress(UnicodeError):
            return content.decode(json.detect_encoding(content)).encode()
    return content


def check_nesting(content: bytes, source: str) -> None:
    if content.count(b"[") + content.count(b"{") <= limits.NESTING:
        return
    brackets = _STRING.sub(b"", content).translate(None, _NOT_BRACKETS)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    if any(depth > limits.NESTING for depth in depths):
        raise InputError(f"{source} nests deeper than the limit of {limits.NESTING} levels.")


def parse_json(content: bytes, source: str) -> Any:
    content = json_in_utf8(content)
    check_nesting(content, source)
    try:
        return json.loads(content.decode(errors="surrogatepass"))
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
