"""What a run plans and what it stores.

These records are the stored format. A new field needs a default that describes older runs.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from servemark.core.measurement import Measurement
from servemark.core.training import Training, TrainingSetup

Status = Literal["ok", "failed", "skipped"]
Arrivals = Literal["constant", "poisson"]
Study = Literal["load", "clients", "cold-start", "repeats", "capacity"]

DEFAULT_CONCURRENCY = 64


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
    warm_connections: int = field(default=0, repr=False)
    """The least that an open loop over HTTP opens beforehand, unless `connections` is given."""

    @property
    def label(self) -> str:
        if self.rate:
            return f"{self.rate:,.10g} req/s"
        return f"concurrency {self.concurrency:,}" if self.concurrency else "a searched rate"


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
    """What the model is called on the server."""
    pid: int | None = field(default=None, compare=False)
    prometheus: str | None = None
    """With `pid`: where to read the CPU and memory of a server that we did not start."""
    startup_timeout_s: float = 120.0


@dataclass(frozen=True)
class Setup:
    """Everything that the repetitions of a trial have in common."""

    deployment: Deployment
    protocol: str
    payload: str
    batch: int
    load: Load
    study: Study = "load"
    repeats: str | None = None
    """In the `repeats` study, how many inputs were sent before: "50%" and so on, or "zipf"."""

    @property
    def label(self) -> str:
        load = self.load
        return {
            "clients": f"{load.label} on {load.connections} connections",
            "cold-start": "cold start",
            "repeats": f"repeats {self.repeats}",
            "capacity": "capacity search",
        }.get(self.study, load.label)

    def describe(self, name: str) -> str:
        return f"{name}, {self.protocol}, {self.payload} batch {self.batch}, {self.label}"


@dataclass(frozen=True)
class Objective:
    """At least `percentile` per cent of all requests get a right answer within `limit_ms`."""

    percentile: float
    limit_ms: float
    error_budget: float = 0.001
    """The share of requests that may fail or go unsent."""

    @property
    def label(self) -> str:
        return f"p{self.percentile:g} < {self.limit_ms:g} ms"


@dataclass(frozen=True)
class Sizing:
    """What turns a capacity into replicas and cost."""

    target_rate: float | None = None
    core_hour_price: float | None = None
    headroom: float = 0.3
    """The share of each replica's capacity that is left unused."""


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
    objective: Objective | None = None
    sizing: Sizing = Sizing()
    model_options: tuple[str, ...] = field(default=(), compare=False)
    """How to name the model to `servemark serve`. The digest, not the path, identifies it."""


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
    cpu_s: float
    rss_bytes: int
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
class Probe:
    """One rate, tried against an objective."""

    load: Load
    measurement: Measurement
    violations: int
    verdict: Literal["passed", "late", "errors", "backlog"]


@dataclass(frozen=True)
class Capacity:
    rps: float | None
    """None if no rate meets the objective."""
    limited_by: Literal["server", "generator"]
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


@dataclass(frozen=True)
class Run:
    """Everything in one results folder."""

    experiment: Experiment
    machine: Machine
    started: str
    trials: tuple[Trial, ...] = ()
    training: tuple[Training, ...] = ()

    @property
    def results(self) -> tuple[Trial | Training, ...]:
        return *self.trials, *self.training
