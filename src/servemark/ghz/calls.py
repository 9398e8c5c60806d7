"""One call as a template sees it. What only the engine will know stays a blank.

A number that is not known yet is a `Number`. In text, a blank is its index between two lone
surrogates, which no valid text holds, so that it passes through printing and JSON untouched.
"""

import base64
import math
import random
import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from servemark.core import limits
from servemark.core.blanks import Base64, Letters, Number, Piece, Pieces, Random, Step, Uuid

STEPS_IN_A_CALL, STEPS_IN_ALL = 1_000_000, 20_000_000
TEXT_CHARACTERS = 64 * limits.MIB
CHOICES = 1000
"""A draw with no more outcomes than this repeats itself in ghz too."""
OPEN, CLOSE = "\ud800", "\ud801"
BARE = "\ud802"
"""Begins a string with a blank that stood in the JSON without quotes."""
MARK = re.compile(rf"{OPEN}(\d+){CLOSE}")

Fact = str | int | range
"""What can be settled beforehand: a source of values by name (`call`, `worker`, `time`,
`random`), the call's number modulo so many, or the random draws from one small range."""


class UnsettledError(Exception):
    """The template needs a value that was left to the engine."""

    def __init__(self, facts: set[Fact]) -> None:
        self.facts, self.by = facts, "a field or a condition"


@dataclass(frozen=True)
class Moment:
    ns: int | Number
    utc: bool = False


@dataclass(frozen=True)
class Crew:
    """What ghz's workers are named after."""

    name: str | None
    connections: int
    size: int
    in_turn: bool
    """Whether they wait for work, so that each takes a call in its turn."""


def stepped(value: int | Number, *steps: Step) -> Any:
    """With Go's arithmetic, which wraps and rounds towards zero."""
    for operation, operand in steps:
        if operation in ("div", "mod") and not operand:
            raise ValueError("division by zero")
        if isinstance(value, Number):
            value = replace(value, steps=(*value.steps, (operation, operand)))
        elif operation in ("add", "mul"):
            exact = value + operand if operation == "add" else value * operand
            value = (exact + 2**63) % 2**64 - 2**63
        else:
            whole = abs(value) // abs(operand) * (1 if (value < 0) == (operand < 0) else -1)
            value = whole if operation == "div" else value - whole * operand
    return value


def _cycle(number: Number) -> int | None:
    """After how many calls it repeats, if it is a remainder of the call's number."""
    for operation, operand in number.steps if number.source == "call" else ():
        if operation == "mod":
            return abs(operand)
        if operation == "div" or operand < 0:
            break
    return None


def facts_of(piece: Piece) -> set[Fact]:
    match piece:
        case bytes():
            return set()
        case Base64(inner):
            return set().union(*map(facts_of, inner))
        case Number(Random(_, low, high)) if high - low <= CHOICES:
            return {range(low, high)}
        case Number(str() as source):
            return {_cycle(piece) or source}
    return {"random"}


def _float(value: float) -> str:
    """Go's shortest form."""
    digits = Decimal(repr(value)).normalize()
    if not math.isfinite(value) or -4 <= digits.adjusted() < 6:
        return f"{digits:f}"
    return re.sub(r"(?<=e[+-])(?=\d$)", "0", f"{digits:e}")


class Call:
    """Is used for one call after another. The `settled` facts have values, and the rest blanks."""

    def __init__(self, method: Any, crew: Crew, settled: set[Fact]) -> None:
        self.crew, self.settled = crew, settled
        self.period = math.lcm(*(fact for fact in settled if isinstance(fact, int)))
        self._names = {
            "FullyQualifiedName": method.full_name,
            "MethodName": method.name,
            "ServiceName": method.containing_service.name,
            "InputName": method.input_type.name,
            "OutputName": method.output_type.name,
            "IsClientStreaming": method.client_streaming,
            "IsServerStreaming": method.server_streaming,
        }
        self._spent = 0.0
        self.begin(0)

    def begin(self, number: int) -> None:
        self._number, self._keys, self._outcomes = number, 0, 1
        self._blanks: list[Piece] = []
        self._allowed = min(self._spent + STEPS_IN_A_CALL, STEPS_IN_ALL)
        self.renew()

    def renew(self) -> None:
        self._uuid = ""
        self._now = self.now()

    def spend(self, steps: float = 1, characters: int = 0) -> None:
        limits.within("the length of a text", max(characters, 0), 0, TEXT_CHARACTERS)
        self._spent += max(steps, 0) + max(characters, 0) / 256
        if self._spent > self._allowed:
            raise ValueError(
                f"it takes more than the limit of {STEPS_IN_A_CALL:,} steps for a call, or "
                f"{STEPS_IN_ALL:,} in all. Make it smaller, or send fewer calls"
            )

    def field(self, name: str) -> Any:
        number = self._number if "call" in self.settled else Number("call")
        match name:
            case "RequestNumber":
                return number
            case "UUID":
                self._uuid = self._uuid or self.uuid()
                return self._uuid
            case "WorkerID":
                worker = Number("worker")
                if self.crew.in_turn or "worker" in self.settled:
                    turn = self._number if "worker" in self.settled else number
                    worker = self.compute(turn, ("mod", self.crew.size))
                line = self.compute(worker, ("mod", self.crew.connections))
                prefix = f"{self.crew.name}:" if self.crew.name else ""
                return f"{prefix}g{self.text(worker)}c{self.text(line)}"
            case "Timestamp":
                return self.rfc3339(self._now)
            case "TimestampUnix" | "TimestampUnixMilli" | "TimestampUnixNano":
                return self.unix(self._now, name.removeprefix("TimestampUnix"))
        if name not in self._names:
            raise ValueError(f"a call has no field {name}. docs/ghz.md lists them")
        return self._names[name]

    def compute(self, value: int | Number, *steps: Step) -> Any:
        result = stepped(value, *steps)
        if isinstance(result, Number):
            self.spend(len(result.steps))
            if (cycle := _cycle(result)) and self.period % cycle == 0:
                return stepped(self._number, *result.steps)
        return result

    def pick(self, items: Sequence[Any]) -> Any:
        """This call's, of a list that is cycled."""
        if self.period % len(items) and "call" not in self.settled:
            raise UnsettledError({len(items)})
        return items[self._number % len(items)]

    def now(self) -> Moment:
        return Moment(time.time_ns() if "time" in self.settled else Number("time"))

    def unix(self, moment: Moment, unit: str = "") -> Any:
        return stepped(moment.ns, ("div", 1000 ** ("Nano", "Micro", "Milli", "").index(unit)))

    def rfc3339(self, moment: Moment) -> str:
        if isinstance(seconds := self.unix(moment), Number):
            return self.mark(replace(seconds, form="rfc3339"))
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"

    def _key(self) -> int:
        self._keys += 1
        return self._keys

    def uuid(self) -> str:
        return str(uuid.uuid4()) if "random" in self.settled else self.mark(Uuid(self._key()))

    def letters(self, alphabet: str, least: int, most: int) -> str:
        self.spend(characters=most)
        if "random" in self.settled or most <= 0:
            return "".join(random.choices(alphabet, k=random.randint(least, most)))
        return self.mark(Letters(self._key(), alphabet, least, most))

    def draw(self, low: int, high: int) -> int | Number:
        if high <= low:
            raise ValueError("the upper bound must be above the lower")
        if "random" not in self.settled:
            if range(low, high) not in self.settled:
                return Number(Random(self._key(), low, high))
            self._outcomes *= high - low
            if self._outcomes > CHOICES:
                raise UnsettledError({"random"})
        return random.randrange(low, high)

    def base64(self, text: str) -> str:
        if OPEN in text:
            return self.mark(Base64(self.pieces(text)))
        return base64.b64encode(text.encode()).decode()

    def mark(self, piece: Piece) -> str:
        self._blanks.append(piece)
        return f"{OPEN}{len(self._blanks) - 1}{CLOSE}"

    def pieces(self, text: str) -> Pieces:
        parts = enumerate(MARK.split(text.removeprefix(BARE)))
        return tuple(self._blanks[int(it)] if n % 2 else it.encode() for n, it in parts if it)

    def known(self, value: Any) -> Any:
        """The value itself, if there is no blank in it."""
        self.spend()
        match value:
            case Number():
                raise UnsettledError(facts_of(value))
            case Moment(ns):
                self.known(ns)
            case str() if OPEN in value:
                raise UnsettledError(set().union(*map(facts_of, self.pieces(value))))
            case str():
                self.spend(0, len(value))
            case list() | dict():
                for item in (*value, *value.values()) if isinstance(value, dict) else value:
                    self.known(item)
        return value

    def true(self, value: Any) -> bool:
        return bool(self.known(value) if isinstance(value, Number) else value)

    def text(self, value: Any) -> str:
        """As Go prints it."""
        self.spend(1, len(value) if isinstance(value, str) else 0)
        match value:
            case None:
                return "<nil>"
            case bool():
                return str(value).lower()
            case float():
                return _float(value)
            case Number():
                return self.mark(value)
            case Moment(ns):
                seconds, part = divmod(self.known(ns), 10**9)
                whole = f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"
                return whole + f".{part:09}".rstrip("0").rstrip(".") + " +0000 UTC"
            case list():
                return f"[{' '.join(map(self.text, value))}]"
            case dict():
                return f"map[{' '.join(f'{k}:{self.text(value[k])}' for k in sorted(value))}]"
            case Call():
                raise ValueError("print one of the call's fields, such as .RequestNumber")
        return str(value)
