"""Turns ghz's data and metadata into encoded requests."""

import base64
import io
import json
import math
import re
import sys
from pathlib import Path
from typing import Any

from google.protobuf import json_format, message_factory, proto
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.wire import Headers, Request
from servemark.ghz.settings import Settings


def _read(path: str | None) -> bytes:
    if path is not None:
        return files.read_bytes(Path(path), limits.TEXT_DATA_BYTES)
    content = sys.stdin.buffer.read(limits.TEXT_DATA_BYTES + 1)
    limits.within("the size of standard input, in bytes,", len(content), 0, limits.TEXT_DATA_BYTES)
    return content


def structure(settings: Settings, name: str) -> Any:
    """The JSON given as --NAME or --NAME-file, or None."""
    value, path = settings[name], settings.get(f"{name}-file")
    if value is not None and path:
        raise InputError(f"give --{name} or --{name}-file, but not both.")
    if path or value == "@":
        content = _read(path)
    elif value is None:
        return None
    else:
        content = (value if isinstance(value, str) else json.dumps(value, default=str)).encode()
    template = re.search(rb"\{\{[^\n]{0,200}?\}\}", content)
    if template and not settings["disable-template-data"]:
        raise InputError(
            f"--{name} holds the template {template[0].decode(errors='replace')}, and templates "
            "are "
            "not supported. Give a list of ready values to cycle, or --disable-template-data to "
            "send it as text."
        )
    return files.parse_json(content, path or f"--{name}")


def _from_json(data: Any, method: Any) -> list[bytes]:
    kind, bodies = message_factory.GetMessageClass(method.input_type), []
    pool = method.input_type.file.pool
    for number, item in enumerate(data if isinstance(data, list) else [data], 1):
        try:
            if not isinstance(item, dict):
                raise TypeError("it must be a JSON object")
            bodies.append(
                json_format.ParseDict(item, kind(), descriptor_pool=pool).SerializeToString()
            )
        except (json_format.ParseError, TypeError) as error:
            cause = " ".join(str(error).split())[:400].rstrip(".")
            raise InputError(
                f"message {number} is not a {method.input_type.full_name}: {cause}."
            ) from None
    if not bodies:
        raise InputError("the data is an empty list. Give at least one message.")
    return bodies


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


def build(
    settings: Settings, data: Any, metadata: Any, method: Any
) -> tuple[list[Request], Headers]:
    """The requests, and the metadata that all of them carry."""
    if settings["binary"] or settings["binary-file"]:
        if data is not None:
            raise InputError("give JSON data or binary data, but not both.")
        bodies = _from_binary(_read(settings["binary-file"]), method)
    else:
        bodies = _from_json({} if data is None else data, method)
    if not isinstance(metadata, list) or not metadata:
        return [Request(body) for body in bodies], metadata_of(metadata or {})
    headers = [metadata_of(fields) for fields in metadata]
    pairs = math.lcm(len(bodies), len(headers))
    limits.within("the number of pairs of data and metadata", pairs, 1, limits.INPUTS)
    return [Request(bodies[i % len(bodies)], headers[i % len(headers)]) for i in range(pairs)], ()
