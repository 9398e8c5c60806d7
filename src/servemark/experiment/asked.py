"""Turns the options of `load`, `capacity` and `ab` into endpoints, a workload and a load."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from servemark.core import limits, units
from servemark.core.delivery import STREAM_TIMEOUT_S, Streaming
from servemark.core.errors import InputError, choose
from servemark.core.wire import Endpoint, Headers, Tls, parse_urls
from servemark.experiment.options import EndpointOptions
from servemark.measure import bodies, prompts, replays
from servemark.measure.trial import check
from servemark.measure.workload import Workload
from servemark.records.load import DEFAULT_CONCURRENCY, Arrivals, Load, Replay, parse_stage
from servemark.records.objective import Objective, parse_slo

DEFAULT_DURATION_S = 10.0


class Asked(NamedTuple):
    endpoints: list[Endpoint]
    workload: Workload
    load: Load


def prepare(options: EndpointOptions) -> Asked:
    """Whatever is wrong with an option or a file is refused here, before any load is sent."""
    if options.speed is not None and not options.trace:
        raise InputError("--speed needs a --trace.")
    trace = replays.read(options.trace, options.speed) if options.trace else None
    check(load := _load(options, trace.replay if trace else None))
    endpoints = parse_urls(options.url, tls_of(options), _headers(options.headers), options.http2)
    if options.protocol in prompts.PROTOCOLS:
        endpoints = [prompts.addressed(options.protocol, it) for it in endpoints]
    workload = _streamed(options, _workload(options, endpoints[0], trace))
    if trace:
        workload = replace(workload, delivery=replace(workload.delivery, times=trace.times))
    if workload.delivery.stream and options.timeout is None:
        load = replace(load, timeout_s=STREAM_TIMEOUT_S)
    if load.objective:
        check_objective(load.objective, workload)
    return Asked(endpoints, workload, load)


def tls_of(options: EndpointOptions) -> Tls:
    return Tls(options.cacert, options.cert, options.key, verify=not options.insecure)


def check_objective(goal: Objective, workload: Workload) -> None:
    if goal.needs_streams and not workload.streams:
        raise InputError(
            f"{goal.label} is about streams. Give --stream, or an LLM --protocol that streams."
        )


def _load(options: EndpointOptions, replay: Replay | None) -> Load:
    limits.within("the number of stages", len(options.stage), 0, limits.STAGES)
    stages, rate, cap = tuple(map(parse_stage, options.stage)), options.rate, options.max_in_flight
    closed = rate is None and not (stages or replay)
    if options.duration is not None and options.requests is not None:
        raise InputError("give --duration or --requests, but not both.")
    if closed and (options.arrivals or cap is not None):
        raise InputError("--arrivals and --max-in-flight need a --rate.")
    if replay and options.arrivals:
        raise InputError("a trace has its own arrivals. Leave out --arrivals.")
    if stages and options.requests is not None:
        raise InputError("stages set the number of requests. Leave out --requests.")
    patterns: dict[str, Arrivals] = {"constant": "constant", "poisson": "poisson"}
    unbounded = options.duration is None and options.requests is None and not (stages or replay)
    seconds = DEFAULT_DURATION_S if unbounded else options.duration
    budget = Objective.error_budget if options.error_budget is None else options.error_budget
    held = options.slo is not None or options.error_budget is not None
    return Load(
        DEFAULT_CONCURRENCY if options.concurrency is None and closed else options.concurrency,
        None if rate is None else float(rate),
        choose("arrivals", options.arrivals or "constant", patterns),
        None if seconds is None else units.parse_duration(seconds),
        options.requests,
        units.parse_duration(options.warmup),
        units.parse_duration(Load.timeout_s if options.timeout is None else options.timeout),
        options.connections,
        Load.max_in_flight if cap is None else cap,
        options.threads,
        options.seed,
        stages=stages,
        replay=replay,
        objective=parse_slo(options.slo, budget) if held else None,
    )


def _headers(given: Sequence[str] | Mapping[str, str]) -> Headers:
    if isinstance(given, Mapping):
        return tuple(given.items())
    parts = [header.partition(":") for header in given]
    if not all(colon for _, colon, _ in parts):
        raise InputError("a --header has no colon. Write it as 'Name: value'.")
    return tuple((name.strip(), value.strip()) for name, _, value in parts)


def _workload(
    options: EndpointOptions, endpoint: Endpoint, trace: replays.Trace | None
) -> Workload:
    if (options.predict_with or options.requirements or options.python) and not options.model:
        raise InputError("--predict-with, --requirements and --python need a --model.")
    own, prompting = options.part(bodies.Given), options.part(prompts.Prompting)
    if options.protocol and options.protocol not in prompts.PROTOCOLS:
        # Only a model server needs the numerical libraries, which take a second to load.
        from servemark.catalog.protocols import PROTOCOLS

        choose("protocol", options.protocol, {**PROTOCOLS, **prompts.PROTOCOLS})
    if options.protocol not in prompts.PROTOCOLS and prompting.of_an_llm:
        raise InputError(
            f"{prompting.of_an_llm} needs an LLM --protocol: {', '.join(prompts.PROTOCOLS)}."
        )
    if not options.protocol:
        if options.model_name or options.model or options.data or options.batch != 1:
            raise InputError("--model-name, --model, --data and --batch need a --protocol.")
        return bodies.workload(endpoint, own)
    if any(vars(own).values()):
        raise InputError(
            "--protocol builds the requests. Leave out --body, --bodies, --form, --expect, "
            "--ignore, --tolerance and --method."
        )
    if options.protocol in prompts.PROTOCOLS:
        if options.model:
            raise InputError("an LLM's answers are not checked against a file. Leave out --model.")
        return prompts.workload(options.protocol, endpoint, prompting, trace)
    from servemark.experiment import model_server

    return model_server.workload(options, endpoint)


def _streamed(options: EndpointOptions, workload: Workload) -> Workload:
    stream = workload.delivery.stream or (Streaming() if options.stream else None)
    if options.silence is not None:
        if not stream or workload.whole:
            raise InputError("--silence needs --stream, or an LLM --protocol.")
        stream = replace(stream, silence_s=units.parse_duration(options.silence))
        limits.within("silence (in seconds)", stream.silence_s, 0.001, limits.SECONDS)
    return replace(workload, delivery=replace(workload.delivery, stream=stream))
