"""A picture of a clustering: a sample of the rows, and the centroids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import vl_convert
from sklearn.utils.extmath import randomized_svd

from servemark.core.tensors import Array
from servemark.core.units import plural

FORMATS = (".svg", ".png")
MOST_ROWS = 4000
_MOST_IN_LEGEND = 20


def _dots(places: Array, labels: Array) -> dict[str, Any]:
    pairs = zip(places.tolist(), labels.tolist(), strict=True)
    return {"values": [{"x": x, "y": y, "cluster": label} for (x, y), label in pairs]}


def draw(
    points: Array, labels: Array, centroids: Array, names: Sequence[str], suffix: str
) -> bytes:
    """One feature is drawn against the cluster, and three or more on their principal components."""
    title = f"{plural(len(points), 'row')} in {plural(len(centroids), 'cluster')}"
    if len(points) > MOST_ROWS:
        title += f", {MOST_ROWS:,} shown"
        shown = np.random.default_rng(0).choice(len(points), MOST_ROWS, replace=False)
        points, labels = points[shown], labels[shown]
    clusters = np.arange(len(centroids))
    if len(names) == 1:
        points, centroids = np.c_[points, labels], np.c_[centroids, clusters]
        names = (names[0], "Cluster")
    elif len(names) > 2:
        mean, plane = points.mean(axis=0, dtype=np.float64), np.zeros((2, len(names)))
        found = randomized_svd(points - mean, 2, random_state=0)[2]
        plane[: len(found)] = found
        points, centroids = (points - mean) @ plane.T, (centroids - mean) @ plane.T
        names = ("First principal component", "Second principal component")
    legend = {"title": "Cluster"} if len(clusters) <= _MOST_IN_LEGEND else None
    scale = {"scheme": "tableau10" if len(clusters) <= 10 else "tableau20"}
    colour = {"field": "cluster", "type": "nominal", "scale": scale, "legend": legend}
    spec = {
        "title": title,
        "width": 640,
        "height": 480,
        "encoding": {
            axis: {"field": axis, "type": "quantitative", "title": name, "scale": {"zero": False}}
            for axis, name in zip("xy", names, strict=True)
        },
        "layer": [
            {
                "data": _dots(points, labels),
                "mark": {"type": "circle", "size": 18, "opacity": 0.6},
                "encoding": {"color": colour},
            },
            {
                "data": _dots(centroids, clusters),
                "mark": {"type": "point", "shape": "cross", "filled": True, "size": 130}
                | {"color": "black", "stroke": "white", "strokeWidth": 1, "opacity": 1},
            },
        ],
        "config": {"axis": {"gridColor": "#e9ecef"}},
    }
    if suffix == ".png":
        return vl_convert.vegalite_to_png(spec, scale=2, allowed_base_urls=[])
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()
