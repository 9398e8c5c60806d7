"""What a run plans and what it stores.

These records are the stored format. A new field needs a default that describes older runs.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from servemark.core.measurement import Measurement
from servemark.core.training import Training, TrainingSetup

Status = Literal["ok", "failed", "skipped"]
Arrivals = Literal["constant", "poisson"]


@dataclass(frozen=True)
class Load:
    """How hard and how long to send. With a `rate` the loop is open; without, it is closed."""

    concurrency: int | None = None
    rate: float | None = None
    arrivals: Arrivals = "constant"
    duration_s: float | None = None
    requests: int | None = None
    warmup_s: float = 0.0
    timeout_s: float = 20.0
    connections: int | None = None
    max_in_flight: int = 1024
    """The cap in an open loop."""
    threads: int = 1
    seed: int = 0

    @property
    def label(self) -> str:
        return f"{self.rate:,g} req/s" if self.rate else f"concurrency {self.concurrency:,}"


@dataclass(frozen=True)
class Deployment:
    name: str
    stack: str
    runtime: str
    cores: int = 1
    workers: int = 1
    threads: int = 1
    max_batch: int = 0
    """Dynamic batching joins up to this many waiting requests. Zero turns it off."""
    batch_wait_s: float = 0.005
    device: str = "cpu"
    cache: bool = False
    """Whether the server's response cache is on."""
    replicas: int = 1
    command: tuple[str, ...] = ()
    url: str | None = None
    model_name: str = "model"
    startup_timeout_s: float = 120.0


@dataclass(frozen=True)
class Setup:
    """Everything that the repetitions of a trial have in common."""

    deployment: Deployment
    protocol: str
    payload: str
    batch: int
    load: Load


@dataclass(frozen=True)
class Experiment:
    """A run resumes only an experiment that is equal to its own."""

    name: str
    model: str
    model_digest: str = ""
    data_digest: str = ""
    inputs: int = 0
    seed: int = 0
    repeat: int = 1
    setups: tuple[Setup, ...] = ()
    training_repeat: int = 0
    training: tuple[TrainingSetup, ...] = ()


@dataclass(frozen=True)
class Machine:
    cpu: str
    cores: int
    memory_bytes: int
    system: str
    versions: dict[str, str]


class Usage(NamedTuple):
    """A server's whole process tree at one moment, timed from the start of the window."""

    at_s: float
    cpu_s: float
    rss_bytes: int


@dataclass(frozen=True)
class Codec:
    """The client's work on one request, which happens outside the timer."""

    request_bytes: float
    reply_bytes: float
    encode_ms: float
    decode_ms: float


@dataclass(frozen=True)
class Trial:
    setup: Setup
    repetition: int
    status: Status
    reason: str | None = None
    log_tail: str | None = None
    measurements: tuple[Measurement, ...] = ()
    """One for each URL."""
    wrong_before_load: int = 0
    distinct_inputs: int = 0
    codec: Codec | None = None
    usage: tuple[Usage, ...] = ()
    ready_s: float | None = None
    shared_cores: bool = False
    settings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """Everything in one results folder."""

    experiment: Experiment
    machine: Machine
    started: str
    trials: tuple[Trial, ...] = ()
    training: tuple[Training, ...] = ()
