"""The keys of an experiment file. docs/experiments.md describes each."""

import json
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from servemark.catalog.llm import lengths
from servemark.catalog.protocols import TRANSPORTS
from servemark.catalog.stacks import STACKS
from servemark.codec import METHODS
from servemark.core import limits, units
from servemark.core.fields import (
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
from servemark.kmeans.bench.spec import TrainingSpec
from servemark.records.load import Load, parse_stage
from servemark.records.objective import Objective, parse_search_slo, parse_slo
from servemark.records.planned import Deployment, Sizing
from servemark.records.variants import ORIGINAL

StackName = Annotated[str, one_of("stack", STACKS)]
ProtocolName = Annotated[str, one_of("protocol", TRANSPORTS)]


T = TypeVar("T")
Listed = Annotated[list[T], BeforeValidator(lambda it: it if isinstance(it, list) else [it])]
"""Unlike an axis, all of it goes into one trial."""
Length = Annotated[str, BeforeValidator(lambda it: str(it) if type(it) is int else it)]

OF_BODIES = ("body", "bodies", "form", "method", "expect", "ignore", "tolerance")
OF_PROMPTS = (
    *("data", "prompt_tokens", "output_tokens", "shared_prefix", "turns", "extra"),
    *("check_answers", "verbatim"),
)
OF_REQUESTS = (*OF_BODIES, *OF_PROMPTS, "stream", "silence")


def _read_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def _body(value: Any) -> Any:
    return json.dumps(value, default=str).encode() if isinstance(value, dict) else value


def _expect(value: Any) -> Any:
    if isinstance(value, dict | list):
        raise ValueError('save the right reply in a file and name that: expect = "reply.json".')
    return value


def _form(value: Any) -> Any:
    return [f"{name}={it}" for name, it in value.items()] if isinstance(value, dict) else value


class LoadKeys(Table):
    """The options of `servemark load`. They stand in `[load]`, or in one deployment for itself."""

    concurrency: Many[Slots] | None = None
    rate: Many[Rate] | None = None
    arrivals: Literal["constant", "poisson"] = "poisson"
    stage: Listed[Annotated[str, _read_by(parse_stage)]] | None = Field(
        default=None, max_length=limits.STAGES
    )
    trace: str | None = None
    speed: float | None = None
    duration: Positive = 10.0
    requests: Annotated[int, Field(ge=1, le=limits.REQUESTS)] | None = None
    warmup: Seconds = 2.0
    timeout: Positive | None = None
    connections: Slots | None = None
    max_in_flight: Slots = Load.max_in_flight
    http2: bool = False
    slo: Annotated[str, _read_by(parse_slo)] | None = None
    error_budget: Share | None = None

    body: Listed[Annotated[str | bytes, BeforeValidator(_body)]] | None = None
    bodies: str | None = None
    form: Annotated[Listed[str], BeforeValidator(_form)] | None = None
    method: str | None = None
    expect: Annotated[str, BeforeValidator(_expect)] | None = None
    ignore: Listed[str] | None = None
    tolerance: float | None = None
    stream: bool | None = None
    silence: Positive | None = None

    data: str | None = None
    prompt_tokens: Length | None = None
    output_tokens: Length | None = None
    shared_prefix: int | None = None
    turns: int | None = None
    extra: dict[str, Any] | str | None = None
    check_answers: int | None = None
    verbatim: bool | None = None


class LoadSpec(LoadKeys):
    batch: Many[Annotated[int, Field(ge=1, le=limits.BATCH)]] = [1]
    payload: Many[Annotated[str, one_of("payload", ("tensor", "image"))]] = ["tensor"]
    threads: Threads | None = None


class DeploymentSpec(LoadKeys):
    stack: StackName
    name: Name | None = None
    runtime: Name | None = None
    variant: Many[Name] | None = None
    protocol: Many[ProtocolName] | None = None
    cores: Many[Threads] = [1]
    workers: Many[Threads] | None = None
    threads: Many[Threads] = [1]
    replicas: Many[Threads] = [1]
    max_batch: Many[Annotated[int, Field(ge=0, le=limits.BATCH)]] = [0]
    batch_wait: Seconds = Deployment.batch_wait_s
    cache: Many[bool] = [False]
    context: Annotated[int, Field(ge=16, le=lengths.MOST_TOKENS)] | None = None
    steady: bool = True
    device: Annotated[str, one_of("device", ("cpu", "cuda"))] = "cpu"
    python: str | None = None
    command: list[str] = []
    path: Annotated[str, Field(pattern="^/")] | None = None
    url: str | None = None
    model_name: Name | None = None
    pid: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    prometheus: str | None = None
    headers: dict[str, str] = {}
    cacert: str | None = None
    cert: str | None = None
    key: str | None = None
    insecure: bool = False
    startup_timeout: Positive = Deployment.startup_timeout_s


def _repeats(value: Any) -> str:
    if str(value).lower() == "zipf":
        return "zipf"
    if (share := units.parse_share(value)) > 1:
        raise ValueError("a share of repeats is at most 100%.")
    return f"{100 * share:g}%"


class CachingSpec(Table):
    cold_start: bool = True
    repeats: Many[Annotated[str, BeforeValidator(_repeats)]] = ["50%"]
    requests: Annotated[int, Field(ge=1, le=limits.INPUTS)] = 2000
    concurrency: Slots = 1


class ClientsSpec(Table):
    connections: Many[Annotated[int, Field(ge=1, le=1000)]] = [4]
    calls_per_connection: Many[Annotated[int, Field(ge=1, le=100)]] = [1, 16]


class ObjectiveSpec(Table):
    slo: Annotated[str, _read_by(parse_search_slo)]
    error_budget: Share = Objective.error_budget
    probe: Positive = 5.0
    target_rate: Rate | None = None
    core_hour_price: Annotated[float, Field(gt=0)] | None = None
    headroom: Annotated[Share, Field(lt=1)] = Sizing.headroom


def _variant(text: str) -> str:
    # Late, since it brings in the data readers.
    from servemark.catalog.variants import parse

    parse(text)
    return text


class Spec(Table):
    name: Name | None = None
    model: str = "kmeans"
    predict_with: Annotated[str, one_of("method", METHODS)] | None = None
    requirements: list[str] = []
    python: str | None = None
    data: str | None = None
    labels: Name | None = None
    variant: Many[Annotated[str, AfterValidator(_variant)]] = [ORIGINAL]
    inputs: Annotated[int, Field(ge=1, le=limits.INPUTS)] = 1000
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    repeat: Repeat = 3
    together: Threads = 8
    share_cores: bool = False
    training: TrainingSpec | None = None
    load: LoadSpec = LoadSpec()
    caching: CachingSpec | None = None
    clients: ClientsSpec | None = None
    objective: ObjectiveSpec | None = None
    deployment: list[DeploymentSpec] = []
