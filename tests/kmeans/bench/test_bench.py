"""The training benchmark: its plan, the fairness of its contenders, and what it concludes."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import cli

from servemark.core.errors import InputError
from servemark.experiment.options import Options
from servemark.experiment.plan import make_plan
from servemark.kmeans import distances
from servemark.kmeans.bench import contenders, stopwatch, tasks
from servemark.kmeans.bench import findings as training
from servemark.kmeans.bench.contenders import CONTENDERS
from servemark.kmeans.bench.findings import TrainingCell
from servemark.kmeans.bench.sections import sections
from servemark.kmeans.bench.setups import training_setups
from servemark.kmeans.bench.spec import TrainingSpec
from servemark.kmeans.bench.training import train
from servemark.records.training import AXES, Training, TrainingSetup

INSTALLED = [name for name, contender in CONTENDERS.items() if contender.installed]
SETUP = TrainingSetup("numba", 3000, 3, 4, "float32", 1, 5, 0.0, "uniform")


def by_definition(points, centroids, iterations, old_counts):
    """Lloyd's algorithm. linfa counts the old centroid as one more member."""
    for _ in range(iterations):
        labels = distances.nearest(points, centroids)[0]
        centroids = np.array(
            [
                np.vstack([points[labels == i], *[centroid] * old_counts]).mean(axis=0, dtype=float)
                for i, centroid in enumerate(centroids)
            ]
        )
    return centroids


@pytest.mark.parametrize("name", INSTALLED)
def test_every_contender_makes_the_same_iterations_over_all_rows_from_the_same_start(name):
    points, start = tasks.synthetic(SETUP, seed=0)
    untouched = points.copy(), start.copy()
    fit = CONTENDERS[name].prepare(SETUP, start, 1.0)
    expected = by_definition(points, start, 5, old_counts=int(name == "linfa"))
    for _ in range(2):
        centroids, iterations = fit(points)
        assert iterations == 5
        np.testing.assert_allclose(centroids, expected, atol=2e-3)
    np.testing.assert_array_equal(points, untouched[0])
    np.testing.assert_array_equal(start, untouched[1])


@pytest.mark.parametrize("name", [name for name in INSTALLED if name != "faiss"])
def test_every_contender_stops_at_the_same_move(name):
    setup = replace(SETUP, dtype="float64", max_iterations=100, tolerance=3.0)
    points, start = tasks.synthetic(setup, seed=0)
    before, expected = start, 1
    while True:
        after = by_definition(points, before, 1, old_counts=int(name == "linfa"))
        if np.linalg.norm(after - before) < 3:
            break
        before, expected = after, expected + 1
    fit = CONTENDERS[name].prepare(setup, start, points.var(axis=0).mean())
    assert fit(points)[1] == expected > 2


def test_peak_memory_shows_elkans_bounds_and_not_the_data():
    setup = replace(SETUP, samples=20_000, features=64, clusters=300, max_iterations=1)
    points, start = tasks.synthetic(setup, seed=0)
    elkan, ours = (
        stopwatch.measure(replace(setup, implementation=name), points, start)
        for name in ("sklearn-elkan", "numba")
    )
    assert elkan["peak_bytes"] > 20_000 * 300 * 4
    assert ours["peak_bytes"] < points.nbytes
    assert ours["inertia"] == pytest.approx(elkan["inertia"], rel=1e-5)


def test_the_default_plan_pairs_data_with_stop_rules_and_gives_faiss_only_what_it_can_do():
    options = Options(overrides={"training": {"implementation": list(CONTENDERS), "threads": 6}})
    setups = make_plan("training", options).experiment.training
    assert {(s.data, s.equal_iterations) for s in setups} == {("uniform", True), ("blobs", False)}
    of_faiss = {(s.dtype, s.equal_iterations) for s in setups if s.implementation == "faiss"}
    assert of_faiss == {("float32", True)}
    lines = training.by_axis(training.tasks_of([cell(setup, 1) for setup in setups]))
    assert {axis: [getattr(t.setup, axis) for t in line] for axis, line in lines.items()} == {
        "samples": [10_000, 100_000, 1_000_000],
        "features": [2, 16, 128],
        "clusters": [4, 32, 256],
        "threads": [1, 2, 4, 6],
    }


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"samples": 5}, "--clusters: there cannot be more clusters than samples"),
        ({"features": 10**6}, "--features: the points are over the limit"),
        ({"shapes": [[2, 2, 3]]}, "more clusters than samples"),
        ({"columns": ["x"]}, "--columns: columns are picked from a file"),
        ({"tolerance": 0}, "above 0"),
        ({"growth": ["rows"]}, "unknown axis"),
        ({"implementation": "faiss", "dtype": "float64"}, "faiss can do none.*float32"),
        ({"data": "no-such-file.csv"}, "no-such-file.csv"),
    ],
)
def test_an_impossible_plan_is_explained(table, message):
    with pytest.raises(InputError, match=message):
        make_plan("training", Options(overrides={"training": table}))


def test_a_start_drawn_from_a_file_repeats_no_row():
    matrix = np.repeat(np.eye(4), [1000, 100, 100, 100], axis=0)
    setup = replace(SETUP, samples=1200, features=3)
    points, start = tasks.of_matrix(setup, 0, matrix)
    assert points.shape == (1200, 3)
    assert len(np.unique(start, axis=0)) == 4


def test_a_file_that_changes_during_the_run_is_refused(tmp_path):
    np.save(tmp_path / "rows.npy", np.eye(5))
    [setup] = training_setups(TrainingSpec(implementation="numba", data="rows.npy"), tmp_path)
    np.save(tmp_path / "rows.npy", 2 * np.eye(5))
    with pytest.raises(InputError, match="changed during the run"):
        train(setup, 0, 0, tmp_path, tmp_path)


def test_what_cannot_run_here_is_skipped_with_the_reason(monkeypatch):
    monkeypatch.setitem(CONTENDERS, "faiss", replace(CONTENDERS["faiss"], module="absent_module"))
    result = train(replace(SETUP, implementation="faiss"), 0, 0, Path(), Path())
    assert result.status == "skipped"
    assert "`peers`" in result.reason
    huge = replace(SETUP, implementation="sklearn-elkan", samples=10**8, clusters=10**6)
    assert "free memory" in contenders.obstacle(huge)


def cell(setup, seconds, **fields):
    fields = {"iterations": setup.max_iterations, "inertia": 1.0, "read_s": 0.001} | fields
    results = (
        Training(setup, n, "ok", seconds=seconds * noise, **fields)
        for n, noise in enumerate([1 / 1.02, 1, 1.02])
    )
    return TrainingCell(setup, tuple(results))


def named(name, **changes):
    return replace(SETUP, implementation=name, **changes)


def test_one_task_compares_linfa_with_sklearn_even_when_numba_wins():
    cells = [cell(named("sklearn"), 8), cell(named("linfa"), 4), cell(named("numba"), 1)]
    found = {(f.subject, f.baseline): f.ratio.value for f in training.findings(cells) if f.headline}
    expected = {("numba", "linfa"): 4, ("numba", "sklearn"): 8, ("linfa", "sklearn"): 2}
    assert found == pytest.approx(expected)
    assert [section.title for section in sections(cells)] == ["Training"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"iterations": 2}, "stopped after 2 of 5 iterations"),
        ({"empty_clusters": 1}, "1 cluster empty"),
    ],
)
def test_a_fit_that_did_less_work_is_never_ranked(fields, words):
    cells = [cell(named("sklearn"), 8), cell(named("linfa"), 4), cell(named("numba"), 1, **fields)]
    findings = list(training.findings(cells))
    assert [(f.subject, f.baseline) for f in findings if f.ratio] == [("linfa", "sklearn")]
    assert words in findings[0].text


def test_many_tasks_are_summed_up_with_their_ties_and_their_growth():
    cells = [
        cell(named(name, **task), seconds)
        for task, times in [
            ({"clusters": 3}, (9, 3)),
            ({"clusters": 9}, (1.01, 1)),
            ({"clusters": 27}, (1, 2)),
            ({"growth": True, "samples": 100}, (1, 1)),
            ({"growth": True, "samples": 1000}, (10, 7)),
        ]
        for name, seconds in zip(("sklearn", "numba"), times, strict=True)
    ]
    findings = list(training.findings(cells))
    ours, theirs = (finding.text for finding in findings if finding.headline)
    assert "numba has the lowest time in 2 of 3 tasks: 1.01x to 3.00x" in ours
    assert "In 1 task there is no clear difference" in ours
    assert "sklearn has the lowest time in 1 of 3 tasks: 2.00x" in theirs
    assert "1,000 samples, the time becomes 10.0x for sklearn, 7.00x for numba" in findings[-1].text
    assert list(training.by_axis(training.tasks_of(cells))) == [AXES[0]]


def test_bench_runs_on_a_users_file_into_the_store_and_the_report(tmp_path):
    points = tasks.synthetic(SETUP, seed=0)[0]
    (tmp_path / "<i>.csv").write_text("id,x,y\n" + "".join(f"a,{x},{y}\n" for x, y, _ in points))
    options = ["--data", "<i>.csv", "--columns", "x,y", "-k", 4, "--iterations", 3, "--no-growth"]
    options += ["--implementation", "linfa", "--implementation", "numba", "--quick", "--out", "out"]
    done = cli.run("kmeans", "bench", *options, cwd=tmp_path)
    assert "numba's very first call" in done.stdout
    rows = cli.report(tmp_path / "out")["training"]
    assert [(r["implementation"], r["samples"], r["features"], r["status"]) for r in rows] == [
        ("linfa", 3000, 2, "ok"),
        ("numba", 3000, 2, "ok"),
    ] * 2
    assert [row["iterations"] for row in rows[:2]] == [3, 3]
    assert rows[0]["inertia"] == pytest.approx(rows[1]["inertia"], rel=1e-2)
    assert sum(row["compiled"] for row in rows) == 1
    assert all(row["seconds"] > 0 and row["read_s"] > 0 for row in rows)
    page = (tmp_path / "out/report.html").read_text()
    assert "Training to convergence" in page
    assert "&lt;i&gt;.csv" in page
    assert "<i>.csv" not in page


def test_numbas_first_call_reaches_every_kernel_that_a_timed_fit_may_need():
    program = """
import numpy as np
from servemark.records.training import TrainingSetup
from servemark.kmeans.bench.contenders import CONTENDERS
from servemark.kmeans.kernels import exact, tally
CONTENDERS["numba"].prepare(TrainingSetup("numba", 9, 2, 2, "float64", 1, 1, 0), np.eye(2), 1)
assert all(kernel.signatures for kernel in (exact.to_own, tally.follow, tally.add_members))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
