"""How a workload's requests are sent and their replies read, where that is not simply once."""

from dataclasses import dataclass
from typing import Literal

from servemark.core import limits

Dialect = Literal["bare", "plain", "openai", "ollama", "triton"]
"""`bare` only counts events, and `plain` also knows an error. The others know the answer's words:
a judge is then given the JSON list of its text, its reasoning and its tool calls."""

STREAM_TIMEOUT_S = 600.0


@dataclass(frozen=True)
class Streaming:
    dialect: Dialect = "plain"
    silence_s: float = 60.0
    """The longest wait for the next event, or the first."""
    max_event_bytes: int = limits.EVENT_BYTES
    cancel_at_event: int | None = None
    cancel_after_s: float | None = None
    """We end the call at that event, or at the first that comes after so long."""


@dataclass(frozen=True)
class Uploads:
    """How a gRPC call sends the messages of its script."""

    count: int | None = None
    """So many, cycling through them. By default each once."""
    interval_s: float = 0.0
    duration_s: float | None = None
    """After this long, no more."""
    renew: bool = False
    """Whether random blanks and the time are taken anew for each message."""


@dataclass(frozen=True)
class Keepalive:
    """An HTTP/2 connection with calls in flight is pinged after this silence, and closed if the
    timeout passes in silence too."""

    silence_s: float
    timeout_s: float


@dataclass(frozen=True)
class Delivery:
    stream: Streaming | None = None
    uploads: Uploads = Uploads()
    compress: bool = False
    """Whether gRPC messages are sent in gzip."""
    keepalive: Keepalive | None = None
    words: tuple[str, ...] = ()
    """What the blank `Words` draws from, as they go on the wire."""
    in_step: bool = False
    """Whether call number n sends request n, cycling, on whichever lane."""
    transcripts: int = 0
    """So many requests are sampled as they were sent, with their replies."""
    routes: tuple[str, ...] = ()
    """The names of the requests' groups, if each is to have results of its own."""
    times: bytes = b""
    """For a load that is a replay: each arrival's nanoseconds, in order, as little-endian u64s."""
