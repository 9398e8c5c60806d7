"""The keys of an experiment file. docs/experiments.md describes each."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from servemark.core import limits, units
from servemark.core.errors import unknown
from servemark.kmeans.contenders import CONTENDERS
from servemark.protocols import PROTOCOLS
from servemark.stacks import STACKS

T = TypeVar("T")


def _one_of(what: str, choices: Iterable[str]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in choices:
            raise ValueError(unknown(what, name, choices))
        return name

    return AfterValidator(check)


def _seconds(value: Any) -> Any:
    return units.parse_duration(value) if isinstance(value, str) else value


def _printable(name: str) -> str:
    if not name.isprintable():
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
StackName = Annotated[str, _one_of("stack", STACKS)]
ProtocolName = Annotated[str, _one_of("protocol", PROTOCOLS)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class LoadSpec(Table):
    concurrency: Many[Slots] | None = None
    rate: Many[Annotated[float, Field(ge=0.001, le=limits.RATE)]] | None = None
    arrivals: Literal["constant", "poisson"] = "poisson"
    batch: Many[Annotated[int, Field(ge=1, le=limits.BATCH)]] = [1]
    duration: Positive = 10.0
    warmup: Seconds = 2.0
    timeout: Positive = 20.0
    connections: Slots | None = None
    threads: Threads | None = None


class DeploymentSpec(Table):
    stack: StackName
    name: Name | None = None
    runtime: Name | None = None
    protocol: Many[ProtocolName] | None = None
    cores: Many[Threads] = [1]
    workers: Many[Threads] | None = None
    threads: Many[Threads] = [1]
    command: list[str] = []
    url: str | None = None
    startup_timeout: Positive = 120.0


class TrainingSpec(Table):
    implementation: Many[Annotated[str, _one_of("implementation", CONTENDERS)]] = list(CONTENDERS)
    samples: Annotated[int, Field(ge=2)] = 1_000_000
    features: Annotated[int, Field(ge=1)] = 2
    clusters: Annotated[int, Field(ge=1)] = 3
    max_iterations: Annotated[int, Field(ge=1, le=1_000_000)] = 100
    tolerance: Annotated[float, Field(gt=0)] = 1e-4
    threads: Threads | None = None
    repeat: Repeat = 5


class Spec(Table):
    name: Name | None = None
    model: str = "kmeans"
    data: str | None = None
    inputs: Annotated[int, Field(ge=1, le=limits.INPUTS)] = 1000
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    repeat: Repeat = 3
    training: TrainingSpec | None = None
    load: LoadSpec = LoadSpec()
    deployment: list[DeploymentSpec] = []
