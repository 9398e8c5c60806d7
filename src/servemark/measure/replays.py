"""A file of arrival times as a load, or as the traffic for which a fleet is sized."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from servemark.core import limits, units
from servemark.core.errors import InputError
from servemark.records.load import Replay
from servemark.records.traffic import Traffic

STEP_S = 15
"""How often Kubernetes' autoscaler looks, by default."""
MOST_STEPS = 50_000


@dataclass(frozen=True)
class Trace:
    replay: Replay
    times: bytes
    """As `Delivery.times`."""
    prompt_tokens: Sequence[int] = ()
    output_tokens: Sequence[int] = ()
    blocks: Sequence[Sequence[int]] = ()
    """For each arrival in order of time, if the file says: the lengths of an LLM's prompt and
    answer, and the ids of the prompt's blocks. Equal ids are equal text."""


def read(path: Path, speed: float | None) -> Trace:
    trace = _read(path, speed)
    if (replay := trace.replay).seconds > limits.SECONDS:
        least = math.ceil(replay.seconds * replay.speed / limits.SECONDS)
        raise InputError(
            f"replaying {path} would take {units.duration(replay.seconds)}, and a load may last "
            f"{limits.SECONDS // 3600} h. Give --speed {least} or more, or a part of the file. If "
            "its times are milliseconds from the start, name their column `timestamp_ms`."
        )
    return trace


def traffic(path: Path, speed: float | None) -> Traffic:
    """Nothing is sent, so it may be longer than a load."""
    from servemark.data import pacing

    trace = _read(path, speed)
    times, seconds = pacing.as_array(trace.times), trace.replay.seconds
    step_s = STEP_S * math.ceil(seconds / STEP_S / MOST_STEPS)
    peak, counts = pacing.peak(times, seconds), pacing.counts(times, seconds, step_s)
    return Traffic(path.name, trace.replay.speed, seconds, *peak, step_s, counts)


def _read(path: Path, speed: float | None) -> Trace:
    from servemark.data import arrivals, pacing

    speed = 1.0 if speed is None else float(speed)
    limits.within("--speed", speed, 0.01, 1_000_000)
    found = arrivals.read(path)
    packed = pacing.due(found, speed)
    times = pacing.as_array(packed)
    last_s = int(times[-1]) / pacing.NS
    # It ends a usual gap after its last arrival: an even trace then has exactly its own rate.
    gap_s = min(last_s / (len(times) - 1), 1 / speed) if last_s else 1 / speed
    seconds = max(round(last_s + max(gap_s, 1e-8), 9), 0.001)
    peak_rps = pacing.busiest(times, 1) / min(seconds, 1)
    digest = hashlib.sha256(packed).hexdigest()
    replay = Replay(path.name, digest, len(times), seconds, speed, peak_rps)
    return Trace(replay, packed, found.prompt_tokens, found.output_tokens, found.blocks)
