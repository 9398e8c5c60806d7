"""Findings on the effects that get called caching."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from servemark.analysis.cells import Cell, caveat, grouped, labels, ranked, ratio_of
from servemark.analysis.finding import Finding, interval, stated, times
from servemark.analysis.intervals import Estimate
from servemark.core.units import figure, plural

WORTH_NAMING = 1.1
"""A smaller effect on repeats is the CPU's own caches, and no reason to choose a server."""
SETTLED_WITHIN, SETTLING_SPAN = 1.25, 10
_SPEEDUP = "repeat_speedup"


def requests_to_settle(latencies_ns: Sequence[int]) -> int:
    """How many requests pass before the median of the next few is near that of the last third."""
    steady = statistics.median(latencies_ns[-max(1, len(latencies_ns) // 3) :])
    for start in range(len(latencies_ns)):
        following = latencies_ns[start : start + SETTLING_SPAN]
        if max(following[0], statistics.median(following)) <= SETTLED_WITHIN * steady:
            return start
    return len(latencies_ns)


def _from_the_first(cell: Cell) -> list[list[int]]:
    """Each cold start's latencies in order, from the request that showed the server to be ready."""
    return [
        [round(1e6 * (r.trial.first_ms or 0)), *(sample.latency_ns for sample in r.seen.samples)]
        for r in cell.counted
    ]


def settling(cell: Cell) -> int:
    return round(statistics.median(map(requests_to_settle, _from_the_first(cell))))


def warming_ms(cell: Cell) -> list[float]:
    """The median latency of the first request, of the second, and so on."""
    return [statistics.median(nth) / 1e6 for nth in zip(*_from_the_first(cell), strict=False)]


def hit_rate(cell: Cell) -> str | None:
    hits = cell.values("cache_hit_rate")
    return f"{statistics.fmean(hits):.0%}" if hits else None


def label(cell: Cell) -> str:
    setup = cell.setup
    usual = (setup.payload, setup.batch) == ("tensor", 1)
    return f"{cell.name}, {setup.protocol}" + f", {setup.payload} batch {setup.batch}" * (not usual)


def repeat_effects(cells: Sequence[Cell]) -> Iterator[tuple[Cell, Estimate]]:
    """Never-seen over repeated latency, paired within each trial, from the most even mix."""
    for own in grouped(cells, label).values():
        found = [(c, effect) for c in ranked(own, "repeats") if (effect := c.estimate(_SPEEDUP))]
        found.sort(key=lambda pair: min(g.count for g in pair[0].counted[0].seen.latency_by_group))
        yield from found[-1:]


def cache_gains(cells: Sequence[Cell]) -> Iterator[tuple[Cell, Estimate]]:
    """Each cell with a response cache on, and its throughput over the same without."""
    alike = grouped(
        ranked(cells, "repeats"),
        lambda c: replace(c.setup, deployment=replace(c.setup.deployment, name="", cache=False)),
    )
    for group in alike.values():
        if len(pair := {cell.setup.deployment.cache: cell for cell in group}) == 2:
            yield pair[True], ratio_of(pair[True], pair[False])


def prefix_curves(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    """For each deployment and load, from the least shared prompts to the most."""
    timed = [cell for cell in ranked(cells, "prefix") if cell.values("ttft.p50")]
    timed.sort(key=shared_percent)
    names, several = labels(timed), len({cell.setup.load.label for cell in timed}) > 1
    return grouped(timed, lambda c: names[c.setup] + f", {c.setup.load.label}" * several)


def shared_percent(cell: Cell) -> float:
    return float((cell.setup.repeats or "0").rstrip("%"))


def cached_percent(cell: Cell) -> float | None:
    """Of the prompts' tokens, by the server's account. None if it gives none."""
    cached, whole = cell.values("cached_tokens"), cell.values("prompt_tokens")
    return 100 * sum(cached) / sum(whole) if cached and any(whole) else None


def _prefixes(cells: Sequence[Cell]) -> Iterator[Finding]:
    for name, (least, *more) in prefix_curves(cells).items():
        for most in more[-1:]:
            gain, cached = ratio_of(least, most, "ttft.p50"), cached_percent(most)
            before, after = (figure(cell.centre("ttft.p50")) for cell in (least, most))
            sooner = gain.value >= WORTH_NAMING and not gain.is_tie
            how = f"{times(gain)} as fast as" if sooner else "not clearly sooner than"
            text = (
                f"With {most.setup.repeats} of each prompt shared, {name} gives its first token "
                f"{how} with {least.setup.repeats} ({interval(gain)}): {after} ms against "
                f"{before} ms. The server "
            )
            if cached is None:
                text += "does not say how many tokens it had cached."
            else:
                text += f"says that {cached:.0f}% of the prompts' tokens were cached."
            yield Finding("prefix-cache", text + caveat(least, most), most.name, None, gain, True)


def findings(cells: Sequence[Cell]) -> Iterator[Finding]:
    yield from _prefixes(cells)
    yield from _repeats(cells)
    for cell, gain in cache_gains(cells):
        name, zipf = label(cell), cell.setup.repeats == "zipf"
        mix = "a Zipf mix" if zipf else f"{cell.setup.repeats} repeats"
        claim = f"With {mix}, {name} serves {times(gain)} the requests that it does with its cache"
        text = stated(gain, f"{claim} off", name, "the same with its cache off", f"with {mix}")
        text += f" Its hit rate was {hits}." if (hits := hit_rate(cell)) else ""
        yield Finding("response-cache", text, cell.name, None, gain, zipf)
    started = ranked(cells, "cold-start")
    slowest = max(started, key=lambda cell: cell.centre("ready_s"), default=None)
    for cell in started:
        ready_s, first_ms, p50 = (figure(cell.centre(f)) for f in ("ready_s", "first_ms", "p50"))
        text = (
            f"From cold, {label(cell)} gives its first correct answer after {ready_s} s. That "
            f"request takes {first_ms} ms, against {p50} ms later on, and latency settles after "
            f"{plural(settling(cell), 'request')}."
        )
        yield Finding("cold-start", text, cell.name, headline=cell is slowest)


def _repeats(cells: Sequence[Cell]) -> Iterator[Finding]:
    without = []
    for cell, effect in repeat_effects(cells):
        if effect.value >= WORTH_NAMING and not effect.is_tie:
            text = (
                f"{label(cell)} answers a repeated input {times(effect)} as fast as one that it "
                f"has never seen, {interval(effect)}."
            )
            yield Finding("repeat-effect", text, cell.name, None, effect, headline=True)
        else:
            without.append(label(cell))
    if names := "; ".join(without):
        text = f"Repeated inputs are not clearly faster than never-seen ones on: {names}."
        yield Finding("no-repeat-effect", text, headline=True)
