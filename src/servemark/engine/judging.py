"""Shows a lane's distinct replies to the judge, after the run."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from servemark.engine.job import Job
from servemark.engine.redaction import printable
from servemark.engine.unpacking import unpacked

Judge = Callable[[int, bytes], str | None]
"""Given a request's index and a reply to it, says what is wrong with the reply, if anything."""

Seen = Mapping[str, Any]
"""How often the engine saw one reply."""


@dataclass
class Ruling:
    right: Counter[int] = field(default_factory=Counter)
    verified: Counter[int] = field(default_factory=Counter)
    """Both by group. A reply to a request with no known answer is right, but not verified."""
    right_in_window: int = 0
    spoilt: list[tuple[int, Seen]] = field(default_factory=list)
    """Each wrong reply, with its group."""
    example: str | None = None

    @property
    def wrong(self) -> int:
        return sum(seen["measured"] for _, seen in self.spoilt)


def rule(job: Job, replies: Iterable[tuple[int, str, bytes, Seen]], judge: Judge | None) -> Ruling:
    ruling = Ruling()
    for index, coding, packed, seen in replies:
        request, body = job.requests[index], b""
        try:
            body = unpacked(coding, packed, job.kept_reply_bytes)
        except ValueError as error:
            fault: str | None = str(error)
        else:
            fault = judge(index, body) if judge and request.judged else None
        if fault:
            ruling.spoilt.append((request.group, seen))
            ruling.example = ruling.example or printable(f"request {index}: {fault}", job.secrets)
        elif len(body) < job.kept_reply_bytes:
            ruling.right[request.group] += seen["measured"]
            ruling.verified[request.group] += seen["measured"] * request.judged
            ruling.right_in_window += seen["in_window"]
    return ruling
