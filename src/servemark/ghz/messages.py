"""From a message's JSON, with blanks in it or none, to its protobuf pieces."""

import base64
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor as Field

from servemark.core.blanks import Base64, Form, Letters, Number, Piece, Pieces, Sized
from servemark.ghz.calls import BARE, OPEN, Call
from servemark.ghz.functions import ASCII

_WIRE: dict[int, tuple[int, Form]] = {
    **dict.fromkeys((Field.TYPE_INT32, Field.TYPE_INT64, Field.TYPE_ENUM), (0, "varint")),
    **dict.fromkeys((Field.TYPE_UINT32, Field.TYPE_UINT64), (0, "varint")),
    **dict.fromkeys((Field.TYPE_SINT32, Field.TYPE_SINT64), (0, "zigzag")),
    **dict.fromkeys((Field.TYPE_FIXED32, Field.TYPE_SFIXED32), (5, "fixed32")),
    **dict.fromkeys((Field.TYPE_FIXED64, Field.TYPE_SFIXED64), (1, "fixed64")),
    Field.TYPE_FLOAT: (5, "float"),
    Field.TYPE_DOUBLE: (1, "double"),
}
_TAG_AND_LENGTH = re.compile(rb"\A(?:[\x80-\xff]*[\x00-\x7f]){2}")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]*|[\w-]*)={0,2}", re.ASCII)


def _special(kind: Any) -> str:
    """The name of a well-known type that has a JSON form of its own, or nothing."""
    name = re.fullmatch(
        r"google\.protobuf\.(\w*Value|Struct|Any|Timestamp|Duration|FieldMask)", kind.full_name
    )
    wrapper = kind.file.name == "google/protobuf/wrappers.proto"
    return "wrapper" if wrapper else name[1] if name and name[1] != "EnumValue" else ""


def _field(kind: Any, key: str) -> Any:
    return kind.fields_by_name.get(key) or next(
        (f for f in kind.fields if f.json_name == key), None
    )


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _held(kind: Any, value: dict[str, Any]) -> tuple[Any, Any]:
    """The type and the JSON of what an Any holds."""
    inner = kind.file.pool.FindMessageTypeByName(str(value["@type"]).rpartition("/")[2])
    rest = {key: item for key, item in value.items() if key != "@type"}
    return inner, rest.get("value") if _special(inner) else rest


def _check_base64(name: str, text: str) -> None:
    """protobuf's own reader skips what is not base64, and would send the rest."""
    text = text.replace("\r", "").replace("\n", "")
    valid = _BASE64.fullmatch(text) and len(text.rstrip("=")) % 4 != 1
    if valid and len(text) % 4:
        tail = text[len(text) // 4 * 4 :].rstrip("=").replace("+", "-").replace("/", "_")
        again = base64.urlsafe_b64encode(base64.urlsafe_b64decode(tail + "=="))
        valid = again.decode().rstrip("=") == tail
    if not valid or ("/" in text and len(text) < 4096 and os.path.isfile(text)):  # noqa: PTH113 - never raises
        raise ValueError(
            f"the field {name} takes bytes in base64, not a path, a data: URI or plain text. "
            "For a file, give the output of `base64 -w0 FILE`"
        )


def _tidied(kind: Any, value: Any) -> Any:
    """ghz also takes one value for a list, and a Boolean in quotes, as a template makes it."""
    special = _special(kind)
    if special == "wrapper":
        value = value.get("value", value) if isinstance(value, dict) else value
        return _tidied_item(kind.fields[0], value)
    if special == "Any" and isinstance(value, dict) and "@type" in value:
        inner, held = _held(kind, value)
        held = _tidied(inner, held)
        return value | ({"value": held} if _special(inner) else held)
    if special or not isinstance(value, dict):
        return value
    tidied = dict(value)
    for key, item in value.items():
        if not (field := _field(kind, key)) or item is None:
            continue
        if _is_map(field):
            if isinstance(item, dict):
                of_value = field.message_type.fields_by_name["value"]
                tidied[key] = {name: _tidied_item(of_value, it) for name, it in item.items()}
        elif field.is_repeated:
            items = item if isinstance(item, list) else [item]
            tidied[key] = items if field.type in _WIRE else [_tidied_item(field, x) for x in items]
        else:
            tidied[key] = _tidied_item(field, item)
    return tidied


def _tidied_item(field: Any, item: Any) -> Any:
    if field.message_type:
        return _tidied(field.message_type, item)
    if field.type == Field.TYPE_BYTES and isinstance(item, str) and OPEN not in item:
        _check_base64(field.name, item)
    return item == "true" if field.type == Field.TYPE_BOOL and item in ("true", "false") else item


def _has_blank(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_blank, (*value, *value.values())))
    if isinstance(value, list):
        return any(map(_has_blank, value))
    return isinstance(value, str) and OPEN in value


def _serialised(kind: Any, value: Any) -> bytes:
    message = message_factory.GetMessageClass(kind)()
    json_format.ParseDict(value, message, descriptor_pool=kind.file.pool)
    return message.SerializePartialToString()


def _tag(field: Any, wire_type: int) -> bytes:
    key = field.number << 3 | wire_type
    shifts = range(0, key.bit_length(), 7)
    return bytes(key >> shift & 0x7F | 0x80 * (shift != shifts[-1]) for shift in shifts)


def _joined(pieces: Iterator[Piece]) -> Pieces:
    runs = groupby(pieces, lambda piece: isinstance(piece, bytes))
    return tuple(it for fixed, run in runs for it in ([b"".join(run)] if fixed else run))  # type: ignore[arg-type]


def _message(kind: Any, value: Any, call: Call) -> Pieces:
    if not _has_blank(value):
        return (_serialised(kind, value),)
    match _special(kind), call.pieces(value) if isinstance(value, str) else ():
        case "wrapper", _:
            value = {"value": value}
        case "Timestamp", (Number(form="rfc3339") as seconds,):
            value = {"seconds": call.mark(replace(seconds, form="decimal"))}
        case "Struct", _:
            value = {"fields": value}
        case "ListValue", _:
            value = {"values": value}
        case "Value", _:
            name = {"dict": "struct", "list": "list"}.get(type(value).__name__)
            value = {f"{name or ('number' if value[0] == BARE else 'string')}_value": value}
        case "Any", _:
            call.known(value["@type"])
            url, held = kind.fields
            inner = Sized(_message(*_held(kind, value), call))
            return _tag(url, 2), Sized((value["@type"].encode(),)), _tag(held, 2), inner
        case special, _ if special or not isinstance(value, dict):
            call.known(value)
    fields = {_field(kind, call.known(key)): item for key, item in value.items()}
    if None in fields:
        call.known(value)
    ordered = sorted(fields, key=lambda field: field.number)
    return _joined(it for field in ordered for it in _entries(field, fields[field], call))


def _entries(field: Any, value: Any, call: Call) -> Iterator[Piece]:
    owner = field.containing_type
    if not _has_blank(value) and not _special(owner) and not owner.GetOptions().map_entry:
        yield _serialised(owner, {field.name: value})
    elif _is_map(field):
        for key, item in value.items():
            parts = zip(field.message_type.fields, (key, item), strict=True)
            entry = _joined(it for part in parts for it in _entry(*part, call))
            yield from (_tag(field, 2), Sized(entry))
    elif field.is_packed:
        yield from (_tag(field, 2), Sized(_joined(_packed(field, value, call))))
    else:
        for item in value if field.is_repeated else [value]:
            yield from _entry(field, item, call)


def _packed(field: Any, items: list[Any], call: Call) -> Iterator[Piece]:
    for blank, run in groupby(items, _has_blank):
        if blank:
            yield from (_entry(field, item, call)[1] for item in run)
        else:
            whole = _serialised(field.containing_type, {field.name: list(run)})
            yield _TAG_AND_LENGTH.sub(b"", whole)


def _entry(field: Any, item: Any, call: Call) -> Pieces:
    """One value, after its tag."""
    if field.type == Field.TYPE_MESSAGE:
        return _tag(field, 2), Sized(_message(field.message_type, item, call))
    if not _has_blank(item):
        item = _tidied_item(field, item)
        return (
            _serialised(field.containing_type, {field.name: [item] if field.is_repeated else item}),
        )
    match field.type, call.pieces(item) if isinstance(item, str) else ():
        case Field.TYPE_STRING, pieces if pieces:
            return _tag(field, 2), Sized(pieces)
        case Field.TYPE_BYTES, (Base64(pieces),):
            return _tag(field, 2), Sized(pieces)
        case Field.TYPE_BYTES, (Letters(key, _, size, most),) if size == most and size % 4 == 0:
            # Random letters, read as base64, are random bytes.
            return _tag(field, 2), Sized((Letters(key, ASCII, size // 4 * 3, size // 4 * 3),))
        case number_type, (Number(form="decimal") as number,) if number_type in _WIRE:
            wire_type, form = _WIRE[number_type]
            return _tag(field, wire_type), replace(number, form=form)
    # No blank can stand here, so this asks for the values.
    call.known(item)
    raise ValueError(f"the field {field.name} cannot hold this")


def encode(kind: Any, value: Any, call: Call | None) -> Pieces:
    """Only with a `call` may there be blanks."""
    if value is None or (value == {} and _special(kind)):
        return (b"",)
    if not isinstance(value, dict) and not _special(kind):
        raise ValueError("it must be a JSON object")
    value = _tidied(kind, value)
    return _message(kind, value, call) if call else (_serialised(kind, value),)
