import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.experiments import known, of_kind, study
from support.records import run, setup, trials

import servemark
from servemark.analysis.caching import requests_to_settle
from servemark.catalog.models import open_model
from servemark.experiment import caching
from servemark.measure.verify import FRESH, REPEATED
from servemark.results import overview_of


def test_a_real_cache_is_found_and_flagged_and_drift_is_not_one(tmp_path):
    text = '[load]\nconcurrency = 2\nduration = "400ms"\nwarmup = 0\n'
    text += "[caching]\ncold_start = false\nrequests = 60"
    report = study(
        tmp_path, text, known("cached", 0.01, quirk="cache"), known("drifts", 0.005, quirk="drift")
    )
    [found] = of_kind(report, "repeat-effect")
    assert found["subject"] == "cached"
    assert found["ratio"] > 4
    assert "drifts" in of_kind(report, "no-repeat-effect")[0]["text"]
    flagged = {
        (t["deployment"], t["study"]) for t in report["trials"] if "cached-inputs" in t["flags"]
    }
    assert flagged == {("cached", "load")}
    assert all(trial["verified"] == trial["sent"] for trial in report["trials"])


def test_an_ordinary_run_notices_a_cache_too(tmp_path):
    text = 'repeat = 1\n[load]\nconcurrency = 2\nduration = "300ms"\nwarmup = 0'
    [trial] = study(tmp_path, text, known("cached", 0.01, quirk="cache"))["trials"]
    assert "cached-inputs" in trial["flags"]


def test_a_cold_start_with_twenty_slow_requests(tmp_path):
    report = study(
        tmp_path, "repeat = 1\n[caching]\nrequests = 50", known("warms", 0.004, quirk="slow-start")
    )
    [trial] = [trial for trial in report["trials"] if trial["study"] == "cold-start"]
    assert trial["ready_s"] > 0.05
    assert trial["first_ms"] > 20 > trial["latency_ms"]["p50"]
    settled = int(of_kind(report, "cold-start")[0]["text"].split()[-2])
    assert 20 <= settled <= 30


def test_settling():
    assert requests_to_settle([5] * 100) == 0
    assert requests_to_settle([90, 50, 5, 40, 40, 40, 40, 40, 40] + [5] * 100) == 9


@given(
    st.sampled_from(["0%", "50%", "90%", "100%", "zipf"]), st.integers(50, 400), st.integers(0, 99)
)
def test_fresh_means_never_sent_before(mix, count, seed):
    beforehand, sends = caching.sends(mix, count, seed)
    seen = set(range(beforehand))
    for index, group in sends:
        assert group == (REPEATED if index in seen else FRESH)
        seen.add(index)
    assert len(sends) == count
    if mix != "zipf":
        assert sum(group == REPEATED for _, group in sends) == round(count * int(mix[:-1]) / 100)


def test_inputs_already_seen_are_not_drawn_again_even_from_the_same_seed():
    model, seen = open_model("kmeans"), set()
    drawn = [
        tensors
        for _ in range(2)
        for tensors in caching.unseen(model, 1, 30, seen, itertools.count(0, 1))
    ]
    assert len({tensors["features"].tobytes() for tensors in drawn}) == len(drawn) >= 30


def test_a_response_cache_is_compared_with_the_same_server_without():
    from dataclasses import replace

    def mixed(name, cache):
        return replace(setup(name, cache=cache), study="repeats", repeats="90%")

    on = [replace(trial, cache_hit_rate=0.9) for trial in trials(mixed("on", True), [4000, 4100])]
    found = overview_of(run(trials(mixed("off", False), [1000, 1025]), on)).findings[0]
    assert (found.kind, found.ratio.value) == ("response-cache", pytest.approx(4))
    assert "hit rate was 90%" in found.text


def test_inputs_of_uneven_cost_do_not_pose_as_a_cache(tmp_path):
    (tmp_path / "uneven.py").write_text(
        "import time\ndef predict(x):\n    time.sleep(0.02 * (x[0, 0] % 2))\n    return x"
    )
    (tmp_path / "rows.csv").write_text("a,b\n" + "".join(f"{n},0.5\n" for n in range(16)))
    results = servemark.run(
        "frameworks",
        model=f"{tmp_path}/uneven.py:predict",
        data=tmp_path / "rows.csv",
        stack="fastapi",
        protocol="oip-json",
        repeat=1,
        quick=True,
        out=tmp_path / "out",
    )
    assert "cached-inputs" not in results.trials["flags"][0]
