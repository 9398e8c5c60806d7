"""The requests of a trial, encoded before the clock starts, and the judge of their replies."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from servemark.core.delivery import Delivery
from servemark.core.wire import Endpoint, Request, Transport, openers
from servemark.engine.job import Job
from servemark.engine.tally import Judge
from servemark.records.conditions import Conditions
from servemark.records.measured import Codec
from servemark.records.streams import Lengths


@dataclass(frozen=True)
class Workload:
    transport: Transport
    requests: Sequence[Request]
    protocol: str
    payload: str = "body"
    batch: int = 1
    judge: Judge | None = None
    order: Sequence[int] | None = None
    """Indexes into `requests`, sent once. By default the requests are cycled."""
    exhaustive: bool = False
    """Whether a server must answer every request before a load, and one more after it."""
    batch_effect: str | None = None
    judge_in_batches: Judge | None = None
    """With `batch_effect`: the looser rule for a load, where requests may share a batch."""
    kept_reply_bytes: int = Job.kept_reply_bytes
    codec: Callable[[], Codec | None] = lambda: None
    """Known once replies have been judged."""
    judged_by: Callable[[], Conditions] = dict
    """What the judge rests on, so that results judged otherwise are not pooled."""
    delivery: Delivery = Delivery()  # noqa: RUF009 - frozen, so sharing it is safe
    whole: bool = False
    """Whether each reply comes in one piece. It is read as a stream's are, but has no times."""
    lengths: Sequence[Lengths] = ()
    """For each request to an LLM."""
    recheck: bool = False
    """Whether the requests that a load samples are asked again afterwards, alone."""
    fit: Callable[[Endpoint, float], Sequence[Request]] | None = None
    """Given a server and a timeout, asks it what it takes and how it counts. Gives the requests."""
    decode: Callable[[bytes], Mapping[str, Any]] | None = None
    """A model server's reply as its outputs, which are arrays."""

    @property
    def streams(self) -> bool:
        return self.delivery.stream is not None and not self.whole

    def fitted_to(self, endpoint: Endpoint, timeout_s: float) -> "Workload":
        if not self.fit:
            return self
        return replace(self, requests=self.fit(endpoint, timeout_s), fit=None)

    @property
    def distinct(self) -> int:
        return len({(it.method, it.path, it.body, it.script) for it in self.requests})

    @property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for request in self.requests:
            digest.update(repr(request.script).encode() if request.script else request.body)
        return digest.hexdigest()

    def resumed_after(self, sent: int) -> "Workload":
        """Short loads that each began with the first input would never reach the last."""
        every = list(self.order or openers(self.requests))
        first = sent % len(every)
        return replace(self, order=every[first:] + every[:first])

    def arranged(self, sends: Sequence[tuple[int, int]]) -> "Workload":
        """Sends these requests in this order; each is an index, and the group to time it in."""
        slots = {send: slot for slot, send in enumerate(dict.fromkeys(sends))}
        indexes = [index for index, _ in slots]

        def renumbered(judge: Judge | None) -> Judge | None:
            return judge and (lambda slot, reply: judge(indexes[slot], reply))

        return replace(
            self,
            requests=[
                replace(self.requests[index], group=group, next=None) for index, group in slots
            ],
            delivery=replace(self.delivery, routes=()),
            lengths=[self.lengths[index] for index in indexes if self.lengths],
            fit=None,
            order=[slots[send] for send in sends],
            judge=renumbered(self.judge),
            judge_in_batches=renumbered(self.judge_in_batches),
        )
