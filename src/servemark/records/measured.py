"""What a run found."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import Literal, NamedTuple

from servemark.records.answers import Answers
from servemark.records.load import Load
from servemark.records.measurement import Measurement
from servemark.records.planned import Experiment, Setup
from servemark.records.streams import Agreement, Lengths
from servemark.records.training import Training

Status = Literal["ok", "failed", "skipped"]

BUSY_SHARE = 0.15
RELAYS = (
    *("docker", "docker-compose", "docker-proxy", "com.docker.cli", "nerdctl", "kubectl", "ssh"),
    *("podman", "podman-compose", "podman-remote"),
    *("rootlesskit", "rootlessport", "slirp4netns", "pasta", "pasta.avx2"),
)
"""Programs that start a server elsewhere, or pass its traffic on. Their usage is not its usage."""


@dataclass(frozen=True)
class Machine:
    cpu: str
    cores: int
    memory_bytes: int
    system: str
    versions: dict[str, str]
    cpu_quota: int | None = None
    """How many of the cores a container may keep busy, rounded up, if not all."""


class Usage(NamedTuple):
    """A server's whole process tree at one moment, timed from the start of the window."""

    at_s: float
    cpu_s: float | None
    rss_bytes: int | None
    """Both are None if the server's processes are out of sight, as in a container."""
    gpu_percent: float | None = None
    gpu_bytes: int | None = None
    gpu_joules: float | None = None
    """A running total, like `cpu_s`."""


@dataclass(frozen=True)
class Codec:
    """The client's work on one request, which happens outside the timer."""

    request_bytes: float
    reply_bytes: float
    encode_ms: float
    decode_ms: float


@dataclass(frozen=True)
class Contention:
    """The shares of the CPU time that a load wanted, over so many seconds, and did not get."""

    seconds: float
    stolen: float
    """By the hypervisor."""
    throttled: float
    """By a container's quota."""
    others: float
    """By other processes."""
    paused: float
    """While nothing ran at all, which the others may also count."""

    @property
    def share(self) -> float:
        return max(self.stolen + self.throttled + self.others, self.paused)

    @property
    def busy(self) -> bool:
        """The kernel counts in hundredths of a second, so a few of those prove nothing."""
        return self.share >= BUSY_SHARE and self.share * self.seconds >= 0.1

    @staticmethod
    def over(parts: Sequence["Contention"]) -> "Contention | None":
        if not (seconds := sum(part.seconds for part in parts)):
            return None
        rows = ([part.seconds * share for share in astuple(part)[1:]] for part in parts)
        return Contention(seconds, *(round(sum(it) / seconds, 3) for it in zip(*rows, strict=True)))


@dataclass(frozen=True)
class Probe:
    """One rate, tried against an objective."""

    load: Load
    measurement: Measurement
    violations: int
    verdict: Literal["passed", "late", "errors", "backlog"]
    contention: Contention | None = None


@dataclass(frozen=True)
class Capacity:
    rps: float | None
    """None if no rate meets the objective."""
    limited_by: Literal["server", "generator", "rejections", "search"]
    note: str
    probes: tuple[Probe, ...]


@dataclass(frozen=True)
class Trial:
    setup: Setup
    repetition: int
    status: Status
    reason: str | None = None
    log_tail: str | None = None
    measurements: tuple[Measurement, ...] = ()
    """One for each URL and generator."""
    wrong_before_load: int = 0
    distinct_inputs: int = 0
    codec: Codec | None = None
    usage: tuple[Usage, ...] = ()
    ready_s: float | None = None
    first_ms: float | None = None
    """The latency of the first request that this server answered."""
    model_ms: float | None = None
    """The model's own time for one such request, with no server around it."""
    repeat_speedup: float | None = None
    """How much faster the server answered an input the second time, during verification."""
    cache_hit_rate: float | None = None
    capacity: Capacity | None = None
    exposed: tuple[str, ...] = ()
    """Addresses beyond loopback on which the server listened."""
    shared_cores: bool = False
    settings: dict[str, str] = field(default_factory=dict)
    hyperthreads: bool = False
    """Whether two of the server's CPUs were threads of one physical core."""
    batch_effect: str | None = None
    """How batching changes the model's answers, if they were judged with that allowed for."""
    contention: Contention | None = None
    heat: str | None = None
    """The same in trials that took turns with each other, and so may be compared in pairs."""
    rounds: int = 1
    spent_s: float = 0.0
    """In a race, the wall time since the trial before. It counts against the budget."""
    bundle: str | None = None
    """The digest of the server's files and locked requirements, which the results folder keeps."""
    sample: str | None = None
    """Likewise, of some of its inputs with their right answers."""
    lengths: Lengths | None = None
    """Of an LLM's prompts and answers, on average over the requests that succeeded."""
    agreement: Agreement | None = None
    """Between an LLM's answers under this load and its answers alone."""


@dataclass(frozen=True)
class Run:
    """Everything in one results folder."""

    experiment: Experiment
    machine: Machine
    started: str
    trials: tuple[Trial, ...] = ()
    training: tuple[Training, ...] = ()
    answers: Answers | None = None

    @property
    def results(self) -> tuple[Trial | Training, ...]:
        return *self.trials, *self.training
