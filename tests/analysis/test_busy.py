"""No confident advice from trials on a busy machine."""

from dataclasses import replace

import pytest
from support.records import run, setup, trials

from servemark.analysis.recommendation import clear_losers
from servemark.records.measured import Capacity, Trial
from servemark.records.objective import Objective
from servemark.records.planned import Sizing
from servemark.report import export
from servemark.results import overview_of


def searched(name, capacities):
    of = replace(setup(name), study="capacity")
    found = (Capacity(rps, "server", "", ()) for rps in capacities)
    return [Trial(of, n, "ok", capacity=capacity) for n, capacity in enumerate(found)]


def advice(*groups):
    made = run(*groups)
    planned = replace(made.experiment, objective=Objective(99, 50), sizing=Sizing(5000, 0.04))
    report = export.as_json(overview_of(replace(made, experiment=planned)))
    texts = {finding["kind"]: finding["text"] for finding in report["findings"]}
    return texts, {candidate["deployment"]: candidate for candidate in report["candidates"]}


@pytest.mark.parametrize(
    ("quiet", "flagged"),
    [
        ([300, 305, 310], [1000, 1010, 990]),
        ([1000, 1010, 990], [300, 305, 310]),
        ([1000, 1010, 990], [None, None, None]),
    ],
)
def test_a_busy_leader_or_possible_leader_gets_no_advice(busy, quiet, flagged):
    texts, candidates = advice(searched("a", quiet), busy(searched("b", flagged)))
    assert "the machine was busy while it measured b over" in texts["recommendation"]
    assert "Measure again" in texts["recommendation"]
    assert not texts.keys() & {"replicas", "cost", "command"}
    assert candidates["b"]["verdict"] == "measure again"
    for candidate in candidates.values():
        assert candidate["verdict"] not in ("best", "tie")
        assert (candidate["replicas"], candidate["cost_per_million"]) == (None, None)


def test_a_busy_rival_that_is_far_behind_changes_nothing(busy):
    texts, candidates = advice(searched("a", [1000, 1000]), busy(searched("b", [90, 110])))
    assert (candidates["a"]["verdict"], candidates["b"]["replicas"]) == ("best", None)
    assert "run 8 replicas" in texts["replicas"]


def test_two_quiet_repetitions_are_preferred_and_one_is_not_enough(busy):
    own = searched("a", [1000, 1000, None, 300])
    busy(own[2:])
    best = advice(own)[1]["a"]
    assert (best["verdict"], best["capacity_rps"]) == ("best", pytest.approx(1000))
    assert advice([own[0], own[3]])[1]["a"]["verdict"] == "measure again"


def test_missing_the_objective_on_a_busy_machine_is_in_doubt(busy):
    assert "measure again" in advice(busy(searched("a", [None, None])))[0]["no-capacity"]


def test_a_candidate_is_not_dropped_on_busy_trials(busy):
    leader, slow, disturbed = searched("a", [1000]), searched("b", [100]), searched("c", [100])
    assert list(clear_losers(leader + slow + busy(disturbed))) == [slow[0].setup]


def test_a_ranking_says_that_the_machine_was_busy(busy):
    fast, slow = trials(setup("a"), [900, 910]), trials(setup("b"), [300, 310])
    assert "busy" not in overview_of(run(fast, slow)).findings[0].text
    assert "machine was busy" in overview_of(run(fast, busy(slow))).findings[0].text
