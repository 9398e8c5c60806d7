"""The kinds of value that an experiment file holds."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from servemark.core import limits, units
from servemark.core.errors import unknown

T = TypeVar("T")


def one_of(what: str, choices: Iterable[str]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in choices:
            raise ValueError(unknown(what, name, choices))
        return name

    return AfterValidator(check)


def _seconds(value: Any) -> Any:
    return units.parse_duration(value) if isinstance(value, str) else value


def _printable(name: str) -> str:
    # Python counts a no-break space as unprintable, and the joiners inside emoji and Persian words.
    if not re.sub("[\u00a0\u202f\u3000\u200c\u200d]", " ", name).isprintable():
        raise ValueError("a name must be one line of printable text.")
    return name


Many = Annotated[
    list[T],
    Field(min_length=1, max_length=limits.TRIALS),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(lambda values: list(dict.fromkeys(values))),
]
"""An axis: one value, or a list of them."""

Name = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]
Seconds = Annotated[float, Field(ge=0, le=limits.SECONDS), BeforeValidator(_seconds)]
Positive = Annotated[float, Field(ge=0.001, le=limits.SECONDS), BeforeValidator(_seconds)]
Threads = Annotated[int, Field(ge=1, le=limits.THREADS)]
Slots = Annotated[int, Field(ge=1, le=limits.CONCURRENCY)]
Repeat = Annotated[int, Field(ge=1, le=limits.TRIALS)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def _share(value: Any) -> Any:
    return units.parse_share(value) if isinstance(value, str) else value


Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_share)]
Rate = Annotated[float, Field(ge=0.001, le=limits.RATE)]
