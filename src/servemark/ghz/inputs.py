"""Reads ghz's data and metadata, as JSON, as templates of it, or as serialised messages."""

import base64
import contextlib
import io
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import message_factory, proto
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.wire import Headers
from servemark.ghz.settings import Settings


@dataclass(frozen=True)
class Given:
    source: str
    value: Any = None
    """For the report. The text itself, if only its template makes it JSON."""
    templates: tuple[str, ...] = ()
    """If it has any: one for the whole, or one for each item of a list."""


def _standard_input() -> bytes:
    content = sys.stdin.buffer.read(limits.TEXT_DATA_BYTES + 1)
    limits.within("the size of standard input, in bytes,", len(content), 0, limits.TEXT_DATA_BYTES)
    return content


def parse(text: str, source: str) -> Any:
    return files.parse_json(text.encode(errors="surrogatepass"), source)


def _template_of(value: Any, written: str | None = None) -> str:
    """ghz sorts the keys of all but a file, which decides where a variable is known. Unlike ghz,
    we undo the escapes that JSON forced on an action's quotes."""

    def unescaped(action: re.Match[str]) -> str:
        with contextlib.suppress(ValueError):
            return str(json.loads(f'"{action[0]}"'))
        return action[0]

    text = written or json.dumps(value, sort_keys=True, ensure_ascii=False)
    return re.sub(r"\{\{(?:(?!\{\{|\}\}).)*+\}\}", unescaped, text)


def read(settings: Settings, name: str) -> Given:
    """What --NAME or --NAME-file holds. As in ghz, the file wins."""
    value, path = settings[name], settings.get(f"{name}-file")
    source = f"--{name}-file {path}" if path else f"--{name}"
    if path:
        text = files.read_text(Path(path), limits.TEXT_DATA_BYTES)
    elif value == "@":
        content = _standard_input()
        try:
            text = content.decode(json.detect_encoding(content))
        except UnicodeError:
            raise InputError("standard input is not text. For binary data, give -b.") from None
    elif value is None or not str(value).strip():
        return Given(source)
    else:
        text = value if isinstance(value, str) else json.dumps(value, default=str)
    if not text.strip():
        return Given(source, [])
    plain = settings["disable-template-data"] or name not in ("data", "metadata")
    if plain or "}}" not in text.partition("{{")[2]:
        return Given(source, parse(text, source))
    try:
        parsed = parse(text, source)
    except InputError:
        return Given(source, text, (text,))
    if isinstance(parsed, list):
        return Given(source, parsed, tuple(map(_template_of, parsed)))
    return Given(source, parsed, (_template_of(parsed, text if path or value == "@" else None),))


def binary(settings: Settings, method: Any) -> list[bytes] | None:
    if path := settings["binary-file"]:
        return _from_binary(files.read_bytes(Path(path), limits.TEXT_DATA_BYTES), method)
    return _from_binary(_standard_input(), method) if settings["binary"] else None


def _from_binary(content: bytes, method: Any) -> list[bytes]:
    """One message, or several that each have their length in front."""
    kind: Any = message_factory.GetMessageClass(method.input_type)
    single = None
    try:
        single = kind.FromString(content)
        # Length prefixes can happen to parse, but then as fields that the type does not have.
        if not len(UnknownFieldSet(single)):
            return [content]
    except DecodeError:
        pass
    stream, bodies = io.BytesIO(content), []
    try:
        while (message := proto.parse_length_prefixed(kind, stream)) is not None:
            bodies.append(message.SerializeToString())
    except (DecodeError, ValueError):
        if single is not None:
            return [content]
        raise InputError(
            f"the binary data is neither a {method.input_type.full_name} nor a length-prefixed "
            "series of them."
        ) from None
    return bodies


def metadata_of(fields: Any) -> Headers:
    if not isinstance(fields, dict) or not all(isinstance(v, str) for v in fields.values()):
        raise InputError('metadata must be a JSON object of strings, such as {"token": "abc"}.')
    for name, value in fields.items():
        try:
            if name.lower().endswith("-bin"):
                base64.b64decode(value + "=" * (-len(value) % 4), validate=True)
        except ValueError:
            raise InputError(f"the value of metadata {name} must be base64.") from None
    return tuple(
        (name, value.rstrip("=") if name.lower().endswith("-bin") else value)
        for name, value in fields.items()
    )
