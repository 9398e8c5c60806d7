"""The report's two kinds of chart, as Vega-Lite specifications. Whiskers are 95% intervals."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from servemark.core.units import figure
from servemark.report.document import Chart, Number, as_estimate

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
_WHISKER = {"type": "rule", "strokeWidth": 1.5}
_NOTE = {"type": "text", "fontSize": 11, "align": "left", "dx": 5, "dy": -8}
RPS, MS = "Requests per second", "Milliseconds"
MB = 1e-6
LINEAR = (False, False)
WIDTH = 430
WHISKER_REACH = 3
"""A whisker is cut at this multiple of the largest value, so that one cannot flatten a chart."""


class Point(NamedTuple):
    series: str
    y: Number
    x: float | str | None = None
    label: str | None = None


class Rule(NamedTuple):
    """A limit, drawn across a chart. Without a label it only makes the axis reach so far."""

    axis: str
    value: float
    label: str


def _values(points: Iterable[Point], scale: float) -> list[dict[str, Any]]:
    known = [(point, y) for point in points if (y := as_estimate(point.y, scale))]
    heights = [y.value for _, y in known]
    return [
        {
            "series": point.series,
            "x": point.x,
            "value": y.value,
            "low": max(y.low or y.value, min(heights) / WHISKER_REACH),
            "high": min(y.high or y.value, max(heights) * WHISKER_REACH),
            "label": point.label or figure(y.value),
        }
        for point, y in known
    ]


def _colour(series: Iterable[str], shown: Sequence[str] = ()) -> dict[str, Any]:
    """`series` lists every name in the report, so that each keeps its colour in all charts."""
    scale = {"domain": list(dict.fromkeys(series)), "range": PALETTE}
    columns = 3 if all(len(name) <= 18 for name in shown) else 2
    legend = {"values": shown, "columns": columns} if len(shown) > 1 else None
    return {"field": "series", "type": "nominal", "scale": scale, "legend": legend}


def _layer(mark: dict[str, Any], **encoding: dict[str, Any]) -> dict[str, Any]:
    return {"mark": mark, "encoding": encoding}


def bars(
    title: str, unit: str, points: Sequence[Point], series: Iterable[str] = (), scale: float = 1
) -> Chart:
    values = _values(points, scale)
    top = max((value["high"] for value in values), default=0) or 1
    axis = {"tickCount": 5, "format": ",~r"}
    x = {"type": "quantitative", "title": unit, "scale": {"domain": [0, top * 1.2]}, "axis": axis}
    colour = _colour(series or (point.series for point in points))
    bar = {"type": "bar", "height": {"band": 0.7}}
    label = {"type": "text", "align": "left", "dx": 6, "fontSize": 12}
    spec = {
        "data": {"values": values},
        "width": WIDTH - 100,
        "height": {"step": 30 if len(values) < 8 else 22},
        "encoding": {"y": {"field": "series", "type": "nominal", "title": None, "sort": None}},
        "layer": [
            _layer(bar, x={"field": "value", **x}, color=colour),
            _layer(_WHISKER | {"color": "#1c2329"}, x={"field": "low", **x}, x2={"field": "high"}),
            _layer(label, x={"field": "high", **x}, text={"field": "label"}),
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
    series: Iterable[str] = (),
    logarithmic: tuple[bool, bool] = (False, True),
    rule: Rule | None = None,
    labelled: bool = False,
) -> Chart:
    """Points are joined in the order given. Text in `x` makes evenly spaced categories."""
    values = [{**value, "order": order} for order, value in enumerate(_values(points, 1))]
    heights = [value[key] for value in values for key in ("low", "high")]
    y = _axis(
        units[1], heights + ([rule.value] if rule and rule.axis == "y" else []), logarithmic[1]
    )
    if any(isinstance(value["x"], str) for value in values):
        x = {"type": "ordinal", "title": units[0], "sort": None, "axis": {"labelAngle": 0}}
    else:
        x = _axis(units[0], [value["x"] for value in values], logarithmic[0])
    shown = list(dict.fromkeys(value["series"] for value in values))
    colour = _colour(series or (point.series for point in points), shown)
    line = {"type": "line", "point": {"size": 45} if len(values) <= 30 * len(shown) else False}
    drawn = {
        "data": {"values": values},
        "encoding": {"x": {"field": "x", **x}, "color": colour},
        "layer": [
            _layer(line, y={"field": "value", **y}, order={"field": "order"}),
            _layer(_WHISKER, y={"field": "low", **y}, y2={"field": "high"}),
            *[_layer(_NOTE, y={"field": "value", **y}, text={"field": "label"})] * labelled,
        ],
    }
    whole = {"layer": [drawn, _ruled(rule, {"x": x, "y": y})]} if rule else drawn
    return Chart(title, {**whole, "width": WIDTH, "height": 240, "config": _STYLE})


def _ruled(rule: Rule, axes: dict[str, dict[str, Any]]) -> dict[str, Any]:
    ink = {"color": "#c0455a", "opacity": 1 if rule.label else 0}
    beside = {
        "x": {"y": 0, "dy": 8, "dx": -4, "align": "right"},
        "y": {"x": 4, "dy": -8, "align": "left"},
    }
    label = {"type": "text", "fontSize": 12, **ink, **beside[rule.axis]}
    return {
        "data": {"values": [{"limit": rule.value, "label": rule.label}]},
        "encoding": {rule.axis: {"field": "limit", **axes[rule.axis]}},
        "layer": [
            _layer({"type": "rule", "strokeDash": [6, 4], **ink}),
            _layer(label, text={"field": "label"}),
        ],
    }
