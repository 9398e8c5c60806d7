"""The figures of streams. docs/streaming.md gives each formula."""

from dataclasses import asdict
from typing import Any

from servemark.analysis.latency import latency_ms
from servemark.records.histogram import Histogram
from servemark.records.measured import Trial
from servemark.records.measurement import Measurement
from servemark.records.streams import Streams


def mean(counts: Histogram) -> float | None:
    return counts.total_ns / counts.count if counts.count else None


def per_request(stream: Streams) -> dict[str, float | None]:
    """vLLM and SGLang leave the cached tokens out where there are none."""
    cached, prompts = stream.cached_tokens, stream.prompt_tokens
    return {
        "output_tokens": mean(stream.output_tokens),
        "prompt_tokens": mean(prompts),
        "cached_tokens": cached.total_ns / max(cached.count, prompts.count)
        if cached.count
        else None,
    }


def mostly_buffered(stream: Streams) -> bool:
    return 2 * stream.buffered > stream.ttft.count


def tokens_per_s(seen: Measurement, capacity_rps: float | None = None) -> float | None:
    """From the throughput, which allows for the streams that the window's edges cut. At a capacity
    it is from that rate, which a probe's random arrivals only come near."""
    each = mean(seen.stream.output_tokens) if seen.stream else None
    return None if each is None else each * (capacity_rps or seen.throughput_rps)


def per_user(stream: Streams, percent: float = 50) -> float | None:
    """So many per cent of the streams ran at this many tokens a second, or faster."""
    tpot_ms = stream.tpot.percentile_ms(percent)
    return 1000 / tpot_ms if tpot_ms else None


def token_source(stream: Streams) -> str | None:
    if not stream.output_tokens.count:
        return None
    return {0: "chunks", stream.output_tokens.count: "usage"}.get(stream.counted, "mixed")


def of_trial(trial: Trial) -> dict[str, Any]:
    """The keys that only an LLM's trial has."""
    asked = {"asked_tokens": trial.lengths._asdict()} if trial.lengths else {}
    return asked | ({"answers": asdict(trial.agreement)} if trial.agreement else {})


def times_ms(stream: Streams) -> dict[str, dict[str, float | None]]:
    names = ("ttft", "tpot", "gap", "stall")
    return {f"{name}_ms": latency_ms(getattr(stream, name)) for name in names}


def summary(seen: Measurement) -> dict[str, Any] | None:
    if not (stream := seen.stream):
        return None
    told = {"prefill_ms": stream.prefill, "decode_ms": stream.decode}
    return {
        **times_ms(stream),
        "output_tokens": stream.output_tokens.total_ns,
        "output_tokens_per_s": tokens_per_s(seen) or 0.0,
        "tokens_per_s_per_user": {f"p{it}": per_user(stream, it) for it in (50, 90, 99)},
        "token_source": token_source(stream),
        "chunks": stream.chunks,
        "per_request": per_request(stream),
        "server": {name: latency_ms(it) if it.count else None for name, it in told.items()},
    }
