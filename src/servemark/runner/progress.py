"""The progress bar of a run, on standard error. Without a terminal, a line per step."""

import time
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Column

from servemark.core import units
from servemark.core.records import Setup


class Progress:
    """Time left is the estimate for the remaining steps, scaled by how the past ones went."""

    def __init__(self, steps: int, expected_s: float, quiet: bool) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, highlight=False, markup=False, emoji=False
        )
        self._bar = Bar(
            BarColumn(bar_width=10),
            MofNCompleteColumn(),
            TextColumn("{task.fields[left]} left"),
            TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
            ),
            expand=True,
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("", total=steps, left="")
        self._steps, self._done = steps, 0
        self._expected_s, self._expected_done_s = expected_s, 0.0
        self._began = self._last_done_at = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    @staticmethod
    def describe(setup: Setup, repetition: int) -> str:
        return f"{setup.describe(setup.deployment.name)}, repetition {repetition + 1}"

    def _left(self) -> str:
        # The estimate counts as a minute's evidence, so one slow start does not swing it.
        pace = (self._last_done_at - self._began + 60) / (self._expected_done_s + 60)
        left_s = (self._expected_s - self._expected_done_s) * pace
        return units.duration(max(1, round(left_s - (time.monotonic() - self._last_done_at))))

    def begin(self, what: str) -> None:
        self._bar.update(self._task, description=what, left=self._left())
        if not self._console.is_terminal:
            self.say(f"[{self._done}/{self._steps}, {self._left()} left] {what}")

    def tick(self) -> None:
        self._bar.update(self._task, left=self._left())

    def finish(self, expected_s: float) -> None:
        self._done, self._last_done_at = self._done + 1, time.monotonic()
        self._expected_done_s += expected_s
        self._bar.update(self._task, completed=self._done)

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)
