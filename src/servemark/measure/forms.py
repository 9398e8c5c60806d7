"""Encodes `--form` as multipart/form-data (RFC 7578), the same bytes each time."""

import functools
import hashlib
import mimetypes
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.wire import Request, checked_headers

_NEWER_TYPES = {
    ".dcm": "application/dicom",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".flac": "audio/flac",
    ".gz": "application/gzip",
    ".m4a": "audio/mp4",
    ".md": "text/markdown",
    ".ogg": "audio/ogg",
    ".wav": "audio/wav",
    ".webp": "image/webp",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
"""What browsers send, where some of the Pythons that we run on know no type or an older one."""
_SETTING = re.compile(r";\s*(type|filename)=")
# As browsers write them, and the backslash, which some parsers take for an escape.
_ESCAPED = str.maketrans({it: f"%{ord(it):02X}" for it in '"\r\n\\'})


def requests(fields: Sequence[str]) -> Iterator[Request]:
    """As many as the largest folder has files. Folders go in step, and a smaller one repeats."""
    choices = [_parts(field) for field in fields]
    for index in range(max(map(len, choices))):
        parts = [own[index % len(own)] for own in choices]
        # No content holds its own hash.
        boundary = hashlib.sha256(b"".join(parts)).hexdigest()[:32]
        dashed = f"--{boundary}".encode()
        body = b"".join(b"%b\r\n%b\r\n" % (dashed, part) for part in parts) + dashed + b"--\r\n"
        limits.within("the size of a form, in bytes,", len(body), 0, limits.MESSAGE_BYTES)
        yield Request(body, (("content-type", f"multipart/form-data; boundary={boundary}"),))


def _parts(field: str) -> list[bytes]:
    name, equals, rest = field.partition("=")
    if not (name and equals):
        raise InputError("write each --form as NAME=VALUE, NAME=@FILE or NAME=@FOLDER.")
    value, *words = _SETTING.split(rest)
    settings = dict(zip(words[::2], words[1::2], strict=True))
    kind, filename = settings.get("type"), settings.get("filename")
    if not value.startswith("@"):
        return [_part(name, filename, kind, os.fsencode(re.sub(r"^\\@", "@", value)))]
    if value == "@":
        raise InputError(f"--form {name}=@ names no file. For the character itself, write \\@.")
    parts, size = [], 0
    # A shell leaves the ~ after =@ alone.
    for path in sorted(files.inside(Path(os.path.expanduser(value[1:]))), key=_numbered):  # noqa: PTH111
        content = files.read_bytes(path, limits.MESSAGE_BYTES)
        size += len(content)
        limits.within(f"the size of --form {name}, in bytes,", size, 0, limits.PAYLOAD_BYTES)
        known = _types().get(path.suffix.lower(), "application/octet-stream")
        parts.append(_part(name, filename or path.name, kind or known, content))
    return parts


def _numbered(path: Path) -> list[str | int]:
    """By the value of its numbers, so that 1.jpg and 1_mask.png both come before those of 10."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


@functools.cache
def _types() -> dict[str, str]:
    """Python's own table. The machine's would make the bytes differ from one to the next."""
    common, standard = mimetypes.MimeTypes().types_map
    return common | standard | _NEWER_TYPES


def _part(name: str, filename: str | None, kind: str | None, content: bytes) -> bytes:
    head = f'Content-Disposition: form-data; name="{name.translate(_ESCAPED)}"'
    if filename:
        head += f'; filename="{filename.translate(_ESCAPED)}"'
    if kind:
        [(_, kind)] = checked_headers((("Content-Type", kind),), "http")
        head += f"\r\nContent-Type: {kind}"
    return f"{head}\r\n\r\n".encode(errors="replace") + content
