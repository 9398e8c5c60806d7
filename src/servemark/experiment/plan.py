"""From an experiment and the command line's options to a plan of what to run."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from servemark.catalog.models import BUILT_IN, NO_MODEL, gguf, open_model
from servemark.catalog.models.model import Model
from servemark.catalog.protocols import OF_LANGUAGE, PROTOCOLS, TRANSPORTS
from servemark.catalog.stacks import STACKS, obstacle
from servemark.catalog.variants import parse_all
from servemark.core import limits, secrets
from servemark.core.errors import InputError, choose, unknown
from servemark.core.wire import Endpoint
from servemark.data import read_dataset
from servemark.experiment import language, own_requests, setups
from servemark.experiment.gguf_variants import COMPARING_S, gguf_variants
from servemark.experiment.options import Options
from servemark.experiment.own_requests import Asking
from servemark.experiment.reader import BUILT_IN as BUILT_IN_EXPERIMENTS
from servemark.experiment.reader import FOR_GGUF, Source, read_spec
from servemark.experiment.setups import Variant
from servemark.experiment.spec import Spec
from servemark.experiment.tables import check_keys, serving_of
from servemark.experiment.variants import open_variants, recorded
from servemark.hosting import interpreters
from servemark.kmeans.bench.setups import training_s, training_setups
from servemark.records.objective import parse_search_slo
from servemark.records.planned import ORIGINAL, Experiment, Setup, Sizing

# Rough costs, for the estimate of a run's duration only.
_AROUND_TRIAL_S, _REQUEST_S, _ANSWER_S, _PROBES = 0.25, 0.003, 2.0, 10
_MODEL_SUFFIXES = (".json", ".onnx", ".joblib", ".py", ".pt", ".pt2", ".ubj", ".pkl", ".gguf")


def trial_s(setup: Setup) -> float:
    """The expected duration, apart from its server's start."""
    load = setup.load
    each_s = _ANSWER_S if setup.protocol in OF_LANGUAGE else _REQUEST_S
    load_s = load.window_s or (load.requests or 0) * (1 / load.rate if load.rate else each_s)
    return load.warmup_s + load_s * (_PROBES if setup.study == "capacity" else 1) + _AROUND_TRIAL_S


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    variants: Sequence[Variant]
    skipped: Mapping[Setup, str]
    askings: Mapping[str, Asking]
    """By the name of its deployment."""
    together: int
    """How many servers may be up at once, to take turns."""

    @cached_property
    def endpoints(self) -> dict[str, Endpoint]:
        """The servers that are already running, by the name of their deployment."""
        return {name: it.endpoint for name, it in self.askings.items() if it.options.url}

    def asking(self, setup: Setup) -> Asking | None:
        """None for one that is sent a model's tensors."""
        return None if setup.protocol in PROTOCOLS else self.askings[setup.deployment.name]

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
        """Of each trial that will run."""
        return {it: trial_s(it) for it in self.experiment.setups if it not in self.skipped}

    def costs_s(self, setups: Sequence[Setup]) -> dict[str, float]:
        """By kind of step, for some trials on one server."""
        costs: dict[str, float] = defaultdict(float)
        for setup in (it for it in setups if it in self.trial_s):
            costs[setup.study] += self.trial_s[setup]
            costs[setup.deployment.stack] = STACKS[setup.deployment.stack].start_s
            if setup.deployment.steady and (compiler := STACKS[setup.deployment.stack].compiler):
                costs["warm-up"] = compiler.usual_s * len({it.protocol for it in setups})
        return costs

    def hurried(self) -> "Plan":
        """With no deployment warmed up until it is steady."""

        def changed(setup: Setup) -> Setup:
            # A slow model would begin no answer after even a short warm-up.
            if setup.protocol in OF_LANGUAGE:
                setup = replace(setup, load=replace(setup.load, warmup_s=0.0))
            return replace(setup, deployment=replace(setup.deployment, steady=False))

        experiment = replace(self.experiment, setups=tuple(map(changed, self.experiment.setups)))
        skipped = {changed(setup): why for setup, why in self.skipped.items()}
        return replace(self, experiment=experiment, skipped=skipped)

    def variant(self, setup: Setup) -> Variant:
        payload = own_requests.PAYLOAD if setup.protocol in OF_LANGUAGE else setup.payload
        wanted = setup.deployment.variant, payload
        return next(it for it in self.variants if (it.name, it.payload) == wanted)

    @property
    def expected_s(self) -> float:
        if self.experiment.race:
            return self.experiment.race.budget_s
        training = sum(map(training_s, self.experiment.training)) * self.experiment.training_repeat
        serving = sum(sum(self.costs_s(setups).values()) for setups in self.servers)
        return self.experiment.repeat * serving + training


def _named(name: str | None, given: Model | None) -> str:
    if not (given and given.language):
        return name or ("frameworks" if given and "centroids" not in given.exports else "kmeans")
    if name in (None, "frameworks", "caching"):
        return str(FOR_GGUF["caching" if name == "caching" else "llm"])
    if name in BUILT_IN_EXPERIMENTS:
        raise InputError(f"the experiment {name} is not for a language model. Leave it out.")
    return str(name)


def _of_tensors(
    spec: Spec, model: Model, data_file: Path | None, wanted: Mapping[str, str], labels: str | None
) -> tuple[list[Variant], list[Variant]]:
    """All that were opened, and those to deploy."""
    # As tensors, a folder of images is many times its size.
    read = "tensor" in spec.load.payload or list(wanted) != [ORIGINAL]
    opened = open_variants(model, data_file if read else None, list(wanted.values()), labels)
    return opened, _as_sent(spec, [it for it in opened if it.name in wanted], data_file)


def make_plan(
    name: str | None, options: Options, given: Model | None = None, comparing_s: float = COMPARING_S
) -> Plan:
    """`given` is the options' model, if it is open already. `comparing_s` is the time for the
    fidelity of GGUF files."""
    if name and not options.model and gguf.is_gguf(name):
        name, options = None, replace(options, model=name)
    if not given and options.model and (name is None or gguf.is_gguf(options.model)):
        given = options.open()
    spec, source = read_spec(name := _named(name, given), options.quick, _overrides(options))
    named = bool(options.model) or "model" in spec.model_fields_set
    tables = setups.tables_of(spec, options.stack)
    check_keys(spec, source, tables, named, options)
    for protocol in options.protocol:
        choose("protocol", protocol, TRANSPORTS)
    folder = source.path.parent
    model_source = options.model or _beside(folder, spec.model)
    data_file = options.data or (folder / spec.data if spec.data else None)
    needs = options.requirements or [_beside(folder, item) for item in spec.requirements]
    spec = _with_interpreters(spec, source)
    spec = spec.model_copy(update={"data": data_file and str(data_file.absolute())})
    # The file's method is that of the file's own model.
    method = options.predict_with or (None if options.model else spec.predict_with)
    labels = options.labels or (None if options.data else spec.labels)
    wanted = _wanted(spec, source, options)
    own = [table for table in tables if own_requests.protocols_of(table)]
    tensors = not own or own != tables
    model = given or NO_MODEL
    if not given and (named or tensors or any(STACKS[table.stack].runtimes for table in own)):
        model = open_model(
            model_source, data_file, needs, method, options.python or spec.python, labels
        )
    if model.language:
        seconds = 0.0 if options.quick else comparing_s
        opened = gguf_variants(model, data_file, list(wanted.values()), seconds)
        variants = [it for it in opened if it.name in wanted]
    else:
        opened, variants = (
            _of_tensors(spec, model, data_file, wanted, labels) if tensors else ([], [])
        )
        first = variants[0].name if variants else ORIGINAL
        variants += [
            Variant(first, own_requests.PAYLOAD, replace(model, variant=first), None)
        ] * bool(own)

    serving, askings = serving_of(spec, source, variants, options)
    training = training_setups(spec.training, folder) if spec.training else ()
    training_repeat = spec.training.repeat if spec.training else 0
    if len(serving) * spec.repeat + len(training) * training_repeat > limits.TRIALS:
        raise InputError(f"{name} has more than the limit of {limits.TRIALS:,} trials. Split it.")
    if not serving and not training:
        raise InputError(f"{name} has nothing to measure. Add a [[deployment]] or [training].")
    _check_deployments(serving)
    goal, data = spec.objective, variants[0].data
    model_options = [
        "--model",
        model_source,
        *(word for item in needs for word in ("--requirements", secrets.without_passwords(item))),
        *(("--predict-with", method) if method else ()),
        *(("--labels", labels) if labels else ()),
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
        parse_search_slo(goal.slo, goal.error_budget) if goal else None,
        Sizing(goal.target_rate, goal.core_hour_price, goal.headroom) if goal else Sizing(),
        (*model_options, *(("--data", str(data_file)) if data_file else ())),
        tuple(dict.fromkeys(note for it in opened for note in it.model.notes)),
        variants=recorded(opened),
    )
    plan = Plan(experiment, variants, {}, askings, spec.together)
    reasons = {
        setup: setups.skip_reason(
            setup,
            plan.variant(setup).model,
            spec.share_cores,
            askings[setup.deployment.name].options.http2,
        )
        for setup in serving
    }
    skipped = {setup: why for setup, why in reasons.items() if why}
    particular = model.language or any(setup.deployment.python for setup in serving)
    if len(skipped) == len(serving) and not training and particular:
        causes = {setup.deployment.name: why for setup, why in skipped.items()}
        listed = "".join(f"\n  {name}: {why}." for name, why in causes.items())
        raise InputError(f"no deployment can run:{listed}")
    plan = replace(plan, skipped=skipped)
    return plan.hurried() if options.quick else plan


def _with_interpreters(spec: Spec, source: Source) -> Spec:
    """Each `python` becomes a whole path. A name without a slash is looked for on PATH."""

    def found(python: str | None, *place: str | int) -> dict[str, str | None]:
        if not python:
            return {}
        beside = source.path.parent / Path(python).expanduser()
        try:
            return {"python": str(interpreters.find(beside if beside.exists() else python))}
        except InputError as error:
            raise source.error([*place, "python"], str(error).removeprefix("--python: ")) from None

    tables = [
        table.model_copy(update=found(table.python, "deployment", index))
        for index, table in enumerate(spec.deployment)
    ]
    return spec.model_copy(update={"deployment": tables, **found(spec.python)})


def _beside(folder: Path, name: str) -> str:
    """A file that an experiment names is beside it. Any other name stays as it is."""
    path = name.rpartition(":")[0] or name
    is_file = (folder / path).exists() or Path(path).suffix in _MODEL_SUFFIXES
    return str(folder / name) if is_file and name not in BUILT_IN else name


def _overrides(options: Options) -> dict[str, Any]:
    def given(**keys: Any) -> dict[str, Any]:
        return {key: value for key, value in keys.items() if value not in (None, [], {})}

    load = given(duration=options.duration, batch=list(options.batch))
    load |= given(**{key: getattr(options, key) for key in language.SHAPING})
    if options.duration is not None:
        load["requests"] = None
    if options.concurrency:
        load |= dict.fromkeys([*own_requests.LEVELS, "speed"])
        load["concurrency"] = list(options.concurrency)
    objective = given(
        slo=options.slo, target_rate=options.target_rate, core_hour_price=options.core_hour_price
    )
    if options.slo and (options.quick or options.duration):
        objective["probe"] = options.duration or "1s"
    return given(load=load, repeat=options.repeat, objective=objective) | dict(options.overrides)


def _wanted(spec: Spec, source: Source, options: Options) -> dict[str, str]:
    """By name, each variant as `--variant` would give it."""
    own = parse_all(spec.variant)
    for index, table in enumerate(spec.deployment):
        for name in set(table.variant or ()) - own.keys():
            why = f"{unknown('variant', name, own)} List it under the top-level `variant` too."
            raise source.error(["deployment", index, "variant"], why)
    beside = {name: file and _beside(source.path.parent, file) for name, file in own.items()}
    chosen = parse_all(options.variant) or beside
    return {name: f"{name}={file}" if file else name for name, file in chosen.items()}


def _as_sent(spec: Spec, opened: Sequence[Variant], data_file: Path | None) -> list[Variant]:
    """Image files are sent only where the model takes them and the data, if any, has them."""
    variants = []
    for variant, payload in product(opened, spec.load.payload):
        if payload == "tensor":
            variants.append(variant)
        elif (form := variant.model.as_image) and (not data_file or data_file.is_dir()):
            data = read_dataset(data_file, form.signature) if data_file else None
            variants.append(replace(variant, payload=payload, model=form, data=data))
    if not variants:
        raise InputError(
            'payload = "image" needs a model that takes image files, and any data as a folder. '
            f'For {opened[0].model.name}, use payload = "tensor".'
        )
    return variants


def _check_deployments(serving: Sequence[Setup]) -> None:
    distinct = {setup.deployment for setup in serving}
    for name, count in Counter(deployment.name for deployment in distinct).items():
        if count > 1:
            raise InputError(f"{count} deployments are called {name!r}. Give each its own `name`.")
    # A skip could pass unnoticed, and leave a report of CPU figures where a GPU was meant.
    for deployment in distinct:
        if deployment.device != "cpu" and (reason := obstacle(deployment)):
            raise InputError(f"{deployment.name} asks for a GPU, but {reason}.")
