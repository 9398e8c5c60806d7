"""The real TorchServe, Triton and MLServer."""

import os
import sys
import sysconfig
from dataclasses import replace

import pytest
from support.contract import Contract, assert_all_right, echo, running
from support.hosted import provision

from servemark.catalog.models import open_model
from servemark.catalog.stacks import torchserve
from servemark.hosting import environments

FRAMEWORKS = ["torchserve", "triton", "mlserver"]
pytestmark = pytest.mark.timeout(1800)  # The first run downloads them.


@pytest.fixture(scope="module", params=FRAMEWORKS)
def stack(request):
    return request.param


class TestFrameworks(Contract):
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


def test_a_tritonserver_on_path_is_preferred(tmp_path, monkeypatch):
    """The wheel's server plays a system's own, whose Python knows nothing of our environment."""
    environment = provision(["triton", "python"]).parent.parent
    [home] = environment.glob("lib/*/site-packages/pytriton/tritonserver")
    (tmp_path / "python").mkdir()
    stubs = home / "python_backend_stubs" / environments.PYTHON
    for file in (*home.glob("backends/python/*.*"), *stubs.iterdir()):
        (tmp_path / "python" / file.name).symlink_to(file)
    program = tmp_path / "tritonserver"
    program.write_text(
        f"#!/bin/sh\nexport LD_LIBRARY_PATH={sysconfig.get_config_var('LIBDIR')}\n"
        f"export PYTHONHOME={sys.base_prefix}\n"
        f'exec {home}/bin/tritonserver --backend-directory={tmp_path} "$@"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with running("triton", echo(), tmp_path) as server:
        assert server.hosted.settings["program"] == str(program)
        assert_all_right(server.send("oip-grpc", server.samples(3))[0], 3)
