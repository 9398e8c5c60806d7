"""The real TorchServe, Triton and MLServer."""

from dataclasses import replace

import pytest
from stacks.contract import FILE, FLAT, Contract, assert_all_right, echo, running
from support import cli

from servemark.models import open_model
from servemark.stacks import STACKS, torchserve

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

    @pytest.mark.parametrize(
        ("payload", "runtime"), [("tensor", "onnxruntime"), ("image", "torch")]
    )
    def test_resnet_gives_the_reference_top_class(self, stack, payload, runtime, tmp_path):
        model = open_model("resnet18")
        model = model.as_image if payload == "image" else model
        inputs = [model.sample(3, 0)]
        [expected] = answers = model.reference(inputs)
        top = expected["logits"].argmax(axis=1).tolist()
        assert len(set(top)) > 1
        # One process computes the reference, instead of one for each request.
        model = replace(model, reference=lambda _: answers)
        with running(stack, model, tmp_path, runtime) as server:
            for protocol in server.protocols:
                result, [reply] = server.send(protocol, inputs)
                assert_all_right(result, 1)
                assert reply["logits"].argmax(axis=1).tolist() == top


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


def test_a_full_torchserve_queue_is_overload_on_rest_and_grpc(tmp_path, monkeypatch):
    monkeypatch.setattr(torchserve, "QUEUE", 1)
    with running("torchserve", echo(), tmp_path) as server:
        for protocol in server.protocols:
            result, _ = server.send(protocol, server.samples(50), concurrency=50)
            assert set(result.failed_by_kind) == {"rejected"}, result.failures
