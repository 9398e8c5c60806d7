import csv
import io
from itertools import count

import pytest
from support import http_server
from support.cluster import await_workers, scheduler_on, worker

import servemark
from servemark import results
from servemark.report import html, markdown, tabular


def test_a_spike_on_a_queue_shows_its_backlog_and_its_recovery(tmp_path):
    """It serves 100 a second, so the spike leaves 200 waiting, which go at 80 a second."""
    stages = ["20:1s", "300:1s", "20:5s"]
    with http_server.serve(http_server.slots(2, 0.02)) as server:
        summary = servemark.load(server.url, stage=stages, slo="p99<500ms", out=tmp_path)
    _, spike, after = summary["stages"]
    assert [it["sent"] for it in summary["stages"]] == [20, 300, 100]
    assert (spike["offered_rps"], spike["met"], after["met"]) == (300, False, False)
    assert spike["achieved_rps"] <= 122
    assert spike["backlog"] >= 198
    assert after["achieved_rps"] > 2 * after["offered_rps"]
    assert spike["latency_ms"]["p99"] >= 1950
    assert summary["timeline"][1]["backlog"] == spike["backlog"]
    assert sum(it["achieved_rps"] * it["duration_s"] for it in summary["timeline"]) == (
        pytest.approx(420)
    )
    breach = next(it for it in summary["breaches"] if it["requests"] >= 200)
    assert breach["at_s"] <= 1
    assert breach["recovered_at_s"] is None or breach["recovered_at_s"] >= 4

    overview = results.overview(tmp_path)
    page = results.document(overview)
    assert not overview.passed
    assert any(text.startswith("The objective broke at") for text in page.conclusion)
    assert [it.title for it in page.sections].count("Over time") == 1
    assert "2: 300 req/s for 1 s" in markdown.render(page)
    assert "Offered and achieved" in html.render(page)
    [row] = csv.DictReader(io.StringIO(tabular.as_csv(overview)))
    assert row["objective_met"] == "False"
    assert not any("{" in cell for cell in row.values())


def test_wrong_and_refused_requests_are_not_achieved(tmp_path):
    (expected := tmp_path / "expected").write_text("right")
    numbers = count()

    async def worsens(request, writer):
        number = next(numbers)
        body = b"right" if number < 30 else b"wrong"
        return http_server.reply(body, 200 if number < 80 else 503)

    with http_server.serve(worsens) as server:
        stages = ["40:1s", "40:1s", "40:1s"]
        summary = servemark.load(server.url, stage=stages, expect=expected, connections=1)
    assert [it["ok"] for it in summary["stages"]][1:] == [0, 0]
    assert summary["stages"][1]["achieved_rps"] == 0
    assert (summary["stages"][2]["failed"], summary["breaches"][-1]["recovery_s"]) == (40, None)


def check_division(tmp_path, **options):
    (trace := tmp_path / "t.log").write_text(
        "".join(
            f'::1 - - [01/Jan/2026:00:00:0{second} +0000] "GET http://b.test/x HTTP/1.1" 200 1\n'
            * n
            for second, n in enumerate([31, 20, 0, 0, 101, 100])
        )
    )
    with http_server.serve() as one, http_server.serve() as other:
        urls, stages = [one.url, other.url], ["202:0.5s", "0:0.2s", "100..700:0.5s"]
        staged = servemark.load(urls, stage=stages, threads=2, **options)
        replayed = servemark.load(urls, trace=trace, speed=2, threads=2, **options)
    assert [it["sent"] for it in staged["stages"]] == [101, 0, 200]
    assert [it["planned_rps"] for it in staged["stages"]] == [202, 0, 400]
    assert [it["sent"] for it in replayed["urls"]] == [126, 126]
    offered = [it["offered_rps"] for it in replayed["timeline"][:3]]
    assert offered == pytest.approx([51, 0, 201], rel=0.01)
    assert {request.path for request in one.requests + other.requests} == {"/"}
    assert one.requests[-1].at - one.requests[-126].at > 2
    assert not {"unstable", "short-run"} & {*staged["flags"], *replayed["flags"]}
    return replayed


def test_stages_and_traces_divide_among_threads_and_urls(tmp_path):
    assert check_division(tmp_path)["ok"] == 252


def test_and_among_dask_workers(tmp_path):
    with scheduler_on("127.0.0.1") as address, worker(address), worker(address):
        await_workers(address, 2)
        replayed = check_division(tmp_path, scheduler=address)
    assert [it["sent"] for it in replayed["generators"]] == [126, 126]
