"""What a run sets out to measure."""

from dataclasses import dataclass, field
from typing import Literal

from servemark.records.load import Load
from servemark.records.objective import Objective
from servemark.records.traffic import Traffic
from servemark.records.training import TrainingSetup
from servemark.records.variants import ORIGINAL as ORIGINAL
from servemark.records.variants import Fidelity

Study = Literal["load", "clients", "cold-start", "repeats", "prefix", "capacity"]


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
    python: str | None = field(default=None, repr=False)
    """The user's own interpreter, if the server runs on one."""
    variant: str = ORIGINAL
    """Which form of the model it serves."""
    steady: bool = False
    """For a stack that compiles itself as it runs: whether it has its production settings and is
    warmed up until steady. If not, it gives up some speed to reach the rest sooner."""
    context: int = 0
    """For a language model that we serve: the tokens in each of its `workers`, or slots."""
    prompting: tuple[str, ...] = ()
    """With `context`: the options of `servemark load` that shape prompts as its trials did."""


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
    """In the `repeats` study, how many inputs were sent before: "50%" and so on, or "zipf".
    In the `prefix` study, how much of each prompt is shared."""
    stage: Literal["screen", "contest", "curve"] | None = None
    """In a race: a trial that picks the winner, or draws its latency, and is not for the record."""

    @property
    def label(self) -> str:
        load = self.load
        return {
            "clients": f"{load.label} on {load.connections} connections",
            "cold-start": "cold start",
            "repeats": f"repeats {self.repeats}",
            "prefix": f"shared prefix {self.repeats}",
            "capacity": "capacity search",
        }.get(self.study, load.label)

    def describe(self, name: str) -> str:
        rows = "" if self.payload in ("body", "prompts") else f"{self.payload} batch {self.batch}, "
        return f"{name}, {self.protocol}, {rows}{self.label}"


@dataclass(frozen=True)
class Sizing:
    """What turns a capacity into replicas and cost."""

    target_rate: float | None = None
    core_hour_price: float | None = None
    headroom: float = 0.3
    """The share of each replica's capacity that is left unused."""
    traffic: Traffic | None = None


@dataclass(frozen=True)
class Race:
    """What makes an experiment's setups candidates, of which only the promising ones run."""

    budget_s: float
    max_loss: float | None = None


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
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What a reader should know of the model."""
    race: Race | None = None
    variants: tuple[Fidelity, ...] = ()
    """The original first. Empty if there is no other."""

    @property
    def too_lossy(self) -> set[str]:
        """The variants that are measured but never recommended. One asked for alone is not."""
        most = self.race.max_loss if self.race else None
        lossy = (it for it in self.variants if it.status == "lossy")
        names = {it.name for it in lossy if most is None or it.loss is None or it.loss > most}
        return names if {setup.deployment.variant for setup in self.setups} - names else set()
