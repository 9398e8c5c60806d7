"""From an experiment and the command line's options to a plan of what to run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from servemark.core import limits
from servemark.core.errors import InputError
from servemark.core.objective import parse_slo
from servemark.core.records import Deployment, Experiment, Setup, Sizing
from servemark.core.wire import Endpoint, Tls
from servemark.data import read_dataset
from servemark.experiment import access, deployments, setups
from servemark.experiment.reader import Source, read_spec
from servemark.experiment.setups import Payload
from servemark.experiment.spec import Spec
from servemark.experiment.training import training_s, training_setups
from servemark.models import BUILT_IN, open_model
from servemark.models.model import Model
from servemark.stacks import obstacle

# Rough costs, for the estimate of a run's duration only.
_START_S = {"torchserve": 12.0, "mlserver": 12.0, "triton": 5.0, "tonic": 0.5, "endpoint": 0.0}
_OTHER_START_S, _AROUND_TRIAL_S, _REQUEST_S, _PROBES = 2.5, 0.25, 0.003, 10
_MODEL_SUFFIXES = (".json", ".onnx", ".joblib", ".py", ".pt")


@dataclass(frozen=True)
class Options:
    """What the command line may change in an experiment."""

    quick: bool = False
    model: str | None = None
    requirements: Sequence[str] = ()
    data: Path | None = None
    stacks: Sequence[str] = ()
    protocols: Sequence[str] = ()
    concurrency: Sequence[int] = ()
    batch: Sequence[int] = ()
    duration: str | float | None = None
    repeat: int | None = None
    slo: str | None = None
    target_rate: float | None = None
    core_hour_price: float | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Further keys, in the experiment file's own shape."""


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    payloads: Mapping[str, Payload]
    skipped: Mapping[Setup, str]
    endpoints: Mapping[str, Endpoint]
    """The servers that are already running, by the name of their deployment."""

    @cached_property
    def servers(self) -> list[list[Setup]]:
        """The setups of one repetition, grouped by the server that they run on."""
        # Each cold start needs a fresh server.
        cold = any(setup.study == "cold-start" for setup in self.experiment.setups)
        groups: dict[tuple[object, ...], list[Setup]] = {}
        for setup in self.experiment.setups:
            own = (setup.protocol, setup.batch) if cold else ()
            groups.setdefault((setup.deployment, setup.payload, *own), []).append(setup)
        return list(groups.values())

    @cached_property
    def trial_s(self) -> dict[Setup, float]:
        """The expected duration of each trial that will run, with its share of a server's start."""
        costs = {}
        for group in self.servers:
            running = [setup for setup in group if setup not in self.skipped]
            for setup in running:
                load = setup.load
                start_s = _START_S.get(setup.deployment.stack, _OTHER_START_S) / len(running)
                load_s = load.duration_s or _REQUEST_S * (load.requests or 0)
                load_s *= _PROBES if setup.study == "capacity" else 1
                costs[setup] = start_s + load.warmup_s + load_s + _AROUND_TRIAL_S
        return costs

    def tls(self, deployment: Deployment) -> Tls | None:
        return running.tls if (running := self.endpoints.get(deployment.name)) else None

    @property
    def expected_s(self) -> float:
        training = sum(map(training_s, self.experiment.training)) * self.experiment.training_repeat
        return self.experiment.repeat * sum(self.trial_s.values()) + training


def make_plan(name: str | None, options: Options) -> Plan:
    given = None
    if name is None and options.model:
        given = open_model(options.model, options.data, options.requirements)
    name = name or ("frameworks" if given and "centroids" not in given.exports else "kmeans")
    spec, source = read_spec(name, options.quick, _overrides(options))
    for index, table in enumerate(spec.deployment):
        if mistake := deployments.mistake(table):
            raise source.error(["deployment", index, mistake[0]], mistake[1])
    folder = source.path.parent
    model_source = options.model or _beside(folder, spec.model)
    data_file = options.data or (folder / spec.data if spec.data else None)
    needs = options.requirements or [_beside(folder, item) for item in spec.requirements]
    model = given or open_model(model_source, data_file, needs)
    payloads = _payloads(spec, model, data_file)

    expanded = setups.expand(spec, payloads, options.stacks, options.protocols)
    serving = tuple(islice(expanded, limits.TRIALS + 1))
    training = training_setups(spec.training, folder) if spec.training else ()
    training_repeat = spec.training.repeat if spec.training else 0
    if len(serving) * spec.repeat + len(training) * training_repeat > limits.TRIALS:
        raise InputError(f"{name} has more than the limit of {limits.TRIALS:,} trials. Split it.")
    if not serving and not training:
        raise InputError(f"{name} has nothing to measure. Add a [[deployment]] or [training].")
    _check_deployments(serving)
    goal, data = spec.objective, next(iter(payloads.values())).data
    model_options = [
        "--model",
        model_source,
        *(word for item in needs for word in ("--requirements", item)),
    ]
    experiment = Experiment(
        spec.name or source.path.stem,
        model.name,
        model.digest,
        data.digest if data else "",
        spec.inputs,
        spec.seed,
        spec.repeat,
        tuple(dict.fromkeys(serving)),
        training_repeat,
        training,
        parse_slo(goal.slo, goal.error_budget) if goal else None,
        Sizing(goal.target_rate, goal.core_hour_price, goal.headroom) if goal else Sizing(),
        (*model_options, *(("--data", str(data_file)) if data_file else ())),
    )
    reasons = {setup: setups.skip_reason(setup, payloads[setup.payload].model) for setup in serving}
    skipped = {setup: why for setup, why in reasons.items() if why}
    return Plan(experiment, payloads, skipped, _endpoints(spec, source, model, serving))


def _endpoints(
    spec: Spec, source: Source, model: Model, serving: Sequence[Setup]
) -> dict[str, Endpoint]:
    wanted, found = {setup.deployment for setup in serving if setup.deployment.url}, {}
    for index, table in enumerate(spec.deployment):
        for deployment in wanted.intersection(
            deployments.expand(table, model) if table.url else ()
        ):
            try:
                found[deployment.name] = access.endpoint_of(table, source.path.parent)
            except InputError as error:
                raise source.error(["deployment", index], str(error)) from None
    return found


def _beside(folder: Path, name: str) -> str:
    """A file that an experiment names is beside it. Any other name stays as it is."""
    path = name.rpartition(":")[0] or name
    is_file = (folder / path).exists() or Path(path).suffix in _MODEL_SUFFIXES
    return str(folder / name) if is_file and name not in BUILT_IN else name


def _overrides(options: Options) -> dict[str, Any]:
    def given(**keys: Any) -> dict[str, Any]:
        return {key: value for key, value in keys.items() if value not in (None, [], {})}

    load = given(duration=options.duration, batch=list(options.batch))
    if options.concurrency:
        load |= {"concurrency": list(options.concurrency), "rate": None}
    objective = given(
        slo=options.slo, target_rate=options.target_rate, core_hour_price=options.core_hour_price
    )
    if options.slo and (options.quick or options.duration):
        objective["probe"] = options.duration or "1s"
    return given(load=load, repeat=options.repeat, objective=objective) | dict(options.overrides)


def _payloads(spec: Spec, model: Model, data_file: Path | None) -> dict[str, Payload]:
    """Image files are sent only where the model takes them and the data, if any, has them."""
    forms = {
        "tensor": model,
        "image": model.as_image if not data_file or data_file.is_dir() else None,
    }
    payloads = {
        name: Payload(form, read_dataset(data_file, form.signature) if data_file else None)
        for name in spec.load.payload
        if (form := forms[name])
    }
    if not payloads:
        raise InputError(
            'payload = "image" needs a model that takes image files, and any data as a folder. '
            f'For {model.name}, use payload = "tensor".'
        )
    return payloads


def _check_deployments(serving: Sequence[Setup]) -> None:
    distinct = {setup.deployment for setup in serving}
    for name, count in Counter(deployment.name for deployment in distinct).items():
        if count > 1:
            raise InputError(f"{count} deployments are called {name!r}. Give each its own `name`.")
    # A skip could pass unnoticed, and leave a report of CPU figures where a GPU was meant.
    for deployment in distinct:
        if deployment.device != "cpu" and (reason := obstacle(deployment)):
            raise InputError(f"{deployment.name} asks for a GPU, but {reason}.")
