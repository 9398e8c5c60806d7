"""The progress bar of a run, on standard error. Without a terminal, a line per step."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Self

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Column

from servemark.core import units
from servemark.records.planned import Setup
from servemark.report import console
from servemark.report.document import Table


class Forecast:
    """The time left: the estimate for each kind of step, scaled by how that kind has gone."""

    def __init__(self, expected_s: Mapping[str, float]) -> None:
        self._left_s = defaultdict(float, expected_s)
        self._expected_s, self._took_s = (
            defaultdict[str, float](float),
            defaultdict[str, float](float),
        )

    def learn(self, kind: str, expected_s: float, took_s: float | None) -> None:
        """A step that was left out has no time, and teaches nothing."""
        self._left_s[kind] = max(0, self._left_s[kind] - expected_s)
        if took_s is not None:
            self._expected_s[kind] += expected_s
            self._took_s[kind] += took_s

    def pace(self, kind: str) -> float:
        """A kind not yet seen goes like the others. The estimate counts as a second's evidence."""
        kinds = [kind] if self._took_s.get(kind) else list(self._took_s)
        took_s, expected_s = (sum(it[k] for k in kinds) for it in (self._took_s, self._expected_s))
        return (took_s + 1) / (expected_s + 1)

    def left_s(self) -> float:
        return sum(seconds * self.pace(kind) for kind, seconds in self._left_s.items())


class _Bar(Bar):
    above: RenderableType | None = None

    def get_renderables(self) -> Iterator[RenderableType]:
        yield from (*filter(None, [self.above]), *super().get_renderables())


class Progress:
    def __init__(
        self,
        steps: int,
        expected_s: Mapping[str, float],
        quiet: bool,
        deadline: float | None = None,
    ) -> None:
        self._deadline = deadline
        self._console = Console(
            stderr=True, quiet=quiet, highlight=False, markup=False, emoji=False
        )
        self._bar = _Bar(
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
        self._forecast, self._began, self._step_s = Forecast(expected_s), time.monotonic(), 0.0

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
        if self._deadline:
            return f"at most {units.duration(max(1, round(self._deadline - time.monotonic())))}"
        # A step that overruns takes nothing from those after it.
        spent_s = min(time.monotonic() - self._began, self._step_s)
        return units.duration(max(1, round(self._forecast.left_s() - spent_s)))

    @contextlib.contextmanager
    def step(self, what: str, kind: str, expected_s: float) -> Iterator[None]:
        self._began, self._step_s = time.monotonic(), expected_s * self._forecast.pace(kind)
        self._bar.update(self._task, description=what, left=self._left())
        if not self._console.is_terminal:
            self.say(f"[{self._done}/{self._steps}, {self._left()} left] {what}")
        yield
        self._forecast.learn(kind, expected_s, time.monotonic() - self._began)

    def expect(self, more: int) -> None:
        self._steps += more
        self._bar.update(self._task, total=self._steps)

    def show(self, table: Table) -> None:
        """Above the bar, in place of the table before."""
        if self._console.is_terminal:
            self._bar.above = console.draw(self._console, table)
        else:
            self._console.width = console.PIPE_WIDTH
            console.show_table(self._console, table)

    def drop(self, kind: str, expected_s: float) -> None:
        self._forecast.learn(kind, expected_s, None)

    def watch(self, _: object) -> None:
        self._bar.update(self._task, left=self._left())

    def count(self) -> None:
        self._done += 1
        self._bar.update(self._task, completed=self._done)

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)
