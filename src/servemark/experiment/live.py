"""Shows a load on standard error while it runs."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

from servemark.core import units
from servemark.measure import Live, Watcher
from servemark.records.load import Load
from servemark.records.measurement import INTERRUPTED
from servemark.report.console import console

REDRAW_EVERY_S = 0.5


class _Display:
    def __init__(self, load: Load) -> None:
        self._load, self._console = load, console(stderr=True)
        self._announced: set[tuple[str, str]] = set()
        self._drawn_at = 0.0
        self._running = self._interrupted = False

    def watch(self, live: Live) -> str | None:
        self._running = True
        for failure in live.failures:
            if (failure.kind, failure.code) not in self._announced:
                self._announced.add((failure.kind, failure.code))
                self.clear()
                line = f"at {live.elapsed_s:.1f} s, {failure.cause}"
                self._console.print(line, style="yellow", soft_wrap=True)
        if self._console.is_terminal and time.monotonic() - self._drawn_at > REDRAW_EVERY_S:
            self._drawn_at = time.monotonic()
            self.clear()
            self._console.print(_status(live, self._load), end="", no_wrap=True, overflow="crop")
        return INTERRUPTED if self._interrupted else None

    def clear(self) -> None:
        if self._console.is_terminal:
            self._console.file.write("\r\x1b[2K")

    def interrupt(self, *_: object) -> None:
        if self._interrupted or not self._running:
            raise KeyboardInterrupt
        self._interrupted = True


@contextlib.contextmanager
def watching(load: Load, quiet: bool) -> Iterator[Watcher | None]:
    """Names each kind of failure as it first appears. Ctrl-C ends the load and keeps its data."""
    if quiet:
        yield None
        return
    display = _Display(load)
    with contextlib.ExitStack() as stack:
        stack.callback(display.clear)
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGINT, display.interrupt)
            stack.callback(signal.signal, signal.SIGINT, before)
        yield display.watch


def _status(live: Live, load: Load) -> str:
    if live.elapsed_s < 0:
        return f"warming up, {-live.elapsed_s:.0f} s left"
    done = max(live.elapsed_s / (load.window_s or 1e18), live.sent / (load.requests or 1e18))
    bar = ("━" * round(10 * min(done, 1))).ljust(10, "·")
    second, failed = live.last_second, sum(failure.count for failure in live.failures)
    return (
        f"{bar} {live.elapsed_s:.0f} s  {second.count:,} req/s  "
        f"p99 {units.figure(second.percentile_ms(99))} ms  {live.replied:,} replies  "
        f"{failed:,} failed  {live.in_flight:,} in flight"
    )
