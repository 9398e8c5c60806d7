"""What the recommendation and the report say of language models."""

from dataclasses import replace

import pytest
from support import records, streamed

from servemark.records.load import Load
from servemark.records.measured import Capacity, Probe
from servemark.records.objective import parse_slo
from servemark.records.planned import Race, Sizing
from servemark.records.streams import Agreement
from servemark.report import export
from servemark.results import document, overview_of

GOAL = parse_slo("ttft.p99<500ms,tpot.p99<50ms")
PRICED = Sizing(target_rate=10, core_hour_price=0.36)


def setup(name, load, study="load", repeats=None, stage=None, **deployment):
    own = records.setup(name, "openai-chat", load=load, **deployment)
    return replace(own, payload="prompts", study=study, repeats=repeats, stage=stage)


def reported(*groups, **keys):
    run = records.run(*groups)
    overview = overview_of(replace(run, experiment=replace(run.experiment, **keys)))
    sections = {section.title: section for section in document(overview).sections}
    return overview, {it.kind: it.text for it in reversed(overview.findings)}, sections


def column(table, heading):
    return [row[table.headings.index(heading)] for row in table.rows]


def drawn(chart):
    return [(it["series"], it["x"], it["value"]) for it in chart.spec["data"]["values"]]


def search(name, rps, **deployment):
    own, probes = setup(name, Load(duration_s=5.0), "capacity", **deployment), []
    for rate, tpot_ms, verdict in (
        (rps / 2, 25, "passed"),
        (1.2 * rps, 80, "late"),
        (rps, 40, "passed"),
    ):
        [trial] = streamed.trials(own, [rate], tpot_ms=tpot_ms)
        probes.append(Probe(Load(rate=rate, objective=GOAL), trial.measurements[0], 0, verdict))
    return [replace(trial, capacity=Capacity(rps, "server", "", tuple(probes)))]


def levels(name, tokens, **deployment):
    return [
        streamed.trials(
            setup(name, Load(users, duration_s=100.0), **deployment), [rps], 100, ms, tokens
        )
        for users, rps, ms in ((16, 4, 40), (1, 1, 10), (4, 2, 20))
    ]


def prefixes(name, ttfts_ms, cached):
    return [
        streamed.trials(
            setup(name, Load(1, requests=100), "prefix", f"{share}%"),
            [1, 1],
            ttft_ms,
            cached=2 * share if cached else None,
        )
        for share, ttft_ms in zip((90, 0, 50), ttfts_ms, strict=True)
    ]


def race(ttfts_ms):
    groups = []
    for slots, ttft_ms in zip((1, 2, 4), ttfts_ms, strict=True):
        load = Load(slots, requests=20, objective=GOAL)
        own = setup(f"{slots} slots", load, stack="llamacpp", workers=slots, context=512)
        screen = replace(own, stage="screen")
        groups += [streamed.trials(screen, [0.4 * slots**0.5], ttft_ms, 20 + 5 * slots)]
        if ttft_ms < 500:
            groups += [streamed.trials(own, [0.4 * slots**0.5] * 2, ttft_ms, 20 + 5 * slots)]
    return reported(*groups, objective=GOAL, race=Race(600), sizing=PRICED)


def test_the_recommendation_prices_output_tokens_and_knows_no_plain_deployment():
    overview, texts, sections = reported(
        search("small", 10, cores=2), search("big", 12, cores=8), objective=GOAL, sizing=PRICED
    )
    best = export.as_json(overview)["recommendation"]
    assert (best["deployment"], best["replicas"], best["speedup"]) == ("small", 2, None)
    assert (best["output_tokens_per_s"], best["goodput_rps"]) == (1000, 10)
    assert best["cost_per_million_tokens"] == pytest.approx(0.2)
    assert "a million output tokens cost 0.200" in texts["cost"]
    assert not best["thin_evidence"] and "thin" not in texts["recommendation"]
    assert [chart.title for chart in sections["Capacity"].charts] == [
        "Capacity, prompts",
        "The leaders' probes: ttft.p99",
        "The leaders' probes: tpot.p99",
    ]
    [chart] = sections["Streams"].charts
    assert drawn(chart)[:3] == [("small", 500, 40), ("small", 1000, 25), ("small", 1200, 12.5)]


def test_thin_evidence_is_flagged_and_said():
    overview, texts, _ = reported(search("slow", 0.5), objective=GOAL)
    assert "50 requests without a violation prove p91.2" in texts["recommendation"]
    assert "thin-evidence" in overview.cells[0].flags


def test_deployments_are_compared_by_tokens_and_drawn_as_load_rises():
    terse, wordy = levels("terse", 50), levels("wordy", 100, cores=2)
    wordy[0] = [replace(wordy[0][0], agreement=Agreement(8, 3, 41))]
    _, texts, sections = reported(*terse, *wordy, sizing=PRICED)
    assert texts["throughput"].startswith("wordy serves 2.00x the output tokens of terse")
    rates, _, sizes, answers = sections["Streams"].tables
    assert column(rates, "Cost per million")[::3] == ["0.500", "0.500"]
    assert set(column(sizes, "Counted by")) == {"server"}
    assert list(answers.rows) == [["wordy", "16 users", "8", "3", "0", "41"]]
    line = [("terse", 50, 100), ("terse", 100, 50), ("terse", 200, 25)]
    assert drawn(sections["Streams"].charts[0])[:3] == line


def test_the_prefix_study_sets_the_first_token_beside_the_servers_count():
    overview, _, sections = reported(
        *prefixes("on", (20, 200, 100), True), *prefixes("off", (200, 200, 200), False)
    )
    on, off = (it.text for it in overview.findings if it.kind == "prefix-cache")
    assert "With 90% of each prompt shared, on gives its first token 10.0x as fast" in on
    assert "90% of the prompts' tokens were cached" in on
    assert "not clearly sooner" in off and "does not say" in off
    assert drawn(sections["Prefix cache"].charts[1]) == [("on", it, it) for it in (0, 50, 90)]


def test_a_race_with_no_time_to_search_claims_no_capacity():
    overview, texts, _ = race((100, 200, 900))
    best = export.as_json(overview)["recommendation"]
    assert (best["workers"], best["capacity_rps"], best["objective_tested"]) == (2, None, False)
    assert "too few to prove it: that takes 459" in texts["capacity"]
    assert "run at least 26 replicas" in texts["replicas"]
    assert "one slot" in texts["speedup"] and "FastAPI" not in " ".join(texts.values())
    assert "--context=512" in texts["command"]
    assert overview.passed


def test_a_race_that_nothing_wins_says_by_how_much():
    _, texts, _ = race((700, 800, 900))
    assert texts["no-capacity"].endswith("1 slots gave 700 ms against ttft.p99 < 500 ms.")
