"""The keys of an experiment file. docs/experiments.md describes each."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from servemark.core import limits, units
from servemark.core.objective import parse_slo
from servemark.core.records import Objective, Sizing
from servemark.experiment.fields import (
    Many,
    Name,
    Positive,
    Rate,
    Repeat,
    Seconds,
    Share,
    Slots,
    Table,
    Threads,
    one_of,
)
from servemark.experiment.training_spec import TrainingSpec
from servemark.protocols import PROTOCOLS
from servemark.stacks import STACKS

StackName = Annotated[str, one_of("stack", STACKS)]
ProtocolName = Annotated[str, one_of("protocol", PROTOCOLS)]


class LoadSpec(Table):
    concurrency: Many[Slots] | None = None
    rate: Many[Rate] | None = None
    arrivals: Literal["constant", "poisson"] = "poisson"
    batch: Many[Annotated[int, Field(ge=1, le=limits.BATCH)]] = [1]
    payload: Many[Annotated[str, one_of("payload", ("tensor", "image"))]] = ["tensor"]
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
    replicas: Many[Threads] = [1]
    max_batch: Many[Annotated[int, Field(ge=0, le=limits.BATCH)]] = [0]
    batch_wait: Seconds = 0.005
    cache: Many[bool] = [False]
    device: Annotated[str, one_of("device", ("cpu", "cuda"))] = "cpu"
    command: list[str] = []
    url: str | None = None
    model_name: Name | None = None
    pid: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    prometheus: str | None = None
    headers: dict[str, str] = {}
    cacert: str | None = None
    cert: str | None = None
    key: str | None = None
    insecure: bool = False
    startup_timeout: Positive = 120.0


def _repeats(value: Any) -> str:
    if str(value).lower() == "zipf":
        return "zipf"
    if (share := units.parse_share(value)) > 1:
        raise ValueError("a share of repeats is at most 100%.")
    return f"{100 * share:g}%"


class CachingSpec(Table):
    cold_start: bool = True
    repeats: Many[Annotated[str, BeforeValidator(_repeats)]] = ["50%"]
    requests: Annotated[int, Field(ge=50, le=limits.INPUTS)] = 2000
    concurrency: Slots = 1


class ClientsSpec(Table):
    connections: Many[Annotated[int, Field(ge=1, le=1000)]] = [4]
    calls_per_connection: Many[Annotated[int, Field(ge=1, le=100)]] = [1, 16]


def _slo(text: str) -> str:
    parse_slo(text)
    return text


class ObjectiveSpec(Table):
    slo: Annotated[str, AfterValidator(_slo)]
    error_budget: Share = Objective.error_budget
    probe: Positive = 5.0
    target_rate: Rate | None = None
    core_hour_price: Annotated[float, Field(gt=0)] | None = None
    headroom: Annotated[Share, Field(lt=1)] = Sizing.headroom


class Spec(Table):
    name: Name | None = None
    model: str = "kmeans"
    requirements: list[str] = []
    data: str | None = None
    inputs: Annotated[int, Field(ge=1, le=limits.INPUTS)] = 1000
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    repeat: Repeat = 3
    training: TrainingSpec | None = None
    load: LoadSpec = LoadSpec()
    caching: CachingSpec | None = None
    clients: ClientsSpec | None = None
    objective: ObjectiveSpec | None = None
    deployment: list[DeploymentSpec] = []
