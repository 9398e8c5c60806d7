"""Every format of one stored run whose names and messages try to be markup."""

import csv
import io
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright
from support import cli, records

import servemark
from servemark.records import store
from servemark.records.load import Load
from servemark.records.measured import Trial, Usage
from servemark.records.measurement import Failure
from servemark.records.training import Training, TrainingSetup

NAME = '=cmd|" /C calc"!A0 <img src=x onerror=alert(1)> $(id) [red]'
MESSAGE = "</td><script>alert(2)</script> | `x`"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, groups = tmp_path_factory.mktemp("run"), []
    usage = (Usage(0, 0, 10**8), Usage(1, 0.5, 2 * 10**8))
    for level in (64, 128):
        load = Load(level, duration_s=1.0)
        failures = (Failure("rejected", "HTTP 503", MESSAGE, 7),)
        groups.append(records.trials(records.setup("fast", load=load), [30000, 31000, 32000]))
        groups.append(
            records.trials(records.setup(NAME, load=load), [990, 1000, 1010], failures=failures)
        )
    groups = [[replace(trial, usage=usage) for trial in group] for group in groups]
    broken = [
        Trial(records.setup("broken"), n, "failed", "@SUM(1)", f"```\n{MESSAGE}") for n in range(3)
    ]
    run = records.run(*groups, broken)
    fits = tuple(
        TrainingSetup(name, 1000, 2, 3, "float64", 1, 100, 1e-4) for name in ("sklearn", "linfa")
    )
    experiment = replace(run.experiment, training=fits, training_repeat=2)
    with store.writing(folder, experiment, run.machine) as writer:
        for trial in run.trials:
            writer.save(trial)
        for fit, seconds in zip(fits, (0.2, 0.1), strict=True):
            for n in range(2):
                writer.save(
                    Training(fit, n, "ok", seconds=seconds + n / 1000, iterations=4, inertia=9.0)
                )
    return folder


def test_the_page_works_offline_opens_with_the_conclusion_and_runs_nothing(folder):
    path = cli.run("report", folder).stdout.strip()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, events = browser.new_context(offline=True).new_page(), []
        for kind in ("dialog", "pageerror", "console"):
            page.on(kind, lambda event: events.append(event))
        page.on(
            "request", lambda request: request.url.startswith("file:") or events.append(request)
        )
        page.goto(f"file://{path}")
        assert events == []
        assert page.locator("script, img").count() == 0
        assert (
            page.locator("main p")
            .first.inner_text()
            .startswith(f"fast serves 31.0x the requests of {NAME}")
        )
        assert page.locator("h2").all_text_contents() == [
            *("Conclusion", "Training", "Throughput", "Latency", "Errors", "CPU and memory"),
            *("Flags", "Failed and skipped trials", "Settings", "Machine"),
        ]
        charts = page.locator("figure > svg").all()
        assert len(charts) >= 7
        for chart in charts:
            assert chart.bounding_box()["height"] > 40
            assert chart.locator(".mark-rule.role-mark line").count() > 0, "its intervals are drawn"
        assert MESSAGE in page.locator("pre").inner_text()
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        browser.close()


def test_csv_has_a_row_per_trial_and_no_formula(folder):
    rows = list(csv.DictReader(io.StringIO(cli.run("report", folder, "--format", "csv").stdout)))
    assert len(rows) == 15
    assert (rows[0]["throughput_rps"], rows[0]["server_cpu_cores"]) == ("30000.0", "0.5")
    assert (rows[3]["deployment"], rows[3]["failed"], rows[3]["failed_rejected"]) == (
        f"'{NAME}",
        "7",
        "7",
    )
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "@", "+"))]


def test_markdown_and_the_terminal_keep_text_as_text(folder):
    from markdown_it import MarkdownIt

    page = (
        MarkdownIt("commonmark")
        .enable("table")
        .render(cli.run("report", folder, "--format", "markdown").stdout)
    )
    assert "<script" not in page
    assert "<img" not in page
    assert "&lt;/script&gt; | `x`</td>" in page
    assert NAME in cli.run("report", folder, "--format", "terminal").stdout


def test_json_has_the_promised_keys_and_the_data_frames_match(folder):
    report = cli.report(folder)
    keys = {
        "stack",
        "runtime",
        "protocol",
        "payload",
        "batch",
        "concurrency",
        "rate",
        "repetition",
        "status",
    }
    keys |= {
        "sent",
        "ok",
        "wrong",
        "failed",
        "unsent",
        "verified",
        "throughput_rps",
        "latency_ms",
        "generator",
        "flags",
    }
    assert all(trial.keys() >= keys for trial in report["trials"])
    keys = {
        "implementation",
        "samples",
        "features",
        "clusters",
        "dtype",
        "seconds",
        "iterations",
        "inertia",
    }
    assert all(row.keys() >= keys for row in report["training"])
    frames = servemark.open_results(folder)
    assert frames.trials["throughput_rps"].tolist() == [
        trial["throughput_rps"] for trial in report["trials"]
    ]
    assert frames.findings["ratio"][0] == pytest.approx(31, abs=0.1)
    assert len(frames.training) == 4
