"""Reads a remote server's CPU and memory from its Prometheus endpoint."""

import re
from collections.abc import Callable

from servemark.core.errors import InputError, ServemarkError
from servemark.core.records import Usage
from servemark.core.wire import Endpoint, Tls, parse_url
from servemark.generator.single import fetch

SCRAPE_EVERY_S, TIMEOUT_S = 0.5, 2.0
_METRICS = ("process_cpu_seconds_total", "process_resident_memory_bytes")
_LABELS_AND_VALUE = r"(?:\{.*\})? +(\d+(?:\.\d*)?(?:[eE][+-]?\d+)?)(?!\S)"


def _scrape(endpoint: Endpoint, at_s: float) -> Usage:
    page = fetch(endpoint, b"", TIMEOUT_S).decode(errors="replace")
    # Several worker processes each report a series of their own.
    series = {name: re.findall(f"(?m)^{name}{_LABELS_AND_VALUE}", page) for name in _METRICS}
    if missing := [name for name, values in series.items() if not values]:
        raise ServemarkError(f"it lacks {' and '.join(missing)}")
    cpu_s, rss_bytes = (sum(map(float, values)) for values in series.values())
    return Usage(round(at_s, 4), cpu_s, int(rss_bytes))


def scraper(url: str, tls: Tls | None) -> Callable[[float], Usage | None]:
    """A page that cannot be read is refused now. Under load it is only a missed sample."""
    endpoint, scraped_at = parse_url(url, tls), -1e9
    try:
        _scrape(endpoint, 0)
    except ServemarkError as error:
        raise InputError(
            f"cannot read metrics from {endpoint.url}: {error}. Check the URL, or give a pid."
        ) from None

    def sample(at_s: float) -> Usage | None:
        nonlocal scraped_at
        if abs(at_s - scraped_at) < SCRAPE_EVERY_S:
            return None
        scraped_at = at_s
        try:
            return _scrape(endpoint, at_s)
        except ServemarkError:
            return None

    return sample
