"""How far two sets of an LLM's answers to the same prompts agree. A difference is no error."""

import json
import statistics
from collections.abc import Sequence

from servemark.core.secrets import hide, in_environment
from servemark.records.streams import Agreement, Divergence

EXAMPLES, EXCERPT = 3, 40


def agreement(pairs: Sequence[tuple[bytes, bytes]], secrets: Sequence[str] = ()) -> Agreement:
    """Each reply is the JSON list of its text, its reasoning and its tool calls."""
    hidden = [*secrets, *in_environment()]
    found = [it for pair in pairs if (it := _divergence(*map(_parts, pair), hidden=hidden))]
    found.sort(key=lambda it: it[0])
    median = statistics.median_low(at for at, _ in found) if found else None
    return Agreement(len(pairs), len(found), median, tuple(it for _, it in found[:EXAMPLES]))


def _parts(reply: bytes) -> dict[str, str]:
    """In the order in which a model writes them."""
    text, reasoning, calls = json.loads(reply)
    return {"reasoning": reasoning, "text": text, "tool calls": calls}


def _divergence(*answers: dict[str, str], hidden: Sequence[str]) -> tuple[int, Divergence] | None:
    shared = 0
    for part in answers[0]:
        first, second = (it[part] for it in answers)
        if first != second:
            at = _alike(first, second)
            # Hidden before they are cut, since half of a secret would not be recognised.
            first, second = hide(first, hidden), hide(second, hidden)
            cut = _alike(first, second)
            excerpts = first[:cut][-EXCERPT:], first[cut:][:EXCERPT], second[cut:][:EXCERPT]
            return shared + at, Divergence(part, at, *map(_printable, excerpts))
        shared += len(first)
    return None


def _alike(first: str, second: str) -> int:
    odd = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(odd, min(len(first), len(second)))


def _printable(text: str) -> str:
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)
