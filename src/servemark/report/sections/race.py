"""A race: where the gain came from, what it costs in fidelity and latency, and the standings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from servemark.analysis import standings
from servemark.analysis.cells import Cell, grouped
from servemark.analysis.decision import Decision, Fleet, Gain
from servemark.analysis.finding import interval, times
from servemark.analysis.proposal import percent, unit_of
from servemark.analysis.standings import Entrant
from servemark.core.units import figure, plural
from servemark.records.objective import Limit
from servemark.records.planned import ORIGINAL, Experiment
from servemark.report.charts import Point, Rule, bars, lines
from servemark.report.document import Chart, Row, Section, Table, Tile, bounds, with_interval
from servemark.report.sections import capacity, variants

PER_CORE = "Requests per second and core"
LEADERS = 5
SIGNS = {"": ("", ""), "at least ": ("≤ ", "≥ "), "at most ": ("≥ ", "≤ ")}
"""By a fleet's hedge, the signs before its capacity and before what it needs."""


def tiles(decision: Decision, experiment: Experiment) -> Iterator[Tile]:
    after, before, fidelity, goal = (
        decision.after,
        decision.before,
        decision.fidelity,
        experiment.objective,
    )
    if (speedup := decision.speedup) and not (before and before.entrant is after.entrant):
        yield Tile(times(speedup), "the plain deployment", interval(speedup))
    under = f"under {goal.label}" if goal and after.searched else "under full load"
    rate = "≥ " * after.basis.at_least + figure(after.capacity.value)
    if tokens := after.basis.centre("tokens_per_s"):
        meaning = f"output tokens a second {under}"
        yield Tile("≥ " * after.basis.at_least + figure(tokens), meaning, f"{rate} requests")
    elif after.capacity.value:
        yield Tile(rate, f"requests a second {under}", interval(after.capacity))
    if not fidelity or fidelity.name == ORIGINAL:
        yield Tile("Original", "model, unchanged")
    elif fidelity.status == "exact":
        yield Tile("Exact", "the same answers", f"on {plural(fidelity.rows, unit_of(fidelity))}")
    else:
        yield Tile(percent(fidelity.loss), "loss", f"on {plural(fidelity.rows, unit_of(fidelity))}")
    if after.token_cost and not decision.doubt:
        yield Tile(figure(after.token_cost), "a million output tokens", "at that rate")
    if decision.doubt or not after.replicas:
        return
    was = f"before: {before.hedge}{before.replicas:,}" if before and before.replicas else ""
    target = f"for {experiment.sizing.target_rate:,.10g} a second"
    least = "≥ " * after.held
    yield Tile(f"{least}{after.replicas:,}", f"replica{'s' * (after.replicas > 1)} {target}", was)
    if after.monthly_cost and not after.token_cost:
        was = (
            f"before: {before.hedge}{figure(before.monthly_cost)}"
            if before and before.monthly_cost
            else ""
        )
        yield Tile(least + figure(after.monthly_cost), "a month", was)


def sections(
    decision: Decision | None, cells: Sequence[Cell], experiment: Experiment
) -> Iterator[Section]:
    field = standings.entrants(cells, experiment)
    if decision and len(decision.steps) > 1:
        yield _gain(decision.steps)
    yield from _variants(decision, experiment)
    if decision and (charts := _latency(field, experiment)):
        note = (
            "Poisson arrivals, timed from when each request was due. Each point is one short "
            "load, so read the shape and not one point."
        )
        yield Section("Latency against rate", note, charts, _fleets(decision))
    if field:
        note = (
            "Each screening is one short trial, good for telling the clear losers and no more. "
            "Left untried, for want of promise or of time: "
            f"{len(experiment.setups) - len(field):,} of {len(experiment.setups):,}."
        )
        table = Table.of("Every candidate", _standings(field, experiment))
        yield Section("The race", note, list(_batching(field)), [table])


def _step_name(step: Gain) -> str:
    deployment = step.cell.setup.deployment
    converted = deployment.variant if deployment.variant != ORIGINAL else deployment.runtime
    grown = max(deployment.workers, deployment.cores) > 1
    return {
        "plain": "Plain deployment",
        "conversion": f"+ conversion: {converted}",
        "server": f"+ server: {deployment.stack}, {step.cell.setup.protocol}",
        "batching": f"+ batching: up to {deployment.max_batch}"
        + ", with workers or threads" * grown,
        "slots": f"+ {plural(deployment.workers, 'slot')} on {plural(deployment.cores, 'core')}",
    }.get(step.name, "+ workers and threads")


def _gain(steps: Sequence[Gain]) -> Section:
    def label(step: Gain) -> str:
        rate = figure(step.cell.centre("throughput_per_core"))
        return f"{rate} ({times(step.ratio)})" if step.ratio else rate

    points = [
        Point(_step_name(it), it.cell.estimate("throughput_per_core"), label=label(it))
        for it in steps
    ]
    rows = [
        {
            "Step": _step_name(step),
            **with_interval(
                ">Req/s a core", step.cell.estimate("throughput_per_core"), step.cell.bound
            ),
            ">Gain": times(step.ratio) if step.ratio else "",
            ">Its interval": bounds(step.ratio) if step.ratio else "",
            ">CPU ms": step.cell.estimate("cpu_ms_per_request"),
            "Flags": ", ".join(flag for flag in step.cell.flags if flag != "few-samples"),
        }
        for step in steps
    ]
    title = "Where the gain came from"
    note = "Each step adds to the one before. All took turns in the final, under full load."
    return Section(title, note, [bars("", PER_CORE, points)], [Table.of(title, rows, brief=True)])


def _variants(decision: Decision | None, experiment: Experiment) -> Iterator[Section]:
    gains = {gain.name: gain for gain in decision.variants} if decision else {}
    points, speeds = [], dict[str, Row]()
    for it in experiment.variants:
        gain = gains.get(it.name)
        speed = gain.cell.estimate("throughput_per_core") if gain else None
        over = gain.over_original if gain and it.name != ORIGINAL else None
        points.append(Point(it.name, speed, 100 * (it.loss or 0)))
        speeds[it.name] = {
            ">Req/s a core": speed,
            ">Gain": times(over) if over else "",
            ">95% interval": bounds(over) if over else "",
        }
    most = experiment.race.max_loss if experiment.race else None
    rule = Rule("x", 1 if most is None else 100 * most, "" if most is None else "--max-loss")
    axes = "Loss, per cent", PER_CORE
    charts = [lines("Speed against loss", axes, points, (), (False, True), rule)] if gains else []
    note = (
        " Speed is that of the best deployment found for each, and gain is over the original's. "
        "An exact variant that could not win was tuned no further."
    )
    for section in variants.sections(experiment.variants, speeds if gains else None):
        yield replace(section, note=section.note + note * bool(gains), charts=charts)


def _latency(field: Sequence[Entrant], experiment: Experiment) -> list[Chart]:
    loads = {}
    for entrant in field:
        own = {c.setup.load.rate or 0: r.seen for c in entrant.curve for r in c.counted}
        own |= capacity.probed(search) if (search := entrant.final("capacity")) else ()
        if any(seen.ok for seen in own.values()):
            loads[entrant.name] = list(own.items())
    limits = experiment.objective.limits if experiment.objective else (Limit("latency", 99, 0),)
    return [
        it for limit in limits for it in capacity.against_rate("", loads, limit, (), len(loads) > 1)
    ]


def _fleets(decision: Decision) -> list[Table]:
    def row(when: str, fleet: Fleet) -> Row:
        bound, needs = SIGNS[fleet.hedge]
        return {
            "": when,
            "Deployment": fleet.entrant.name,
            ">Capacity, req/s": bound + figure(fleet.capacity.value),
            ">95% interval": bounds(fleet.capacity),
            ">Replicas": needs + f"{fleet.replicas:,}" if fleet.replicas else "",
            ">A month": needs + figure(fleet.monthly_cost) if fleet.monthly_cost else "",
        }

    fleets = {"Before": decision.before, "After": decision.after}
    rows = [row(when, fleet) for when, fleet in fleets.items() if fleet]
    return (
        [Table.of("Before and after", rows)]
        if decision.after.replicas and not decision.doubt
        else []
    )


def _batching(field: Sequence[Entrant]) -> Iterator[Chart]:
    single = (it for it in field if it.setup.deployment.workers == it.setup.deployment.cores == 1)
    by_line = grouped(
        (it for it in single if it.screen.ranked),
        lambda it: (standings.form(it.setup), it.setup.deployment.stack, it.setup.protocol),
    )
    tried = [own for own in by_line.values() if len(own) > 1][:LEADERS]
    points = [
        Point(
            own[0].name,
            it.screen.estimate("rows_per_s"),
            str(it.setup.deployment.max_batch or "off"),
        )
        for line in tried
        for own in [sorted(line, key=lambda it: it.setup.deployment.max_batch)]
        for it in own
    ]
    if points:
        axes = "Requests in a batch, at most", "Rows per second"
        yield lines("Batch sizes", axes, points)


def _standings(field: Sequence[Entrant], experiment: Experiment) -> list[Row]:
    contested = "Capacity" if experiment.objective else "Contest"
    streamed = any(it.screen.streamed for it in field)
    return [
        {
            "Candidate": it.name,
            ">Screened, req/s a core": it.per_core or "",
            **(
                {">Tokens/s": it.screen.estimate("tokens_per_s") or ""}
                if streamed
                else {
                    ">Rows/s": it.screen.estimate("rows_per_s") if it.setup.batch > 1 else "",
                    f">{contested}": (it.contest and it.contest.centre(standings.merit(experiment)))
                    or "",
                }
            ),
            "Standing": verdict,
        }
        for it, verdict in standings.verdicts(field, experiment).items()
    ]


def leaders(cells: Sequence[Cell], experiment: Experiment) -> Table:
    """For the terminal, while the race runs."""
    rows = _standings(standings.entrants(cells, experiment), experiment)
    return Table.of(f"Standings, of {plural(len(rows), 'candidate')}", rows[:LEADERS])
