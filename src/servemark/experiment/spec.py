"""The keys of an experiment file. docs/experiments.md describes each."""

from typing import Annotated, Literal

from pydantic import Field

from servemark.core import limits
from servemark.experiment.fields import (
    Many,
    Name,
    Positive,
    Repeat,
    Seconds,
    Slots,
    Table,
    Threads,
    one_of,
)
from servemark.experiment.training import TrainingSpec
from servemark.protocols import PROTOCOLS
from servemark.stacks import STACKS

StackName = Annotated[str, one_of("stack", STACKS)]
ProtocolName = Annotated[str, one_of("protocol", PROTOCOLS)]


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
    replicas: Many[Threads] = [1]
    max_batch: Many[Annotated[int, Field(ge=0, le=limits.BATCH)]] = [0]
    batch_wait: Seconds = 0.005
    cache: Many[bool] = [False]
    device: Annotated[str, one_of("device", ("cpu", "cuda"))] = "cpu"
    command: list[str] = []
    url: str | None = None
    model_name: Name | None = None
    startup_timeout: Positive = 120.0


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
