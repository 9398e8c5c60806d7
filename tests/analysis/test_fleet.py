import json
from dataclasses import replace

import pytest
from support import cli, records

from servemark import results
from servemark.analysis import fleet
from servemark.core.errors import InputError
from servemark.records import store
from servemark.records.load import Load
from servemark.records.measured import Capacity
from servemark.records.objective import parse_slo
from servemark.records.planned import Sizing
from servemark.records.traffic import Traffic

HOUR = Traffic("t", 1, 3600, 700, 600, 15, (*[750] * 80, *[10_500] * 40, *[750] * 120))
"""50 req/s, but 700 for the ten minutes after the twentieth."""


def test_the_autoscaler_follows_a_step_late_and_comes_down_slowly():
    paid = fleet.autoscale(HOUR, 100, Sizing())
    assert paid == [1] * 81 + [10] * 59 + [1] * 100
    found = fleet.policy(paid, HOUR, 100, 20, 2, 0.5)
    assert found.core_hours == pytest.approx(2 * (181 + 590) * 15 / 3600)
    assert found.cost == pytest.approx(found.core_hours / 2)
    assert found.monthly_cost == pytest.approx(730 * found.cost)
    assert found.short_s == pytest.approx(15 + 20)
    assert found.short_share == pytest.approx(35 * 700 / sum(HOUR.counts))


def test_it_keeps_one_replica_through_silence():
    assert fleet.autoscale(replace(HOUR, counts=(0, 0, 1), seconds=45), 100, Sizing()) == [1] * 3


def stored(folder, study, objective):
    setup = replace(records.setup("a", load=Load(duration_s=1.0), cores=2), study=study)
    found = {"capacity": Capacity(100.0, "server", "", ()), "ready_s": 4.0}
    run = records.run([replace(it, **found) for it in records.trials(setup, [100, 100])])
    with store.writing(folder, replace(run.experiment, objective=objective), run.machine) as writer:
        for trial in run.trials:
            writer.save(trial)


def test_a_report_sizes_a_fleet_and_says_that_it_is_computed(tmp_path):
    stored(tmp_path / "out", "capacity", parse_slo("p99<50ms"))
    times = [n / 5 for n in range(3000)] + [300 + n / 150 for n in range(4500)]
    (trace := tmp_path / "t.csv").write_text("\n".join(map(str, times)))
    options = ("--trace", trace, "--speed", 2, "--core-hour-price", 0.5)
    report = json.loads(cli.run("report", tmp_path / "out", *options, "--format", "json").stdout)
    found = report["fleet"]
    assert (found["computed"], found["replicas"], found["start_measured"]) == (True, 5, True)
    assert found["trace"]["peak_rps"] == pytest.approx(310, rel=0.01)
    assert found["fixed"]["cost"] == pytest.approx(5 * 2 * 0.5 * 300 / 3600, rel=0.001)
    assert (found["fixed"]["short_s"], found["autoscaled"]["short_s"]) == (0, 15)
    assert found["autoscaled"]["cost"] < found["fixed"]["cost"]

    page = results.document(results.overview(tmp_path / "out", traffic=HOUR))
    assert any(it.startswith("Computed, not measured: t peaks at 700") for it in page.conclusion)
    [section] = [it for it in page.sections if it.title == "Fleet for the trace"]
    assert "serves after 4 s (as measured" in section.note


def test_a_run_with_no_capacity_sizes_nothing(tmp_path):
    stored(tmp_path, "load", None)
    with pytest.raises(InputError, match="needs a capacity"):
        results.overview(tmp_path, traffic=HOUR)
