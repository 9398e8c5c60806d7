"""What a user may ask for, under the names that the command line and Python share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from servemark.records.load import Load

if TYPE_CHECKING:
    from servemark.catalog.models.model import Model


T = TypeVar("T")


@dataclass(frozen=True)
class ModelOptions:
    model: str | None = None
    data: Path | None = None
    requirements: Sequence[str] = ()
    predict_with: str | None = None
    python: str | None = None
    labels: str | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From a command's or a function's own arguments. Those that are None keep the default."""
        given: dict[str, Any] = {}
        for option in fields(cls):
            if (value := arguments.get(option.name)) is None:
                continue
            if option.type == Path | None:
                value = Path(value)
            elif option.default == () and not isinstance(value, Mapping):
                several = isinstance(value, Sequence) and not isinstance(value, str | bytes)
                value = list(value) if several else [value]
            given[option.name] = str(value) if option.type == str | None else value
        return cls(**given)

    def open(self) -> "Model":
        # Only a model needs the numerical libraries, which take a second to load.
        from servemark.catalog.models import open_model

        assert self.model is not None
        return open_model(
            self.model, self.data, self.requirements, self.predict_with, self.python, self.labels
        )


@dataclass(frozen=True)
class Options(ModelOptions):
    """What `run` may change in an experiment."""

    quick: bool = False
    variant: Sequence[str] = ()
    stack: Sequence[str] = ()
    protocol: Sequence[str] = ()
    concurrency: Sequence[int] = ()
    batch: Sequence[int] = ()
    duration: str | float | None = None
    repeat: int | None = None
    prompt_tokens: str | None = None
    output_tokens: str | None = None
    shared_prefix: int | None = None
    turns: int | None = None
    slo: str | None = None
    target_rate: float | None = None
    core_hour_price: float | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Further keys, in the experiment file's own shape."""


@dataclass(frozen=True)
class TuneOptions(Options):
    budget: str | float = "10m"
    max_loss: str | float | None = None
    trace: Path | None = None
    speed: float | None = None


@dataclass(frozen=True)
class EndpointOptions(ModelOptions):
    """Of `load`, `capacity` and `ab`."""

    url: Sequence[str] = ()
    body: Sequence[str | PathLike[str] | bytes] = ()
    bodies: Path | None = None
    form: Sequence[str] = ()
    expect: Path | None = None
    ignore: Sequence[str] = ()
    tolerance: float | None = None
    method: str | None = None
    headers: Sequence[str] | Mapping[str, str] = ()
    protocol: str | None = None
    model_name: str | None = None
    batch: int = 1
    stream: bool | None = None
    silence: str | float | None = None
    prompt_tokens: str | None = None
    output_tokens: str | None = None
    shared_prefix: int | None = None
    turns: int | None = None
    extra: str | Mapping[str, Any] | None = None
    check_answers: int | None = None
    verbatim: bool = False
    concurrency: int | None = None
    rate: float | None = None
    stage: Sequence[str] = ()
    trace: Path | None = None
    speed: float | None = None
    slo: str | None = None
    error_budget: str | float | None = None
    arrivals: str | None = None
    max_in_flight: int | None = None
    duration: str | float | None = None
    requests: int | None = None
    warmup: str | float = Load.warmup_s
    timeout: str | float | None = None
    connections: int | None = None
    http2: bool = False
    threads: int = Load.threads
    seed: int = Load.seed
    cacert: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    insecure: bool = False
    pid: int | None = None
    prometheus: str | None = None
    scheduler: str | None = None
    out: Path | None = None

    def part(self, kind: type[T]) -> T:
        """A record of those options that have the names of its fields."""
        return kind(**{it.name: getattr(self, it.name) for it in fields(cast(Any, kind))})
