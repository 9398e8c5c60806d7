"""Names the routes of a mix of requests, so that each has results of its own."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from servemark.core import limits

ID, OTHER = "{id}", "(other routes)"
_IS_ID = re.compile(
    r"^\d+$|\d{5}|@|%40|[\da-f]{8}-[\da-f]{4}-|(?=[a-f]*\d)[\da-f]{12}|(?=[a-z]*\d)[a-z\d]{16}",
    re.IGNORECASE,
)
_LONGEST_SEGMENT, _DEEPEST = 64, 16

Route = tuple[str, ...]
"""A method and the segments of a path, or only a name that the user gave."""


def route_of(method: str, prefix: str, path: str) -> Route:
    """Without the query, or what looks like an id: either may be a secret."""
    if not (bare := path.partition("?")[0]):
        return (f"{method} {prefix}",)
    segments = [it.partition(";")[0] for it in bare.split("/")[1 : _DEEPEST + 1]]
    masked = (ID if len(it) > _LONGEST_SEGMENT or _IS_ID.search(it) else it for it in segments)
    return (f"{method} {prefix.rstrip('/')}", *masked)


def names(routes: Sequence[Route]) -> list[str]:
    """One for each, with no more different ones than the limit."""
    folded = {route: route for route in routes}
    for most in (limits.ROUTES, 20, 5):
        if len(set(folded.values())) > limits.ROUTES:
            folded = _folded(folded, most)
    named = ["/".join(folded[route]) for route in routes]
    if len(counts := Counter(named)) <= limits.ROUTES:
        return named
    kept = dict(counts.most_common(limits.ROUTES - 1))
    return [name if name in kept else OTHER for name in named]


def _folded(routes: dict[Route, Route], most: int) -> dict[Route, Route]:
    """Where over `most` different segments follow the same start, they are ids too."""
    for depth in range(1, max(map(len, routes))):
        following = defaultdict[Route, set[str]](set)
        for route in routes.values():
            following[route[:depth]].update(route[depth : depth + 1])
        routes = {
            key: (*it[:depth], ID, *it[depth + 1 :])
            if len(it) > depth and len(following[it[:depth]]) > most
            else it
            for key, it in routes.items()
        }
    return routes
