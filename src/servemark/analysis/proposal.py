"""A race's decision in words, in the order in which the person who approves it asks."""

from collections.abc import Iterator, Sequence

from servemark.analysis import attainment, evidence, standings
from servemark.analysis.cells import Cell, caveat, cores_of, ratio_of
from servemark.analysis.decision import HOURS_IN_A_MONTH, Decision, Fleet
from servemark.analysis.finding import Finding, interval, times
from servemark.analysis.recommendation import how_to_export, serve_command, tokens_of
from servemark.core.units import figure, plural
from servemark.records.planned import ORIGINAL, Experiment
from servemark.records.variants import Fidelity

PLAIN = "the plain deployment (the original model on FastAPI, JSON, no batching)"
ONE_SLOT = "the plain deployment (the original model with one slot, on one core)"
WORTH_A_WORD = 1.05


def percent(share: float | None) -> str:
    return f"{figure(100 * (share or 0), 2)}%"


def unit_of(fidelity: Fidelity) -> str:
    return "prompt" if fidelity.measure == "answers" else "row"


def findings(
    decision: Decision | None, cells: Sequence[Cell], experiment: Experiment
) -> Iterator[Finding]:
    if not decision:
        yield _undecided(cells, experiment)
        return
    name = decision.after.entrant.name
    texts = {
        "recommendation": _what(decision),
        "capacity": _how_much(decision.after, experiment),
        "speedup": _how_much_faster(decision),
        "fidelity": _how_faithful(decision),
        "lossy": _left_aside(decision, experiment),
        "replicas": None if decision.doubt else _how_many(decision, experiment),
        "cost": None if decision.doubt else _token_cost(decision.after, experiment),
        "confidence": _how_sure(decision, cells, experiment),
        "command": None if decision.doubt else _command(decision, experiment),
        "export": None if decision.doubt else how_to_export(decision.after.basis),
    }
    for kind, text in texts.items():
        if text:
            ratio = decision.speedup if kind == "speedup" else None
            yield Finding(kind, text, name, "plain" if ratio else None, ratio, headline=True)


def _undecided(cells: Sequence[Cell], experiment: Experiment) -> Finding:
    field = standings.entrants(cells, experiment)
    missed = [it for it in field if it.fault in ("misses the objective", "dropped")]
    if (
        experiment.objective
        and missed
        and not any(it.contest for it in standings.ranking(field, experiment))
    ):
        trials = [trial for it in missed for cell in it.later for trial in cell.trials]
        notes = (
            t.capacity.note if t.capacity else f"One was dropped: {t.reason}."
            for t in trials
            if t.capacity or t.reason
        )
        text = f"No candidate that was tested ({len(missed)}) meets {experiment.objective.label}."
        text += f" {next(notes, None) or _lightest(missed)}".rstrip() + caveat(
            *(cell for it in missed for cell in it.later)
        )
        return Finding("no-capacity", text, headline=True)
    if field and not standings.ranking(field, experiment):
        text = "No candidate served the model rightly. The report gives each one's reason."
        return Finding("no-capacity", text, headline=True)
    spent_s = sum(trial.spent_s for cell in cells for trial in cell.trials)
    fallen = next((it for it in field if it.fault and it.final("load")), None)
    if fallen and experiment.race and spent_s >= experiment.race.budget_s:
        text = (
            f"Nothing is recommended: {fallen.name} fell in the final ({fallen.fault}), with no "
            "time left for the next. Run again with a larger --budget and another --out."
        )
        return Finding("no-capacity", text, headline=True)
    text = "This race is unfinished, so nothing is recommended yet. Run it again to resume."
    return Finding("unfinished", text, headline=True)


def _lightest(missed: Sequence[standings.Entrant]) -> str:
    """How the objective was missed under the fewest users."""
    cells = (cell for it in missed for cell in (it.screen, *it.later))
    for cell in sorted(cells, key=lambda cell: cell.setup.load.concurrency or 0):
        load = cell.setup.load
        for reading in cell.counted:
            terms = attainment.terms(reading.seen, load.objective) if load.objective else []
            if term := next((it for it in terms if not it.met), None):
                found = "nothing" if term.found is None else f"{figure(term.found)} {term.unit}"
                users = plural(load.concurrency or 1, "user")
                return f"With {users}, {cell.name} gave {found} against {term.label}."
    return ""


def _what(decision: Decision) -> str:
    name = decision.after.entrant.name
    if decision.doubt:
        return f"Nothing is recommended, because {decision.doubt}. So far {name} leads."
    return f"Deploy {name}."


def _how_much(after: Fleet, experiment: Experiment) -> str | None:
    if not after.capacity.value:
        return None
    rate = f"{figure(after.capacity.value)} requests a second"
    does = f"serves {'at least ' * after.basis.at_least}{rate}"
    if (goal := experiment.objective) and after.searched:
        does = f"holds {goal.label} at {'at least' if after.basis.at_least else 'up to'} {rate}"
    cores = plural(cores_of(after.entrant.setup), "core")
    text = f"It {does} on {cores} ({interval(after.capacity)}){tokens_of(after.basis)}."
    return f"{text} {_unproven(after) or ''}".strip()


def _unproven(after: Fleet) -> str | None:
    load = after.basis.setup.load
    if not (after.held and load.objective):
        return after.basis.thin
    replies = sum(reading.seen.accepted for reading in after.basis.counted)
    needed = max((evidence.requests_needed(0, it) for it in load.objective.limits), default=0)
    few = f", too few to prove it: that takes {needed:,}" * (replies < needed)
    return (
        f"With {plural(load.concurrency or 1, 'user')} at once it met {load.objective.label} over "
        f"{replies:,} replies{few}. Under random arrivals its capacity is at most that, and was "
        "not searched for: that takes a larger --budget."
    )


def _token_cost(after: Fleet, experiment: Experiment) -> str | None:
    if not after.token_cost:
        return None
    return (
        f"At {experiment.sizing.core_hour_price:g} a core-hour, a million output tokens cost "
        f"{figure(after.token_cost)} at that rate, the reading of prompts included."
    )


def _how_much_faster(decision: Decision) -> str | None:
    slots = standings.has_slots(decision.after.entrant.setup)
    named = ONE_SLOT if slots else PLAIN
    if decision.before and decision.before.entrant is decision.after.entrant:
        return f"That is {named}: nothing that may be deployed was found to beat it."
    if not (speedup := decision.speedup):
        return (
            None if slots else f"There is no speed-up to give, since {PLAIN} could not be measured."
        )
    plain, won = decision.steps[0].cell, decision.steps[-1].cell
    rates = (figure(cell.centre("throughput_per_core")) for cell in (won, plain))
    return (
        f"Under full load it serves {'at least ' * won.bound}{times(speedup)} the requests per "
        f"core of {named}: {' against '.join(rates)} a second ({interval(speedup)})."
        + " That is no clear difference." * speedup.is_tie
        + ("" if decision.doubt else caveat(plain, won))
    )


def _how_faithful(decision: Decision) -> str:
    fidelity = decision.fidelity
    if not fidelity or fidelity.name == ORIGINAL:
        return "It serves the original model, so the answers are your own."
    rows = f"{unit_of(fidelity)}s"
    rows = f"{fidelity.rows:,} " + (
        f"generated {rows}" if fidelity.generated else f"{rows} of your data"
    )
    if fidelity.status == "exact":
        text = (
            f"The {fidelity.name} variant is exact: it gives the original's answer on all {rows}."
        )
    else:
        text = (
            f"The {fidelity.name} variant is lossy, within --max-loss: its loss is "
            f"{percent(fidelity.loss)} on {rows}."
        )
    return text + " Give --data to check it on real ones." * fidelity.generated


def _left_aside(decision: Decision, experiment: Experiment) -> str | None:
    best = {gain.name: gain.cell for gain in decision.variants if gain.cell.ranked}
    own = best.get(decision.after.entrant.setup.deployment.variant)
    gains = {name: ratio_of(it, own, "throughput_per_core") for name, it in best.items() if own}
    said = [
        f"The {it.name} variant would serve {times(gain)} as many ({interval(gain)}), but "
        f"is lossy: its loss is {percent(it.loss)}. A --max-loss above that lets it compete."
        for it in experiment.variants
        if it.name in experiment.too_lossy
        and (gain := gains.get(it.name))
        and gain.value > WORTH_A_WORD
    ]
    said += [
        f"The {it.name} variant could not be made: {(it.reason or '').rstrip('.')}."
        for it in experiment.variants
        if it.status == "failed"
    ]
    return " ".join(said) or None


def _size(fleet: Fleet) -> str:
    cores = fleet.entrant.setup.deployment.cores
    text = plural(fleet.replicas or 0, "replica")
    text += f" of {cores} cores" * (cores > 1)
    return text + (f" ({figure(fleet.monthly_cost)} a month)" if fleet.monthly_cost else "")


def _how_many(decision: Decision, experiment: Experiment) -> str:
    sizing, after, before, goal = (
        experiment.sizing,
        decision.after,
        decision.before,
        experiment.objective,
    )
    if not after.replicas:
        hint = "For replicas and their cost, give `report` a --target-rate and a --core-hour-price."
        return "" if sizing.traffic else hint
    needed = after.hedge * after.held + _size(after)
    text = f"For {sizing.target_rate:,.10g} requests a second, run {needed}."
    if before and before.entrant is not after.entrant:
        if before.replicas:
            text += f" The plain deployment needs {before.hedge}{_size(before)}."
        elif goal and before.searched and not before.basis.busy:
            sometimes = any(before.basis.values("capacity_rps"))
            how = "in some heats only" if sometimes else "at no rate that was tried"
            text += f" The plain deployment meets {goal.label} {how}."
    price = (
        f", at {sizing.core_hour_price:g} a core-hour for {HOURS_IN_A_MONTH} hours"
        if sizing.core_hour_price
        else ""
    )
    return (
        f"{text} This is computed: equal shares, with {sizing.headroom:.0%} headroom{price}."
        + " --core-hour-price adds the cost." * (not price)
    )


def _how_sure(decision: Decision, cells: Sequence[Cell], experiment: Experiment) -> str:
    after, lead = decision.after, decision.lead
    field = standings.entrants(cells, experiment)
    screened = sum(bool(it.screen.counted) for it in field)
    verified = sum(r.seen.verified for cell in after.entrant.later for r in cell.readings)
    text = (
        f"It was picked from {plural(screened, 'candidate')}, then measured afresh on "
        f"{plural(len(after.basis.counted), 'new server')}. Intervals are 95%"
    )
    text += "." if after.basis.streamed else f", and {verified:,} of its replies were checked."
    unheard = [
        it
        for it in standings.ranking(field, experiment)
        if it.screen.busy and not it.later and it.at_best > after.entrant.per_core
    ]
    if unheard:
        text += (
            f" {plural(len(unheard), 'candidate')} met only a busy machine and may be faster, such "
            f"as {max(unheard, key=lambda it: it.at_best).name}."
        )
    if not (lead and lead.ratio):
        return text
    ratio = f"{times(lead.ratio)}, {interval(lead.ratio)}"
    # A runner-up that was cut short or held back may be faster than its figure.
    understated = lead.ratio.value > 1 and (lead.cell.at_least or lead.cell.busy)
    if understated or not lead.ratio.clear_of(1):
        return f"{text} The runner-up, {lead.name}, is not clearly slower ({ratio})."
    if lead.ratio.value < 1:
        return f"{text} The runner-up, {lead.name}, did better in the final ({ratio}): consider it."
    return f"{text} It is clearly ahead of the runner-up, {lead.name} ({ratio})."


def _command(decision: Decision, experiment: Experiment) -> str:
    return f"Start it with: {serve_command(decision.after.entrant.setup, experiment)}"
