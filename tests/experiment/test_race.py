"""The race's choices, against simulated servers of known speed on a drifting machine."""

import math
import statistics
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from support import records

from servemark.analysis import choice, gate, standings
from servemark.analysis.cells import cells_of
from servemark.analysis.judging import Limits
from servemark.experiment import race, tuning
from servemark.records.load import Load
from servemark.records.measured import Capacity, Contention, Run, Trial, Usage
from servemark.records.measurement import Failure
from servemark.records.objective import Objective
from servemark.records.planned import Experiment, Race, Sizing
from servemark.records.variants import Fidelity
from servemark.report import export, html, markdown, tabular
from servemark.results import document, overview_of, wire

SERVER_MS = {
    ("fastapi", "oip-json"): 0.4,
    ("fastapi", "oip-binary"): 0.35,
    ("grpcio", "oip-grpc"): 0.3,
    ("tonic", "oip-json"): 0.03,
    ("tonic", "oip-grpc"): 0.025,
}
FOREST = {"original": (10, 0.05), "onnx": (0.04, 0.01)}
"""By variant, the milliseconds of a call, and of each row in it."""


def speed(setup, costs, waits):
    deployment = setup.deployment
    call_ms, row_ms = costs[deployment.variant]
    call_ms /= max(1, deployment.max_batch) * (deployment.workers if waits else 1)
    each_ms = SERVER_MS[deployment.stack, setup.protocol] + call_ms + row_ms
    return 1000 / each_ms * 0.97 ** (deployment.workers - 1)


def candidates(costs):
    for variant, (stack, protocol), workers, size in product(
        costs, SERVER_MS, (1, 2, 4, 8), tuning.BATCHES
    ):
        if stack != "tonic" or variant != "original":
            settings = {"stack": stack, "runtime": "sklearn", "workers": workers, "max_batch": size}
            load = Load(64, duration_s=1.0, warmup_s=0.25)
            setup = records.setup("", protocol, load=load, variant=variant, **settings)
            yield replace(setup, deployment=tuning._named(setup.deployment), stage="screen")


def raced(costs=FOREST, budget_s=600, seed=0, waits=False, alter=lambda it: it, stop=None, **keys):
    rng, planned = np.random.default_rng(seed), tuple(candidates(costs))
    variants = tuple(Fidelity(name, "exact", loss=0.0, rows=5000) for name in costs)
    keys = {"variants": variants, "race": Race(budget_s), **keys}
    experiment = Experiment("m", "m.joblib", setups=planned, **keys)
    run, left_s = Run(experiment, records.MACHINE, "2026-01-02T03:04:05+00:00"), budget_s
    while heat := race.next_heat(
        experiment, planned, cells_of(run, wire), left_s, lambda it: speed(it, costs, waits)
    ):
        if stop and stop(heat):
            break
        drift, name = math.exp(rng.normal(0, 0.1)), str(len(run.trials))
        starts_s = 2 * len({it.deployment for it in heat.setups})
        left_s -= starts_s
        for setup in heat.setups:
            rps = speed(setup, costs, waits) * drift * math.exp(rng.normal(0, 0.04))
            window_s = 100.0 if rps < 1 else 1.0
            [trial] = records.trials(setup, [rps * window_s], window_s=window_s)
            usage = Usage(0, 0, 1), Usage(1, min(1, rps * 0.0005) if waits else 1, 1)
            trial = replace(trial, repetition=heat.repetition, heat=name, usage=usage)
            if setup.study == "capacity":
                trial = replace(trial, capacity=Capacity(0.7 * rps, "server", "", ()))
            spent_s = setup.load.duration_s * (10 if setup.study == "capacity" else 1.25) + 0.5
            if trial := alter(replace(trial, spent_s=spent_s + starts_s / len(heat.setups))):
                run = replace(run, trials=(*run.trials, trial))
            left_s -= spent_s
    return overview_of(run), budget_s - left_s


def texts(overview):
    return {finding.kind: finding.text for finding in overview.findings}


@pytest.mark.parametrize(
    ("costs", "waits"),
    [(FOREST, False), ({"original": (10, 0.05)}, False), ({"original": (200, 0.05)}, True)],
)
def test_the_winner_is_near_the_grids_best_after_a_part_of_it(costs, waits):
    grid = list(candidates(costs))
    best = max(speed(it, costs, waits) for it in grid)
    for seed in range(3):
        overview, spent_s = raced(costs, seed=seed, waits=waits)
        assert speed(overview.decision.after.entrant.setup, costs, waits) > 0.85 * best
        assert len(standings.entrants(overview.cells, overview.run.experiment)) < len(grid) * 0.9
        assert spent_s <= 600


def test_the_reported_figures_are_unbiased_although_the_luckiest_was_picked():
    errors, covered = [], []
    for seed in range(25):
        decision = raced(budget_s=240, seed=seed)[0].decision
        won, plain = (
            speed(it.entrant.setup, FOREST, False) for it in (decision.after, decision.before)
        )
        errors.append(math.log(decision.speedup.value / (won / plain)))
        covered.append(not decision.speedup.clear_of(won / plain))
    assert abs(statistics.fmean(errors)) < 0.02
    assert sum(covered) >= 21


@pytest.mark.parametrize("budget_s", [90, 200, 600])
@pytest.mark.parametrize("objective", [None, Objective(99, 50)])
def test_it_keeps_to_its_budget(budget_s, objective):
    overview, spent_s = raced(budget_s=budget_s, objective=objective)
    assert spent_s <= 1.1 * budget_s
    assert export.as_json(overview)["recommendation"]["stack"] == "tonic"


def test_export_takes_the_winner_and_sizes_only_from_a_quiet_final():
    def kept(trial, others=0.0):
        return replace(trial, bundle="digest", contention=Contention(1, 0, 0, others, 0))

    keys = {"objective": Objective(99, 50), "sizing": Sizing(100_000)}
    overview, _ = raced(alter=kept, **keys)
    best, chosen = export.as_json(overview)["recommendation"], choice.choose(overview, None)
    assert chosen.name == f"{best['deployment']} over {best['protocol']}"
    assert (chosen.capacity.value, chosen.replicas) == (best["capacity_rps"], best["replicas"])
    assert chosen.loaded.setup.stage is None and chosen.replicas > 1
    assert [it.kind for it in overview.findings if it.headline][-2:] == ["command", "export"]
    screened = choice.choose(overview, "onnx + fastapi over oip-binary")
    assert "screening" in screened.doubt and screened.replicas is None

    overview, _ = raced(alter=lambda it: kept(it, 0 if it.setup.stage else 0.4), **keys)
    chosen = choice.choose(overview, None)
    assert "recommends nothing" in chosen.why and "busy" in chosen.doubt
    assert chosen.replicas is None and "export" not in texts(overview)


def test_a_small_budget_still_climbs_to_the_leaders_best_batch():
    overview, spent_s = raced({"original": (10, 0.05), "onnx": (0.5, 0.001)}, budget_s=40)
    assert overview.decision.after.entrant.setup.deployment.max_batch == 128
    assert spent_s <= 50


def test_the_conclusion_sizes_both_fleets_and_explains_the_gain():
    overview, _ = raced(objective=Objective(99, 50), sizing=Sizing(2000, 0.04))
    best = export.as_json(overview)["recommendation"]
    assert (best["variant"], best["replicas"]) == ("onnx", 1)
    assert best["monthly_cost"] == pytest.approx(0.04 * 730)
    assert best["plain"]["replicas"] == math.ceil(2000 / 0.7 / best["plain"]["capacity_rps"])
    steps = overview.decision.steps
    assert [step.name for step in steps] == ["plain", "conversion", "server", "batching"]
    assert math.prod(step.ratio.value for step in steps[1:]) == pytest.approx(best["speedup"], 0.1)
    kinds = [finding.kind for finding in overview.findings if finding.headline]
    order = [
        "recommendation",
        "capacity",
        "speedup",
        "fidelity",
        "replicas",
        "confidence",
        "command",
    ]
    assert kinds == order
    assert document(overview).title == "How to serve m.joblib"


@pytest.mark.parametrize(
    ("most", "winner"), [(None, "original"), (0.01, "original"), (0.03, "onnx")]
)
def test_a_lossy_variant_wins_only_within_max_loss(most, winner):
    variants = Fidelity("original", "exact"), Fidelity("onnx", "lossy", loss=0.02, rows=100)
    overview, _ = raced(variants=variants, race=Race(600, most))
    assert export.as_json(overview)["recommendation"]["variant"] == winner
    assert ("onnx variant would serve" in texts(overview).get("lossy", "")) == (winner != "onnx")


def test_a_winner_that_fails_in_the_final_gives_way():
    def fails_late(trial):
        broken = trial.setup.deployment.stack == "tonic" and not trial.setup.stage
        return Trial(trial.setup, trial.repetition, "failed", "it died") if broken else trial

    overview, _ = raced(budget_s=3000, alter=fails_late)
    assert overview.passed
    assert export.as_json(overview)["recommendation"]["stack"] != "tonic"


def test_the_fastest_does_not_win_if_it_fails_more_than_the_error_budget():
    def fails_some(trial):
        [seen] = trial.measurements
        if trial.setup.deployment.stack != "tonic":
            return trial
        failures = (Failure("server-error", "HTTP 500", "no", seen.sent // 200),)
        return replace(
            trial,
            measurements=(replace(seen, sent=seen.sent + seen.sent // 200, failures=failures),),
        )

    overview, _ = raced(alter=fails_some)
    assert export.as_json(overview)["recommendation"]["stack"] != "tonic"


def test_one_that_was_screened_on_a_busy_machine_is_heard_again_or_named():
    def starved(trial):
        if (trial.setup.deployment.stack, trial.setup.stage) != ("tonic", "screen"):
            return trial
        [slowed] = records.trials(trial.setup, [trial.measurements[0].ok / 20], window_s=1.0)
        busy = Contention(1, 0, 0, 0.9, 0)
        return replace(trial, measurements=slowed.measurements, contention=busy)

    overview, _ = raced(alter=starved)
    assert export.as_json(overview)["recommendation"]["stack"] == "tonic"
    hurried, _ = raced(alter=starved, budget_s=20)
    assert "met only a busy machine and may be faster" in texts(hurried)["confidence"]


def test_the_fastest_does_not_win_if_it_misses_the_objective():
    def batches_are_late(trial):
        late = trial.capacity and trial.setup.deployment.max_batch
        return replace(trial, capacity=Capacity(None, "server", "Late.", ())) if late else trial

    overview, _ = raced(budget_s=3000, alter=batches_are_late, objective=Objective(99, 50))
    assert export.as_json(overview)["recommendation"]["max_batch"] == 0


def test_a_final_that_was_interrupted_before_its_search_is_run_again():
    def interrupted(trial):
        first = trial.setup.stage in (None, "curve") and trial.repetition == 0
        return None if first and (trial.capacity or trial.setup.stage) else trial

    overview, _ = raced(budget_s=20, alter=interrupted, objective=Objective(99, 50))
    assert export.as_json(overview)["recommendation"]["objective_tested"]
    assert overview.decision.after.entrant.curve


def test_a_leader_that_falls_with_no_time_left_is_not_called_unfinished():
    def fails_late(trial):
        return trial if trial.setup.stage else replace(trial, status="failed", reason="it died")

    overview, _ = raced(budget_s=10, alter=fails_late)
    assert not overview.passed
    assert "larger --budget" in document(overview).conclusion[0]


def test_a_model_of_seconds_a_call_gets_no_load_that_it_must_fail_or_that_takes_hours():
    heats = []
    slow = {"original": (0, 6000)}
    raced(slow, stop=heats.append, objective=Objective(99, 20_000), inputs=256)
    assert not any(heat.proving for heat in heats)
    assert heats[-1].allowance_s <= 600
    for setup in (it for heat in heats for it in heat.setups):
        assert setup.stage != "curve", "its loads would send nothing, and fail the winner"
        assert setup.load.timeout_s > 6 * (setup.load.concurrency or 1)


def test_a_search_that_was_cut_short_flatters_no_comparison():
    def rough(trial):
        deployment = trial.setup.deployment
        if not trial.capacity or trial.setup.stage or deployment.name == winner:
            return trial
        return replace(trial, capacity=Capacity(trial.capacity.rps / 2, "search", "", ()))

    keys = {"objective": Objective(99, 50), "sizing": Sizing(2000), "budget_s": 3000}
    winner = raced(**keys)[0].decision.after.entrant.setup.deployment.name
    overview, _ = raced(alter=rough, **keys)
    assert "The plain deployment needs at most" in texts(overview)["replicas"]
    assert "is not clearly slower" in texts(overview)["confidence"]
    assert export.as_json(overview)["recommendation"]["plain"]["lower_bound"]
    for shown in (markdown.render(document(overview)), html.render(document(overview))):
        assert "≤ " in shown
    assert len(tabular.as_csv(overview).splitlines()) > len(overview.run.trials)


def test_two_races_are_compared_by_their_winners():
    def verdicts(run):
        return {it.metric: it.verdict for it in gate.compare(first, run, Limits(0.5)).changes}

    goal = {"objective": Objective(99, 50)}
    first, second = (raced(seed=seed, **goal)[0] for seed in (0, 1))
    figures = "throughput_per_core", "capacity_per_core"
    assert verdicts(second) == dict.fromkeys(figures, "within threshold")
    assert verdicts(raced({"original": (10, 1)}, **goal)[0]) == dict.fromkeys(figures, "regression")
    looser = verdicts(raced(objective=Objective(99, 500))[0])
    assert looser == {figures[0]: "within threshold", figures[1]: "no baseline"}
    unfinished, _ = raced(stop=lambda heat: not heat.setups[0].stage, **goal)
    assert set(verdicts(unfinished).values()) == {"missing"}


def test_nothing_is_recommended_without_the_evidence():
    def busy(trial):
        return replace(trial, contention=Contention(1, 0, 0, 0.5, 0))

    def late(trial):
        return replace(trial, capacity=trial.capacity and Capacity(None, "server", "Late.", ()))

    cases = {
        "machine was busy": raced(alter=busy, sizing=Sizing(2000)),
        "unfinished": raced(stop=lambda heat: not heat.setups[0].stage),
        "meets p99": raced(alter=late, objective=Objective(99, 50)),
    }
    for cause, (overview, _) in cases.items():
        assert export.as_json(overview)["recommendation"] is None
        assert cause in document(overview).conclusion[0]
        assert not {"replicas", "command"} & texts(overview).keys()
        assert overview.passed == (cause == "machine was busy")
