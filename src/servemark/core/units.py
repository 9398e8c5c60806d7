"""Reading and writing quantities as people write them."""

import math
import re

from servemark.core.errors import InputError

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(?:\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})"
_PART = re.compile(rf"({_NUMBER})\s*({'|'.join(_SECONDS)})\s*")


def parse_duration(value: str | float) -> float:
    """Seconds, from a number of them or from Go's notation: 250ms, 30s, 1m30s."""
    if not isinstance(value, str):
        return float(value)
    text = value.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or _PART.sub("", text):
        raise InputError(f"{value!r} is not a duration. Write it like 250ms, 30s or 1m30s.")
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))


def figure(value: float, digits: int = 3) -> str:
    """Rounds to significant digits, but never the whole part: 0.0123, 4.56, 78,912."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    return f"{value:,.{max(0, digits - 1 - magnitude)}f}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{figure(seconds * 1000)} ms"
    if seconds < 120:
        return f"{float(f'{seconds:.3g}'):g} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{figure(count / scale)} {unit}"
    return f"{count:.0f} B"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def parse_share(value: str | float) -> float:
    """A fraction from "10%" or from 0.1."""
    text = value if isinstance(value, str) else f"{value:.15f}"
    match = re.fullmatch(rf"\s*({_NUMBER})\s*(%?)\s*", text)
    if not match or (not match[2] and float(match[1]) > 1):
        raise InputError(f"{value!r} is not a share. Write it like 10% or 0.1.")
    return float(match[1]) / (100 if match[2] else 1)
