"""The results of each route of a mixed load."""

from typing import Any

from servemark.analysis.latency import latency_ms
from servemark.records.measurement import Measurement
from servemark.records.scores import Score


def summary(seen: Measurement) -> list[dict[str, Any]]:
    """The whole load's throughput is divided among the routes by their correct replies."""

    def accepted(score: Score) -> int:
        return score.replied - score.wrong - (score.unjudged if seen.wrong_example else 0)

    right = sum(map(accepted, seen.scores)) or 1
    return [
        {
            "route": route,
            "sent": score.replied + score.failed,
            "ok": score.replied - score.wrong - score.unjudged,
            "wrong": score.wrong,
            "unjudged": score.unjudged,
            "verified": score.verified,
            "failed": score.failed,
            "unsent": score.unsent,
            "throughput_rps": seen.throughput_rps * accepted(score) / right,
            "latency_ms": latency_ms(latency),
        }
        for route, score, latency in zip(
            seen.routes, seen.scores, seen.latency_by_group, strict=False
        )
    ]
