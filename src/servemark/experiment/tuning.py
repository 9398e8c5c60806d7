"""From `tune`'s options to a plan, whose setups are the candidates of a race."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import psutil

from servemark.analysis.standings import form, untuned
from servemark.catalog.models.model import Model
from servemark.catalog.runtimes import RUNTIMES
from servemark.catalog.stacks import STACKS
from servemark.catalog.variants import offered
from servemark.core import limits, units
from servemark.core.errors import InputError, choose
from servemark.experiment import language, race, setups
from servemark.experiment.options import TuneOptions
from servemark.experiment.plan import Plan, make_plan
from servemark.hosting import cores
from servemark.hosting.machine import cpu_allowance
from servemark.measure import replays
from servemark.records.planned import ORIGINAL, Deployment, Race, Setup, Sizing

OWN_STACKS = ("fastapi", "grpcio", "tonic")
BATCHES, COUNTS = [0, 16, 128], (2, 4, 8)
COMPARING_SHARE = 0.15
SLOTS = (1, 2, 4, 8, 16, 32)
LANGUAGE_SLO = "ttft.p99<2s,tpot.p99<200ms"
"""MLPerf's for Llama 2 70B as a server. Five tokens a second is about as fast as people read."""
FEWEST_INPUTS, MOST_INPUTS = 50, 256
"""The model answers each alone beforehand, which for a slow one is a good part of the budget."""


def _sizes() -> Iterator[dict[str, int]]:
    yield from ({"workers": count} for count in (1, *COUNTS))
    for count in (it for it in COUNTS if not cores.shortage(it)):
        yield from ({"cores": count}, {"cores": count, "threads": count})


def _tables(stacks: Sequence[str], model: Model) -> Iterator[dict[str, Any]]:
    """On each stack's usual runtime for the model, and on those that need no installing."""
    for stack in dict.fromkeys([*OWN_STACKS, *stacks]):
        if not (runtimes := choose("stack", stack, STACKS).runtimes):
            raise InputError(f"--stack {stack} is a server of your own, which tune cannot set up.")
        _, *more = [it for it in runtimes if RUNTIMES[it].format in model.exports] or [""]
        for runtime, size in product(
            [None, *filter(lambda it: RUNTIMES[it].runs_here(), more)], _sizes()
        ):
            batches = BATCHES if STACKS[stack].batches else [0]
            name = f"{stack} {runtime} {size}"
            table = {"stack": stack, "runtime": runtime, "name": name, "max_batch": batches}
            # A race starts each server many times, and no budget holds that many long warm-ups.
            yield {**table, **size, "steady": False}


def _named(deployment: Deployment) -> Deployment:
    counts = {"core": deployment.cores, "worker": deployment.workers, "thread": deployment.threads}
    settings = [units.plural(count, noun) for noun, count in counts.items() if count > 1]
    settings += [f"batches of {deployment.max_batch}"] * bool(deployment.max_batch)
    what = deployment.runtime if deployment.variant == ORIGINAL else deployment.variant
    name = f"{what} + {deployment.stack}" + f" ({', '.join(settings)})" * bool(settings)
    return replace(deployment, name=name)


def _race(options: TuneOptions) -> Race:
    budget_s = units.parse_duration(options.budget)
    limits.within("--budget (in seconds)", budget_s, 1, limits.SECONDS)
    most = None if options.max_loss is None else units.parse_share(options.max_loss)
    return Race(budget_s, most)


def _sizing(options: TuneOptions) -> Sizing:
    if options.target_rate is not None:
        limits.within("--target-rate", options.target_rate, 0.001, limits.RATE)
    if options.core_hour_price is not None:
        limits.within("--core-hour-price", options.core_hour_price, 0, 1e9)
    if options.speed is not None and not options.trace:
        raise InputError("--speed needs a --trace.")
    traffic = replays.traffic(options.trace, options.speed) if options.trace else None
    return Sizing(options.target_rate, options.core_hour_price, traffic=traffic)


def _slots_and_threads() -> Iterator[dict[str, Any]]:
    most = max(language.usual_cores(), min(cpu_allowance(), psutil.cpu_count(logical=False) or 1))
    counts = {language.usual_cores(), most, *(2**n for n in range(9) if 2**n < most)}
    for count, slots in product(sorted(counts), SLOTS):
        name = f"llamacpp, {units.plural(slots, 'slot')}, {units.plural(count, 'thread')}"
        yield {"stack": "llamacpp", "name": name, "cores": count, "workers": slots}


def _plan_slow_race(options: TuneOptions, model: Model, rules: Race, sizing: Sizing) -> Plan:
    if set(options.stack) - {"llamacpp"} or list(options.batch) not in ([], [1]):
        raise InputError("only llama.cpp serves a GGUF file. Leave out --stack and --batch.")
    if lacking := STACKS["llamacpp"].lacks():
        raise InputError(f"{lacking}.")
    assert model.language
    protocol = STACKS["llamacpp"].protocols[not model.language.chats]
    overrides = {
        "repeat": 1,
        # The generator has a few dozen tokens a second to read.
        "share_cores": True,
        "deployment": [table | {"protocol": protocol} for table in _slots_and_threads()],
    }
    general = replace(
        options,
        variant=[ORIGINAL, *options.variant],
        slo=options.slo or LANGUAGE_SLO,
        concurrency=[1],
        target_rate=None,
        core_hour_price=None,
        overrides=overrides,
    )
    plan = make_plan(None, general, model, COMPARING_SHARE * rules.budget_s)
    # The first candidate is sent two requests before anything is known of its speed.
    held = {"objective": plan.experiment.objective, "timeout_s": max(rules.budget_s / 3, 20.0)}
    reasons = {
        replace(setups.loaded(it, **held), stage="screen"): plan.skipped.get(it)
        for it in plan.experiment.setups
        if it.study == "load"
    }
    return _as_race(plan, reasons, rules, sizing)


def plan_race(options: TuneOptions) -> Plan:
    rules, sizing = _race(options), _sizing(options)
    if len(options.batch) > 1:
        raise InputError("give one --batch: the rows that your clients send in each request.")
    if (model := options.open()).language:
        return _plan_slow_race(options, model, rules, sizing)
    overrides = {
        "inputs": min(max(FEWEST_INPUTS, int(rules.budget_s)), MOST_INPUTS),
        "deployment": list(_tables(options.stack, model)),
    }
    general = replace(
        options,
        variant=[ORIGINAL, *(options.variant or offered(model))],
        stack=(),
        duration=race.screening_s(rules.budget_s),
        target_rate=None,
        core_hour_price=None,
        overrides=overrides,
    )
    plan = make_plan(str(Path(__file__).with_suffix(".toml")), general, model)
    reasons: dict[Setup, str | None] = {}
    for setup in (it for it in plan.experiment.setups if it.study == "load"):
        deployment, reason = setup.deployment, plan.skipped.get(setup)
        loadable = RUNTIMES[deployment.runtime].format in plan.variant(setup).model.exports
        # Of what cannot run, the report names only what the user may miss.
        if not reason or (untuned(setup) and (loadable or deployment.stack in options.stack)):
            reasons[replace(setup, deployment=_named(deployment), stage="screen")] = reason
    if all(reasons.values()):
        causes = {form(setup): reason for setup, reason in reasons.items()}
        raise InputError(f"no stack can serve {model.name}: {next(iter(causes.values()))}.")
    return _as_race(plan, reasons, rules, sizing)


def _as_race(plan: Plan, reasons: Mapping[Setup, str | None], rules: Race, sizing: Sizing) -> Plan:
    """`reasons` has every candidate, with why it cannot run."""
    name = plan.experiment.model
    experiment = replace(
        plan.experiment, name=name, setups=tuple(reasons), sizing=sizing, race=rules
    )
    return replace(plan, experiment=experiment, skipped={s: r for s, r in reasons.items() if r})
