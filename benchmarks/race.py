"""The race against an exhaustive grid: `python -m benchmarks.race [churn] [booster]`.

The grid measures every candidate of up to two workers once. The race gets a fifth of that time.
Its winner and the grid's best two are then measured afresh, in pairs.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import subjects
from servemark.analysis.cells import Cell, ratio_of
from servemark.analysis.finding import interval, times
from servemark.analysis.standings import key
from servemark.experiment import racing, running, setups, tuning
from servemark.experiment.options import TuneOptions
from servemark.experiment.plan import Plan
from servemark.records.planned import Setup

SUBJECTS = {"churn": subjects.churn, "booster": subjects.booster}
GRID_S, DUEL_S, DUELS = 2.0, 2.0, 4


def _measured(
    plan: Plan, chosen: Sequence[Setup], seconds: float, repeat: int, out: Path
) -> list[Cell]:
    """The fastest first. Each gets the load that the race would give it, or a larger one."""
    loads = []
    for setup in chosen:
        level = max(64, 2 * setup.deployment.workers * setup.deployment.max_batch)
        bare = replace(setup, stage=None, load=replace(setup.load, connections=None))
        loads.append(setups.loaded(bare, concurrency=level, duration_s=seconds))
    experiment = replace(plan.experiment, setups=tuple(loads), repeat=repeat, race=None)
    overview = running.run_experiment(replace(plan, experiment=experiment), out, quiet=True)
    return sorted((it for it in overview.cells if it.ranked), key=lambda cell: -cell.centre())


def compare(name: str, folder: Path) -> None:
    model, data = SUBJECTS[name](folder)
    options = TuneOptions(str(model), data, predict_with="predict_proba", budget=50)
    began = time.monotonic()
    plan = tuning.plan_race(options)
    every = [it for it in plan.trial_s if it.deployment.workers <= 2]
    grid = _measured(plan, every, GRID_S, 1, folder / "grid")
    grid_s, began = time.monotonic() - began, time.monotonic()
    entered = tuning.plan_race(replace(options, budget=grid_s / 5))
    decision = racing.run_race(entered, folder / "race", began, quiet=True).decision
    race_s = time.monotonic() - began
    assert decision
    winner = decision.after.entrant
    rivals = {key(it): it for it in (winner.setup, *(cell.setup for cell in grid[:2]))}
    best, *_ = duel = _measured(plan, list(rivals.values()), DUEL_S, DUELS, folder / "duel")
    [own] = (cell for cell in duel if key(cell.setup) == key(winner.setup))
    found = ratio_of(own, best)
    print(
        f"{name}: the grid of {len(every)} took {grid_s:.0f} s, and the race {race_s:.0f} s. "
        f"The race chose {winner.name}, and the best is {best.name} over {best.setup.protocol}: "
        f"{times(found)}, {interval(found)}.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.race")
    parser.add_argument("models", nargs="*", help=" or ".join(SUBJECTS))
    for name in parser.parse_args().models or SUBJECTS:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder))


if __name__ == "__main__":
    main()
