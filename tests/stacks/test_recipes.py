"""What each stack asks to be started, and when it says that it cannot run."""

import socket
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from servemark import environments
from servemark.core.records import Deployment
from servemark.core.tensors import Signature, TensorSpec
from servemark.generator.failures import classify
from servemark.protocols import PROTOCOLS
from servemark.runner import provisioning
from servemark.stacks import STACKS, obstacle
from servemark.stacks.recipe import ARTIFACT_FORMATS, Site

SIGNATURE = Signature((TensorSpec("x", "float32", (-1, 3)),), (TensorSpec("y", "int64", (-1,)),))
STARTED = [stack for stack in STACKS.values() if stack.runtimes]


def deployment_of(name, **settings):
    return replace(Deployment(name, name, STACKS[name].runtimes[0]), **settings)


def launch_of(name, folder, **settings):
    stack, python = STACKS[name], Path(sys.executable)
    ports = {purpose: 7000 + index for index, purpose in enumerate(stack.ports)}
    about = SIGNATURE, False, {}, stack.protocols
    deployment = deployment_of(name, **settings)
    site = Site(deployment, folder / "export", *about, folder, python, "127.0.0.1", ports, (2, 3))
    return stack.launch(site)


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """Empties PATH, and gives a function that puts a program of some name there."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path / 'engine'}")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    return lambda name: (tmp_path / name).touch(0o755)


@pytest.mark.parametrize("stack", STARTED, ids=lambda stack: stack.name)
def test_every_stack_keeps_the_contract(stack, tmp_path, on_path):
    on_path("tritonserver")
    assert set(stack.runtimes) <= set(ARTIFACT_FORMATS)
    assert {PROTOCOLS[name].transport for name in stack.protocols} <= set(stack.ports)
    assert not stack.pins or environments.download_bytes(stack.pins) > 0
    plain = launch_of(stack.name, tmp_path)
    assert plain.settings["workers are"] and plain.settings["request log"] == "off"
    offered = {"workers": (2, True), "max_batch": (8, stack.batches), "cache": (True, stack.caches)}
    for key, (value, has) in offered.items():
        reason = obstacle(deployment_of(stack.name, **{key: value}), SIGNATURE) or ""
        assert (f"Leave {key} out" in reason) != has
        if has:
            changed = launch_of(stack.name, tmp_path, **{key: value})
            assert (changed.argv, changed.files) != (plain.argv, plain.files)
            assert key == "workers" or changed.settings != plain.settings


@pytest.mark.parametrize(
    ("name", "settings", "tensor", "words"),
    [
        ("torchserve", {}, None, "needs Java 17. Install it"),
        ("tfserving", {}, None, "or start Docker"),
        ("fastapi", {"cache": True}, None, "use triton or mlserver"),
        ("grpcio", {"device": "cuda"}, None, "sklearn runtime cannot use a GPU"),
        ("triton", {"model_name": "../x"}, None, "only letters"),
        ("fastapi", {"max_batch": 8}, TensorSpec("x", "int8", (1, 3)), "first axis of any size"),
        ("triton", {"max_batch": 8}, TensorSpec("x", "bytes", (-1,)), "two axes or more"),
        ("mlserver", {"cache": True}, TensorSpec("x", "bytes", (-1,)), "fails on raw files"),
    ],
)
def test_an_obstacle_comes_with_its_remedy(on_path, name, settings, tensor, words):
    signature = replace(SIGNATURE, inputs=(tensor,)) if tensor else None
    assert words in obstacle(deployment_of(name, **settings), signature)


def test_tfserving_prefers_its_binary(tmp_path, on_path):
    on_path("tensorflow_model_server")
    assert obstacle(deployment_of("tfserving")) is None
    launch = launch_of("tfserving", tmp_path, max_batch=8, batch_wait_s=0.002)
    assert launch.argv[0] == str(tmp_path / "tensorflow_model_server")
    assert {"--rest_api_port=7000", "--port=7001", "--enable_batching"} <= set(launch.argv)
    assert f"--model_base_path={tmp_path / 'versions'}" in launch.argv
    assert launch.files["versions/1"] == tmp_path / "export"
    assert "batch_timeout_micros { value: 2000 }" in launch.files["batching.txt"]


def test_the_tfserving_container_is_pinned_and_published_on_loopback(
    tmp_path, on_path, monkeypatch
):
    on_path("docker")
    assert obstacle(deployment_of("tfserving"))
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind("engine")
    assert obstacle(deployment_of("tfserving")) is None
    argv = launch_of("tfserving", tmp_path).argv
    options = argv[: argv.index("tensorflow/serving:2.20.0")]
    assert [word for word in options if word.startswith(("--publish", "--cpu", "--volume"))] == [
        "--publish=127.0.0.1:7000:7000",
        "--publish=127.0.0.1:7001:7001",
        f"--volume={tmp_path / 'export'}:{tmp_path / 'versions/1'}:ro",
        "--cpuset-cpus=2,3",
    ]


@pytest.mark.parametrize(
    ("name", "settings", "requirements", "parts"),
    [
        ("fastapi", {}, ["numpy>=1"], ()),
        ("fastapi", {}, ["scikit-learn==1.0"], ("fastapi", "sklearn")),
        ("grpcio", {"runtime": "linfa"}, ["scikit-learn==1.0"], ()),
        ("grpcio", {"runtime": "torch"}, [], ("grpcio", "torch")),
        ("triton", {"runtime": "onnxruntime", "device": "cuda"}, [], ("triton", "onnxruntime-gpu")),
        ("torchserve", {"runtime": "torch"}, [], ("torchserve", "torch")),
        ("tfserving", {}, [], ()),
    ],
)
def test_an_environment_is_made_only_where_ours_will_not_do(name, settings, requirements, parts):
    assert provisioning.parts(deployment_of(name, **settings), requirements) == parts


@pytest.mark.parametrize("code", ["http-503", "grpc-14"])
def test_a_torchserve_handler_failure_is_not_taken_for_overload(code):
    assert classify(code, "Prediction failed", 1, []).kind == "server-error"
    assert classify(code, "try later", 1, []).kind == "rejected"
