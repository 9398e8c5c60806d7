import json
from dataclasses import replace

import numpy as np
import pytest
from support import cli, http_server
from support.http_server import after
from support.records import MACHINE, run, setup, trials

import servemark
from servemark.analysis import gate
from servemark.report import comparison


def verdicts(before, after, threshold=0.1):
    compared = gate.compare(
        run(trials(setup("s"), before)), run(trials(setup("s"), after)), threshold
    )
    return compared.changes[0].verdict


def test_a_regression_must_be_both_large_and_clear():
    assert verdicts([1000, 1005, 995], [700, 705, 695]) == "regression"
    assert verdicts([1000, 1005, 995], [950, 955, 945]) == "within threshold"
    assert verdicts([1000, 1400, 700], [700, 1100, 500]) == "not clear"
    assert verdicts([1000], [500]) == "not clear"
    assert verdicts([700, 705, 695], [1000, 1005, 995]) == "improvement"


@pytest.mark.parametrize("comparisons", [1, 30])
@pytest.mark.parametrize("noise", [0.03, 0.3])
def test_identical_runs_fail_under_five_per_cent_of_the_time(comparisons, noise):
    rng, runs = np.random.default_rng(11), 400

    def fails():
        values = np.exp(rng.normal(0, noise, (comparisons, 2, 3))).tolist()
        changes = gate.judge(
            [gate.Pair("s", "throughput_rps", *sides) for sides in values], threshold=0
        )
        return any(change.verdict == "regression" for change in changes)

    assert sum(fails() for _ in range(runs)) / runs < 0.05


def test_a_deployment_that_now_fails_is_a_regression_and_other_machines_get_a_warning():
    good = trials(setup("s"), [1000, 1010])
    broken = run(
        [replace(trial, status="failed") for trial in good], machine=replace(MACHINE, cores=64)
    )
    compared = gate.compare(run(good), broken, 0.1)
    assert {change.verdict for change in compared.regressions} == {"now fails"}
    assert "cores was 2 and is 64" in compared.warnings[0]


def test_runs_with_nothing_in_common_are_refused():
    with pytest.raises(servemark.InputError, match="no successful trial in common"):
        gate.compare(run(trials(setup("a"), [9, 9])), run(trials(setup("b"), [9, 9])), 0.1)


def test_the_markdown_of_a_large_comparison_fits_a_comment():
    many = run(*(trials(setup(f"<b>{n}</b>|" + "x" * 190), [100, 101]) for n in range(500)))
    text = comparison.as_markdown(gate.compare(many, many, 0.1))
    assert len(text) < 65_536
    assert "<b>" not in text


def test_a_thirty_per_cent_slowdown_of_a_real_server_is_caught(tmp_path):
    with http_server.serve(after(0.02)) as before, http_server.serve(after(0.026)) as slower:
        for _ in range(5):
            for name, server in (("base", before), ("same", before), ("slow", slower)):
                servemark.load(server.url, concurrency=4, requests=80, out=tmp_path / name)
    shown = cli.run(
        "compare", tmp_path / "base", tmp_path / "slow", "--fail-over", "10%", status=1
    ).stdout
    assert shown.startswith("### Failed")
    same = cli.run("compare", tmp_path / "base", tmp_path / "same", "--format", "json").stdout
    assert json.loads(same)["comparisons"][0]["ratio"] == pytest.approx(1, abs=0.1)


def test_new_errors_and_a_deployment_that_is_now_skipped_fail_the_gate():
    good = trials(setup("s"), [1000, 1010, 990])
    [change] = gate.compare(
        run(good), run(trials(setup("s"), [1000, 1010, 990], sent=2000)), 0.1
    ).regressions
    assert change.metric == "ok_share"
    skipped = [replace(trial, status="skipped", measurements=()) for trial in good]
    assert gate.compare(run(good), run(skipped), 0.1).regressions
