"""What a template may call: Go's own functions, ghz's, and the commonly used part of Sprig."""

import base64
import hashlib
import json
import math
import operator
import os
import re
import string
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial, reduce
from typing import Any
from urllib.parse import quote_plus

from servemark.core import units
from servemark.core.blanks import Letters, Number, Random, Uuid
from servemark.ghz.calls import MARK, Call, Moment, stepped
from servemark.ghz.template import Functions

ASCII = "".join(map(chr, range(128)))
_ALPHANUMERIC = string.ascii_letters + string.digits
_VERB = re.compile(r"%([-+0 #]*)(\d*)(?:\.(\d+))?(.?)")
_DAY = {"2006": "%Y", "January": "%B", "Jan": "%b", "Monday": "%A", "Mon": "%a", "002": "%j"}
_DAY |= {"01": "%m", "02": "%d", "06": "%y", "_2": "%e", "MST": "%Z", "-0700": "%z"}
_CLOCK = {"15": "%H", "03": "%I", "04": "%M", "05": "%S", "PM": "%p"}
_UNPADDED = {"1": "%m", "2": "%d", "3": "%I", "4": "%M", "5": "%S"}
_LAYOUT = re.compile("|".join([*_DAY, *_CLOCK, "[Z-]07:00|Z0700|[.,](?:0+|9+)(?!\\d)|[1-5]"]))


def _real(value: Any) -> float:
    """Sprig takes what is no number for zero."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return 0.0


def _whole(call: Call, value: Any) -> Any:
    if isinstance(value, str):
        match call.pieces(value):
            case (Number(form="decimal") as number,):
                return number
        value = int(value) if re.fullmatch(r"[-+]?\d{1,19}", call.known(value)) else 0
    return value if isinstance(value, Number) else stepped(int(value or 0), ("add", 0))


def _arithmetic(call: Call, operation: Any, *values: Any) -> Any:
    numbers = [_whole(call, value) for value in values]
    if operation in ("add", "mul"):
        numbers.sort(key=lambda number: not isinstance(number, Number))
    return call.compute(numbers[0], *((operation, call.known(it)) for it in numbers[1:]))


def _decimal(operation: Callable[[Any, Any], Any], *values: Any) -> float:
    return float(round(reduce(operation, (Decimal(repr(_real(it))) for it in values)), 16))


def _round(value: Any, places: int, half: float = 0.5) -> float:
    scaled = _real(value) * 10.0**places
    return (math.ceil if math.modf(scaled)[0] >= half else math.floor)(scaled) / 10.0**places


def _verb(call: Call, spec: re.Match[str], value: Any) -> str:
    flags, width, precision, verb = spec.groups()
    call.spend(characters=int(width or 0) + int(precision or 0))
    if spec[0] in ("%v", "%s") or (spec[0] == "%d" and isinstance(value, Number)):
        return call.text(value)
    if re.fullmatch(r"%01?\dd", spec[0]) and isinstance(value, Number):
        low = value.source.low if isinstance(value.source, Random) else 0
        if min(low, 0, *(operand for _, operand in value.steps)) == 0:
            # Digit by digit, of which the first takes what is too long for the rest.
            first, *rest = (stepped(value, ("div", 10**n)) for n in range(int(width or 1))[::-1])
            return "".join(map(call.text, [first, *(stepped(it, ("mod", 10)) for it in rest)]))
    call.known(value)
    if verb in "xX" and isinstance(value, str):
        value, verb = getattr(value.encode().hex(), "lower" if verb == "x" else "upper")(), "s"
    if verb in "vstq":
        value, verb = _json(call, value) if verb == "q" else call.text(value), "s"
    elif verb == "b":
        return f"{value:{flags}{width}b}"
    elif not isinstance(value, int if verb in "dxXoc" else float):
        raise ValueError(f"printf cannot print this value with {spec[0]}")
    return str((spec[0][:-1] + verb) % value)


def _printf(call: Call, layout: str, *values: Any) -> str:
    left = list(values)
    if sum(spec[4] != "%" for spec in _VERB.finditer(layout)) != len(left):
        raise ValueError("printf needs one value for each verb")
    return _VERB.sub(lambda it: "%" if it[4] == "%" else _verb(call, it, left.pop(0)), layout)


def _print(call: Call, *values: Any) -> str:
    """With a space between two values of which neither is text."""
    return "".join(
        " " * (n > 0 and not isinstance(it, str) and not isinstance(values[n - 1], str))
        + call.text(it)
        for n, it in enumerate(values)
    )


def _json(call: Call, value: Any) -> str:
    match value:
        case list():
            return f"[{','.join(_json(call, item) for item in value)}]"
        case dict():
            pairs = (f"{_json(call, key)}:{_json(call, value[key])}" for key in sorted(value))
            return f"{{{','.join(pairs)}}}"
        case str():
            return json.dumps(call.text(value), ensure_ascii=False)
        case Moment():
            return f'"{call.rfc3339(value)}"'
    return "null" if value is None else call.text(value)


def _recased(call: Call, change: Callable[[str], str], text: str) -> str:
    def blank(mark: re.Match[str]) -> str:
        [piece] = call.pieces(mark[0])
        if isinstance(piece, Letters):
            return call.mark(replace(piece, alphabet=change(piece.alphabet)))
        digits = isinstance(piece, Number) and piece.form == "decimal"
        same = digits or (isinstance(piece, Uuid) and change is str.lower)
        return mark[0] if same else str(call.known(mark[0]))

    return MARK.sub(blank, change(text))


def _date(call: Call, layout: str, moment: Moment | int) -> str:
    moment = moment if isinstance(moment, Moment) else Moment(stepped(moment, ("mul", 10**9)))
    ns, in_utc = moment.ns, moment.utc or not time.localtime().tm_gmtoff
    if re.fullmatch(r"2006-01-02T15:04:05Z(07:00)?", layout) and (in_utc or layout[-1] != "Z"):
        return call.rfc3339(moment)
    if isinstance(ns, Number) and ns.source == "time" and {*_LAYOUT.findall(layout)} <= {*_DAY}:
        ns = stepped(time.time_ns(), *ns.steps)
    seconds, part = divmod(call.known(ns), 10**9)
    local = datetime.fromtimestamp(seconds, UTC).astimezone(UTC if moment.utc else None)

    def written(found: re.Match[str]) -> str:
        token, zone = found[0], f"{local:%z}"
        if token[0] in ".,":
            digits = token[0] + f"{part:09}"[: len(token) - 1]
            return digits.rstrip("0").rstrip(".,") if token[1] == "9" else digits
        if token in _UNPADDED:
            return local.strftime(_UNPADDED[token]).removeprefix("0")
        if token in _DAY | _CLOCK:
            return local.strftime((_DAY | _CLOCK)[token])
        colon = ":" * (":" in token)
        return "Z" if token[0] == "Z" and zone == "+0000" else zone[:3] + colon + zone[3:]

    return _LAYOUT.sub(written, layout)


def _later(change: str, moment: Moment) -> Moment:
    ns = round(units.parse_duration(change.lstrip("+-")) * 1e9) * (-1 if change[0] == "-" else 1)
    return replace(moment, ns=stepped(moment.ns, ("add", ns)))


def _index(call: Call, value: Any, *keys: Any) -> Any:
    for key in map(call.known, keys):
        if isinstance(value, dict):
            value = value.get(key)
        elif 0 <= key < len(value):
            value = call.known(value).encode()[key] if isinstance(value, str) else value[key]
        else:
            raise ValueError(f"index {key} is out of range")
    return value


def _counted(call: Call, start: int, stop: int, step: int) -> list[int]:
    numbers = range(start, stop, step) if step else range(0)
    call.spend(len(numbers) / 16)
    return list(numbers)


def _set(mapping: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    mapping[key] = value
    return mapping


def _of_known(call: Call, table: Functions) -> Functions:
    def guarded(function: Callable[..., Any], *values: Any) -> Any:
        return function(*map(call.known, values))

    return {name: partial(guarded, function) for name, function in table.items()}


def _of_go(call: Call) -> Functions:
    comparisons = {name: getattr(operator, name) for name in ("ne", "lt", "le", "gt", "ge")}
    return {
        "and": lambda *values: next((it for it in values if not call.true(it)), values[-1]),
        "or": lambda *values: next(filter(call.true, values), values[-1]),
        "not": lambda value: not call.true(value),
        "len": lambda it: len(call.known(it).encode() if isinstance(it, str) else it),
        "index": partial(_index, call),
        "print": partial(_print, call),
        "printf": partial(_printf, call),
        "println": lambda *values: " ".join(map(call.text, values)) + "\n",
        **_of_known(call, comparisons),
        **_of_known(
            call,
            {
                "eq": lambda value, *others: value in others,
                "slice": lambda value, start=0, stop=None: value[start:stop],
                "urlquery": lambda *values: quote_plus(_print(call, *values)),
            },
        ),
    }


def _keeping_blanks(call: Call) -> Functions:
    known, text, whole = call.known, call.text, partial(_whole, call)

    def letters(alphabet: str, count: int) -> str:
        return call.letters(alphabet, known(count), count)

    def join(separator: str, items: Any) -> str:
        items = items if isinstance(items, list) else [items]
        call.spend(characters=len(separator) * len(items))
        return separator.join(text(it) for it in items if it is not None)

    def repeat(count: int, part: str) -> str:
        call.spend(characters=known(count) * len(part))
        return part * count

    return {
        **dict.fromkeys(("newUUID", "uuidv4"), call.uuid),
        "randomString": lambda n: call.letters(_ALPHANUMERIC, *(n, n) if known(n) > 0 else (2, 16)),
        "randomInt": lambda low, high: call.draw(max(known(low), 0), max(known(high), 1)),
        "randInt": lambda low, high: call.draw(known(low), known(high)),
        "randAlphaNum": partial(letters, _ALPHANUMERIC),
        "randAlpha": partial(letters, string.ascii_letters),
        "randNumeric": partial(letters, string.digits),
        "randAscii": partial(letters, ASCII[32:127]),
        "randBytes": lambda count: call.base64(letters(ASCII, count)),
        **{name: partial(_arithmetic, call, name) for name in ("add", "mul", "div", "mod")},
        "add1": partial(_arithmetic, call, "add", 1),
        "sub": lambda a, b: _arithmetic(call, "add", a, stepped(whole(b), ("mul", -1))),
        **dict.fromkeys(("int", "int64", "atoi"), whole),
        "toString": text,
        **dict.fromkeys(("toJson", "toRawJson", "mustToJson"), partial(_json, call)),
        "b64enc": call.base64,
        "upper": partial(_recased, call, str.upper),
        "lower": partial(_recased, call, str.lower),
        "quote": lambda *values: " ".join(_json(call, text(it)) for it in values),
        "squote": lambda *values: " ".join(f"'{text(it)}'" for it in values),
        "cat": lambda *values: join(" ", list(values)),
        "join": join,
        "repeat": repeat,
        "default": lambda otherwise, value=None: value if call.true(value) else otherwise,
        "empty": lambda value: not call.true(value),
        "coalesce": lambda *values: next(filter(call.true, values), None),
        "ternary": lambda yes, no, condition: yes if call.true(condition) else no,
        **dict.fromkeys(("list", "tuple"), lambda *values: list(values)),
        "first": lambda items: [*items, None][0],
        "last": lambda items: [None, *items][-1],
        "rest": lambda items: [*items][1:],
        "reverse": lambda items: [*items][::-1],
        "append": lambda items, item: [*items, item],
        "prepend": lambda items, item: [item, *items],
        "concat": lambda *lists: [item for items in lists for item in items],
        "dict": lambda *it: dict(zip(map(text, it[::2]), [*it[1::2], ""], strict=False)),
        "get": lambda mapping, key: mapping.get(known(key), ""),
        "set": _set,
        "now": call.now,
        "date": partial(_date, call),
        ".Format": lambda moment, layout: _date(call, layout, moment),
        ".UTC": lambda moment: replace(moment, utc=True),
        **dict.fromkeys(("dateModify", "date_modify"), _later),
        "unixEpoch": lambda moment: text(call.unix(moment)),
        **{f".Unix{it}": partial(call.unix, unit=it) for it in ("", "Milli", "Micro", "Nano")},
    }


def _needing_values(call: Call) -> Functions:
    def replaced(old: str, new: str, text: str) -> str:
        call.spend(characters=text.count(old) * len(new))
        return text.replace(old, new)

    return {
        "addf": partial(_decimal, operator.add),
        "subf": partial(_decimal, operator.sub),
        "mulf": partial(_decimal, operator.mul),
        "divf": partial(_decimal, operator.truediv),
        "max": lambda *values: max(_whole(call, it) for it in values),
        "min": lambda *values: min(_whole(call, it) for it in values),
        "float64": _real,
        "floor": lambda value: float(math.floor(_real(value))),
        "ceil": lambda value: float(math.ceil(_real(value))),
        "round": _round,
        "until": lambda count: _counted(call, 0, count, 1 if count > 0 else -1),
        "untilStep": partial(_counted, call),
        "trim": str.strip,
        "trimAll": lambda cut, text: text.strip(cut),
        "trimPrefix": lambda cut, text: text.removeprefix(cut),
        "trimSuffix": lambda cut, text: text.removesuffix(cut),
        "nospace": lambda text: "".join(text.split()),
        "title": lambda text: re.sub(r"\b\w", lambda it: it[0].upper(), text),
        "trunc": lambda count, text: text[:count] if count >= 0 else text[count:],
        "substr": lambda start, stop, text: text[max(start, 0) : stop if stop >= 0 else None],
        "replace": replaced,
        "shuffle": lambda text: "".join(
            sorted(text, key=lambda _: call.known(call.draw(0, 2**62)))
        ),
        "contains": lambda part, text: part in text,
        "hasPrefix": lambda part, text: text.startswith(part),
        "hasSuffix": lambda part, text: text.endswith(part),
        "splitList": lambda mark, text: text.split(mark) if mark else list(text),
        "split": lambda mark, text: {f"_{n}": it for n, it in enumerate(text.split(mark))},
        "has": lambda item, items: item in items,
        "hasKey": operator.contains,
        "keys": list,
        "b64dec": lambda text: base64.b64decode(text, validate=True).decode(),
        "sha1sum": lambda text: hashlib.sha1(text.encode()).hexdigest(),
        "sha256sum": lambda text: hashlib.sha256(text.encode()).hexdigest(),
        "env": lambda name: os.environ.get(name, ""),
    }


def functions_of(call: Call, only_go: bool) -> Functions:
    if only_go:
        return _of_go(call)
    return {**_of_go(call), **_keeping_blanks(call), **_of_known(call, _needing_values(call))}
