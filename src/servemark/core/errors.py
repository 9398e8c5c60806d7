"""Errors that reach the user as one message, without a traceback."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class ServemarkError(Exception):
    """The work could not be done: a server is unreachable or would not start. Exit status 1."""


class InputError(ServemarkError, ValueError):
    """An argument or a file is wrong. The message names the cause and the fix. Exit status 2."""


def unknown(what: str, name: str, choices: Iterable[str]) -> str:
    listed = sorted(choices)
    nearest = difflib.get_close_matches(name.lower(), listed, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {what} {name!r}.{hint} Choices: {', '.join(listed)}."


def choose(what: str, name: str, catalogue: Mapping[str, T]) -> T:
    if name not in catalogue:
        raise InputError(unknown(what, name, catalogue))
    return catalogue[name]
