"""Reads a remote server's CPU and memory from its Prometheus endpoint."""

import math
import re
from collections.abc import Callable

from servemark.core.errors import InputError, ServemarkError
from servemark.core.wire import Endpoint, Tls, parse_url
from servemark.engine.single import fetch
from servemark.records.measured import Usage

SCRAPE_EVERY_S, TIMEOUT_S = 0.5, 2.0
_METRICS = ("process_cpu_seconds_total", "process_resident_memory_bytes")


def _values(page: str, name: str) -> list[float]:
    """Several worker processes each report a series of their own."""
    from prometheus_client.parser import text_string_to_metric_families

    # A page can be megabytes, and parsing it all would take the generator's core.
    lines = re.findall(rf'(?m)^[ \t]*(?:{name}[ \t{{]|\{{[ \t]*"{name}").*', page)
    try:
        families = list(text_string_to_metric_families("\n".join(lines)))
    except (ValueError, IndexError):
        raise ServemarkError(f"its {name} is not in Prometheus's text format") from None
    values = [sample.value for family in families for sample in family.samples]
    return [value for value in values if 0 <= value < math.inf]


def _scrape(endpoint: Endpoint, at_s: float) -> Usage:
    page = fetch(endpoint, b"", TIMEOUT_S).decode(errors="replace")
    series = {name: _values(page, name) for name in _METRICS}
    if missing := [name for name, values in series.items() if not values]:
        raise ServemarkError(f"it lacks {' and '.join(missing)}")
    cpu_s, rss_bytes = map(sum, series.values())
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
