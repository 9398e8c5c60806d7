"""The report's two kinds of chart, as Vega-Lite specifications. Whiskers are 95% intervals."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from servemark.analysis.intervals import Estimate
from servemark.core.units import figure
from servemark.report.document import Chart

PALETTE = (
    *("#2f6fb5", "#e08a1e", "#2a9d6f", "#c0455a", "#7b5cb8", "#8a6a4a", "#d070b0", "#5c6670"),
    *("#a3a020", "#25a8c0", "#17365d", "#f2b880", "#14573c", "#7a1f2e", "#b9a6e0", "#9db8d8"),
)
_STYLE = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None},
    "axis": {
        "labelFontSize": 12,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titleColor": "#5c6670",
        "gridColor": "#e9ecef",
        "domainColor": "#c5cbd1",
        "tickColor": "#c5cbd1",
        "labelLimit": 260,
    },
    "legend": {"orient": "bottom", "labelFontSize": 12, "labelLimit": 260, "title": None},
}
WIDTH = 430
WHISKER_REACH = 3
"""A whisker is cut at this multiple of the largest value, so that one cannot flatten a chart."""


@dataclass(frozen=True)
class Point:
    series: str
    estimate: Estimate | None
    x: float | str | None = None
    label: str | None = None


def _values(points: Iterable[Point], scale: float) -> list[dict[str, Any]]:
    known = [(point, point.estimate) for point in points if point.estimate]
    ceiling = WHISKER_REACH * max((estimate.value for _, estimate in known), default=0)
    floor = min((estimate.value for _, estimate in known), default=0) / WHISKER_REACH
    return [
        {
            "series": point.series,
            "x": point.x,
            "value": estimate.value * scale,
            "low": max(estimate.low or estimate.value, floor) * scale,
            "high": min(estimate.high or estimate.value, ceiling) * scale,
            "label": point.label or figure(estimate.value * scale),
        }
        for point, estimate in known
    ]


def _colour(series: Sequence[str], shown: Sequence[str] | None) -> dict[str, Any]:
    """`series` lists every name in the report, so that each keeps its colour in all charts."""
    scale = {"domain": list(series), "range": PALETTE}
    columns = 3 if shown and max(map(len, shown)) <= 18 else 2
    legend = {"values": shown, "columns": columns} if shown and len(shown) > 1 else None
    return {"field": "series", "type": "nominal", "scale": scale, "legend": legend}


def bars(
    title: str, unit: str, points: Sequence[Point], series: Sequence[str], scale: float = 1
) -> Chart:
    values = _values(points, scale)
    top = max((value["high"] for value in values), default=0) or 1
    axis = {"tickCount": 5, "format": ",~r"}
    x = {"type": "quantitative", "title": unit, "scale": {"domain": [0, top * 1.2]}, "axis": axis}
    spec = {
        "data": {"values": values},
        "width": WIDTH - 100,
        "height": {"step": 30 if len(values) < 8 else 22},
        "encoding": {"y": {"field": "series", "type": "nominal", "title": None, "sort": None}},
        "layer": [
            {
                "mark": {"type": "bar", "height": {"band": 0.7}},
                "encoding": {"x": {"field": "value", **x}, "color": _colour(series, None)},
            },
            {
                "mark": {"type": "rule", "color": "#1c2329", "strokeWidth": 1.5},
                "encoding": {"x": {"field": "low", **x}, "x2": {"field": "high"}},
            },
            {
                "mark": {"type": "text", "align": "left", "dx": 6, "fontSize": 12},
                "encoding": {"x": {"field": "high", **x}, "text": {"field": "label"}},
            },
        ],
        "config": _STYLE,
    }
    return Chart(title, spec)


def _axis(title: str, numbers: Sequence[float], logarithmic: bool) -> dict[str, Any]:
    axis: dict[str, Any] = {"format": ",~r", "tickCount": 6}
    scale: dict[str, Any] = {"zero": True}
    if logarithmic and numbers and max(numbers) > 5 * min(numbers) > 0:
        least, most = min(numbers), max(numbers)
        steps = (1, 2, 5) if most < 1000 * least else (1,)
        powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
        axis["values"] = [step * 10.0**power for power in powers for step in steps]
        del axis["tickCount"]
        scale = {"type": "log", "nice": False, "domain": [least / 1.2, most * 1.2]}
        title += " (log scale)"
    return {"type": "quantitative", "title": title, "axis": axis, "scale": scale}


def lines(
    title: str,
    units: tuple[str, str],
    points: Sequence[Point],
    series: Sequence[str],
    logarithmic: tuple[bool, bool] = (False, True),
) -> Chart:
    """Points are joined in the order given. Text in `x` makes evenly spaced categories."""
    values = [{**value, "order": order} for order, value in enumerate(_values(points, 1))]
    heights = [value[key] for value in values for key in ("low", "high")]
    y = _axis(units[1], heights, logarithmic[1])
    if any(isinstance(value["x"], str) for value in values):
        x = {"type": "ordinal", "title": units[0], "sort": None, "axis": {"labelAngle": 0}}
    else:
        x = _axis(units[0], [value["x"] for value in values], logarithmic[0])
    shown = list(dict.fromkeys(value["series"] for value in values))
    dots = {"size": 45} if len(values) <= 30 * len(shown) else False
    spec = {
        "data": {"values": values},
        "width": WIDTH,
        "height": 240,
        "encoding": {"x": {"field": "x", **x}, "color": _colour(series, shown)},
        "layer": [
            {
                "mark": {"type": "line", "point": dots},
                "encoding": {"y": {"field": "value", **y}, "order": {"field": "order"}},
            },
            {
                "mark": {"type": "rule", "strokeWidth": 1.5},
                "encoding": {"y": {"field": "low", **y}, "y2": {"field": "high"}},
            },
        ],
        "config": _STYLE,
    }
    return Chart(title, spec)
