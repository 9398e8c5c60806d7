"""Builds stored records of streams with chosen figures."""

from dataclasses import replace

from servemark.records.histogram import Histogram
from servemark.records.scores import Score
from servemark.records.streams import Streams
from support import records


def streams(ttft_ns, tpot_ns, tokens, prompt=200, cached=None):
    count, gaps = len(ttft_ns), records.histogram(tpot_ns)
    sizes = (tokens, prompt, cached)
    counts = (Histogram() if it is None else records.histogram([it] * count) for it in sizes)
    first, none = records.histogram(ttft_ns), Histogram()
    return Streams(first, gaps, gaps, gaps, *counts, none, none, count * tokens, count, 0)


def trials(setup, rates, ttft_ms=100, tpot_ms=20, tokens=100, **sizes):
    """Each lasts 100 seconds."""
    found = []
    for index, rate in enumerate(rates):
        count, drift = round(100 * rate), 1e6 * (1 + index / 50)
        first, pace = ([round(drift * it)] * count for it in (ttft_ms, tpot_ms))
        [trial] = records.trials(
            setup,
            [count],
            ttft_ms + (tokens - 1) * tpot_ms,
            window_s=100.0,
            stream=streams(first, pace, tokens, **sizes),
            scores=(Score(replied=count, good=count),),
        )
        found.append(replace(trial, repetition=index))
    return found
