import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support import cli, http_server
from support.http_server import after
from support.records import MACHINE, run, setup, trials

import servemark
from servemark.analysis import gate, judging, noise
from servemark.analysis.judging import Limits, Pair
from servemark.records import store
from servemark.records.measured import Capacity, Contention, Trial
from servemark.records.measurement import Failure
from servemark.records.training import Training, TrainingSetup
from servemark.report import comparison
from servemark.results import overview_of

STEADY = [1000, 1005, 995]


def compare(baseline, later, **limits):
    return gate.compare(overview_of(baseline), overview_of(later), Limits(0.1, **limits))


def served(rates, name="s", **measured):
    return trials(setup(name), rates, **measured)


def verdict(before, later, metric="throughput_rps", **limits):
    changes = compare(run(before), run(later), **limits).changes
    return next(change.verdict for change in changes if change.metric == metric)


def failed(trial):
    return replace(trial, status="failed", reason="it crashed", measurements=())


def simulated(noises, repetitions, slowdown, threshold, runs):
    rng, limits = np.random.default_rng(11), Limits(threshold)
    for _ in range(runs):
        rates = rng.lognormal(0, np.reshape(noises, (-1, 1, 1)), (len(noises), 2, repetitions))
        rates[0, 1] *= 1 - slowdown
        pairs = [Pair(str(n), "throughput_rps", *sides) for n, sides in enumerate(rates.tolist())]
        yield gate.Comparison(limits, judging.judge(pairs, limits))


@pytest.mark.parametrize(
    ("before", "later", "expected"),
    [
        (STEADY, [700, 705, 695], "regression"),
        (STEADY, [950, 955, 945], "within threshold"),
        ([1000, 1400, 700], [700, 1100, 500], "not clear"),
        ([1000, 1400, 700], [1000, 1400, 700], "inconclusive"),
        ([1000], [500], "not clear"),
        ([1000], [1000], "inconclusive"),
        ([700, 705, 695], STEADY, "improvement"),
    ],
)
def test_a_regression_is_large_and_clear_and_a_pass_has_power(before, later, expected):
    assert verdict(served(before), served(later)) == expected


def test_the_margin_of_one_comparison_is_welchs():
    a, b = [310, 290, 305, 330], [10.0, 9.1, 10.4]
    low, high = stats.ttest_ind(np.log(a), np.log(b), equal_var=False).confidence_interval()
    assert noise.between(a, b).margin(4, 3, 0.975) == pytest.approx((high - low) / 2)


@pytest.mark.parametrize("noises", [[0.3], [0.03] * 12, [0.15] + [0.02] * 5, [0.15, 0.05] * 3])
def test_identical_runs_fail_under_five_per_cent_of_the_time(noises):
    verdicts = [compared.verdict for compared in simulated(noises, 3, 0, 0, 400)]
    assert verdicts.count("failed") / len(verdicts) < 0.05


def test_a_fifth_slower_among_twelve_is_caught_or_said_to_be_out_of_sight():
    verdicts = [compared.verdict for compared in simulated([0.05] * 12, 3, 0.2, 0.1, 200)]
    assert verdicts.count("failed") > 0.85 * len(verdicts)
    assert "passed" not in verdicts


def test_the_stated_smallest_change_and_repetitions_are_true():
    unchanged = list(simulated([0.06] * 6, 4, 0, 0.1, 100))
    stated = np.median([compared.changes[0].detectable for compared in unchanged])
    caught = [
        c.changes[0].verdict == "regression" for c in simulated([0.06] * 6, 4, stated, 0, 200)
    ]
    assert 0.7 < np.mean(caught) < 0.95
    needed = int(np.median([c.repetitions_needed for c in unchanged if c.repetitions_needed]))
    caught = [c.verdict == "failed" for c in simulated([0.06] * 6, needed, 0.1, 0, 200)]
    assert np.mean(caught) > 0.8


@pytest.mark.parametrize("good", [[55], [55, 54]])
def test_a_failed_repetition_in_the_baseline_hides_no_regression(good):
    *before, last = served([*good, 55])
    assert verdict([*before, failed(last)], served([6, 6, 6][: len(good) + 1])) == "regression"


def test_every_deployment_of_the_baseline_is_in_the_verdict():
    def skipped(trial):
        return replace(trial, status="skipped", measurements=())

    fates = {
        "within threshold": (list, list),
        "now fails": (list, lambda own: [*own[:2], failed(own[2])]),
        "still fails": (lambda own: map(failed, own),) * 2,
        "no baseline": (lambda own: map(failed, own), list),
        "skipped in both": (lambda own: map(skipped, own),) * 2,
        "missing": (list, lambda own: []),
    }
    sides = (run(*(list(f[n](served(STEADY, name))) for name, f in fates.items())) for n in (0, 1))
    found = {(change.name.partition(",")[0], change.verdict) for change in compare(*sides).changes}
    assert found == {(name, name) for name in fates}
    assert verdict(served(STEADY), list(map(skipped, served(STEADY)))) == "now fails"


@pytest.mark.parametrize("lost", [1, 3])
def test_a_run_that_was_cut_short_does_not_pass(lost):
    whole = run(served(STEADY, "a"), served(STEADY, "b"))
    compared = compare(whole, replace(whole, trials=whole.trials[:-lost]))
    assert [change.name[0] for change in compared.having("missing")] == ["b"]
    assert comparison.as_markdown(compared).startswith("### Failed: 1 setup with trials missing")


def test_errors_have_their_own_budget():
    def with_errors(share, rates=STEADY):
        return [served([rate], sent=round(rate / (1 - share)))[0] for rate in rates]

    def judged(before, later, **limits):
        sides = ([replace(t, repetition=n) for n, t in enumerate(s)] for s in (before, later))
        return verdict(*sides, "ok_share", **limits)

    assert judged(with_errors(0), with_errors(0.08)) == "regression"
    assert judged(with_errors(0, [1000]), with_errors(0.08, [1000])) == "regression"
    assert judged(with_errors(0), with_errors(0.08), error_budget=0.1) == "within threshold"
    assert judged(with_errors(0, [100]), with_errors(0.01, [100])) == "not clear"
    assert judged(with_errors(0.02), with_errors(0.08)) == "regression"
    bursts = [with_errors(share, [1000])[0] for share in (0.01, 0.2, 0.02, 0.03, 0.02, 0.3)]
    assert judged(bursts[:3], bursts[3:]) == "not clear"


def test_a_busy_machine_gives_neither_a_regression_nor_a_pass(busy):
    for rates in ([500, 505, 495], [1001, 1004, 996]):
        compared = compare(run(served(STEADY)), run(busy(served(rates))))
        assert compared.verdict == "inconclusive"
        assert "The machine was busy" in comparison.as_markdown(compared)


def crowded(own, share):
    return [replace(trial, contention=Contention(1, 0, 0, share, 0)) for trial in own]


def test_a_busy_machine_excuses_only_what_it_could_have_caused():
    halved, ninth = served([500, 505, 495]), served([110, 111, 112])
    assert verdict(served(STEADY), crowded(halved, 0.5)) == "busy machine"
    assert verdict(served(STEADY), crowded(ninth, 0.97)) == "regression"
    one_quieter = crowded(halved[:1], 0.2) + crowded(halved[1:], 0.9)
    assert verdict(served(STEADY), one_quieter) == "regression"
    assert verdict(served(STEADY), crowded(halved, 0.2)) == "regression"
    assert verdict(crowded(served(STEADY), 0.9), halved) == "regression"
    assert verdict(crowded(served(STEADY), 0.2), served(STEADY)) == "busy machine"
    late = served(STEADY, latency_ms=40)
    assert verdict(served(STEADY), crowded(late, 0.2), "p99") == "busy machine"
    for kind, expected in (("timeout", "busy machine"), ("server-error", "regression")):
        failing = served([920] * 3, sent=1000, failures=(Failure(kind, "", "", 80),))
        assert verdict(served(STEADY), crowded(failing, 0.5), "ok_share") == expected


def test_a_new_deployment_needs_no_baseline_but_must_work():
    old, new = served(STEADY, "old"), served(STEADY, "new")
    assert compare(run(old), run(old, new)).verdict == "passed"
    [change] = compare(run(old), run(old, list(map(failed, new)))).having("now fails")
    assert change.name.startswith("new")


def test_a_candidate_that_never_met_the_objective_is_no_regression():
    def searched(*capacities):
        of, found = replace(setup("s"), study="capacity"), enumerate(capacities)
        return [Trial(of, n, "ok", capacity=Capacity(rps, "server", "", ())) for n, rps in found]

    assert verdict(searched(None, None), searched(None, None), "capacity_rps") == "within threshold"
    assert verdict(searched(90, 95), searched(90, None), "capacity_rps") == "now fails"


def test_training_is_compared_and_must_be_whole():
    def trained(*seconds):
        made, fit = run([]), TrainingSetup("linfa", 1000, 2, 3, "float64", 1, 100, 1e-4)
        fits = tuple(Training(fit, n, "ok", seconds=s) for n, s in enumerate(seconds))
        planned = replace(made.experiment, training=(fit,), training_repeat=3)
        return replace(made, experiment=planned, training=fits)

    later = (trained(2, 2.01, 2.02), trained(1, 1.01), trained())
    found = [compare(trained(1, 1.01, 1.02), it).changes[0].verdict for it in later]
    assert found == ["regression", "missing", "missing"]


def test_other_machines_get_a_warning():
    elsewhere = run(served(STEADY), machine=replace(MACHINE, cores=64))
    assert "cores was 2 and is 64" in compare(run(served(STEADY)), elsewhere).warnings[0]


def test_runs_with_nothing_in_common_are_refused():
    with pytest.raises(servemark.InputError, match="no successful trial in common"):
        compare(run(served([9, 9], "a")), run(served([9, 9], "b")))


def test_the_markdown_of_a_large_comparison_fits_a_comment():
    many = run(*(served([100, 101], f"<b>{n}</b>|" + "x" * 190) for n in range(500)))
    text = comparison.as_markdown(compare(many, many))
    assert len(text) < 65_536
    assert "<b>" not in text


def test_an_inconclusive_comparison_never_says_passed_and_fails_only_if_strict(tmp_path):
    noisy = run(served([1000, 1100, 900]))
    with store.writing(tmp_path, noisy.experiment, noisy.machine) as writer:
        for trial in noisy.trials:
            writer.save(trial)
    shown = cli.run("compare", tmp_path, tmp_path).stdout
    assert shown.startswith("### Inconclusive")
    assert "Passed" not in shown
    assert "takes 19 repetitions" in shown
    lenient = json.loads(cli.run("compare", tmp_path, tmp_path, "--format", "json").stdout)
    assert lenient.items() >= {"passed": True, "verdict": "inconclusive"}.items()
    strict = cli.run("compare", tmp_path, tmp_path, "--strict", "--format", "json", status=1).stdout
    assert json.loads(strict).items() >= {"passed": False, "verdict": "inconclusive"}.items()


def test_a_thirty_per_cent_slowdown_of_a_real_server_is_caught(tmp_path):
    with http_server.serve(after(0.02)) as before, http_server.serve(after(0.026)) as slower:
        for _ in range(5):
            for name, server in (("base", before), ("same", before), ("slow", slower)):
                servemark.load(server.url, concurrency=4, requests=80, out=tmp_path / name)
    base, same, slow = (store.read(tmp_path / name) for name in ("base", "same", "slow"))
    assert compare(base, same).changes[0].verdict != "regression"
    compared = compare(base, slow)
    assert compared.verdict != "passed"
    if not any(trial.contention.busy for trial in (*base.trials, *slow.trials)):
        assert compared.changes[0].verdict == "regression"
        assert compared.changes[0].ratio.value == pytest.approx(0.77, abs=0.1)


def test_errors_of_a_real_server_fail_the_gate_however_busy_the_machine(tmp_path):
    turns = itertools.count()

    async def sometimes(request, writer):
        return http_server.reply(b"{}", 500 if next(turns) % 25 < 2 else 200)

    for name, server in (("base", http_server.serve()), ("new", http_server.serve(sometimes))):
        with server as running:
            servemark.load(running.url, concurrency=2, requests=500, out=tmp_path / name)
    shown = cli.run("compare", tmp_path / "base", tmp_path / "new", status=1).stdout
    assert "| share answered rightly | 1.000 | 0.9200 |" in shown
    assert shown.startswith("### Failed")
