"""The real TorchServe, Triton and MLServer."""

import pytest
from stacks.contract import FILE, FLAT, Contract, assert_all_right, echo, running
from support import cli

from servemark.stacks import STACKS

FRAMEWORKS = ["torchserve", "triton", "mlserver"]
pytestmark = pytest.mark.timeout(1800)  # The first run downloads them.


@pytest.fixture(scope="module", params=FRAMEWORKS)
def stack(request):
    return request.param


@pytest.fixture(scope="module")
def server(stack, tmp_path_factory):
    with running(stack, echo(FILE, FLAT), tmp_path_factory.mktemp(stack)) as started:
        yield started


class TestFrameworks(Contract):
    def test_kmeans_gives_verified_trials_over_every_protocol(self, stack, tmp_path):
        file = tmp_path / "experiment.toml"
        file.write_text(
            "inputs = 100\n[load]\nconcurrency = 8\nduration = 0.5\nwarmup = 0.1\n"
            f'[[deployment]]\nstack = "{stack}"\n'
        )
        cli.run("run", file, "--quick", "--repeat", 1, "--out", tmp_path / "out")
        trials = cli.report(tmp_path / "out")["trials"]
        assert {trial["protocol"] for trial in trials} == set(STACKS[stack].protocols)
        for trial in trials:
            assert (trial["status"], trial["runtime"]) == ("ok", "sklearn")
            assert trial["sent"] == trial["ok"] == trial["verified"] > 0


@pytest.mark.parametrize("name", ["triton", "mlserver"])
def test_the_response_cache_answers_repeats_without_the_model(name, tmp_path):
    with running(name, echo(function="stamped"), tmp_path, cache=True) as server:
        before = server.hosted.cache_counts()
        inputs = [server.model.sample(1, seed) for seed in range(100, 120)]
        protocol = server.protocols[-1]
        _, first = server.send(protocol, inputs)
        result, replies = server.send(protocol, inputs, concurrency=64, times=11)
        assert_all_right(result, 220)
        assert {reply["pid"].item() for reply in replies} == {it["pid"].item() for it in first}
        after = server.hosted.cache_counts()
    if name == "triton":
        assert (after[0] - before[0], after[1] - before[1]) == (220, 20)
    else:
        assert after is None
