"""What each stack asks to be started, and when it says that it cannot run."""

import socket
from dataclasses import replace

import pytest

from servemark.catalog.models import from_signature
from servemark.catalog.protocols import TRANSPORTS
from servemark.catalog.recipe import Site
from servemark.catalog.runtimes import RUNTIMES
from servemark.catalog.stacks import STACKS, obstacle
from servemark.core import tracking
from servemark.core.tensors import Signature, TensorSpec
from servemark.engine.failures import classify
from servemark.experiment import deploying, provisioning
from servemark.hosting import environments
from servemark.hosting.bundle import CPUS, FOLDER, URL_HOST, port
from servemark.records.planned import Deployment

SIGNATURE = Signature((TensorSpec("x", "float32", (-1, 3)),), (TensorSpec("y", "int64", (-1,)),))
STARTED = [stack for stack in STACKS.values() if stack.runtimes]


def deployment_of(name, **settings):
    runtime = "onnxruntime" if name == "tonic" else STACKS[name].runtimes[0]
    return replace(Deployment(name, name, runtime), **settings)


def bundle_of(name, folder, **settings):
    stack, model = STACKS[name], from_signature("it", SIGNATURE)
    site = Site(deployment_of(name, **settings), model, folder / "export", stack.protocols)
    return stack.bundle(site)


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
    assert set(stack.runtimes) <= set(RUNTIMES)
    transports = {TRANSPORTS[name] for name in stack.protocols}
    assert transports <= set(stack.ports) or stack.ports == ("any",)
    assert not stack.pins or environments.download_bytes(stack.pins) > 0
    plain = bundle_of(stack.name, tmp_path)
    assert plain.settings["workers are"] and plain.settings["request log"] == "off"
    offered = {"workers": (2, True), "max_batch": (8, stack.batches), "cache": (True, stack.caches)}
    for key, (value, has) in offered.items():
        reason = obstacle(deployment_of(stack.name, **{key: value}), SIGNATURE) or ""
        assert (f"Leave {key} out" in reason) != has
        if has:
            changed = bundle_of(stack.name, tmp_path, **{key: value})
            assert (changed.command, changed.files) != (plain.command, plain.files)
            assert key == "workers" or changed.settings != plain.settings


@pytest.mark.parametrize(
    ("name", "settings", "tensor", "words"),
    [
        ("torchserve", {}, None, "needs Java 17. Install it"),
        ("tfserving", {}, None, "or start Docker"),
        ("fastapi", {"cache": True}, None, "use triton or mlserver"),
        ("tonic", {"runtime": "linfa", "max_batch": 8}, None, "no dynamic batching with linfa"),
        ("tonic", {"device": "cuda"}, None, "on the CPU only. Leave device out"),
        ("grpcio", {"device": "cuda"}, None, "sklearn runtime cannot use a GPU"),
        ("triton", {"model_name": "../x"}, None, "only letters"),
        ("fastapi", {"max_batch": 8}, TensorSpec("x", "int8", (1, 3)), "first axis of any size"),
        ("triton", {"max_batch": 8}, TensorSpec("x", "bytes", (-1,)), "two axes or more"),
        ("mlserver", {"cache": True}, TensorSpec("x", "bytes", (-1,)), "fails on raw files"),
    ],
)
def test_an_obstacle_comes_with_its_remedy(on_path, name, settings, tensor, words):
    signature = replace(SIGNATURE, inputs=(tensor,)) if tensor else SIGNATURE
    assert words in obstacle(deployment_of(name, **settings), signature)


def test_tfserving_prefers_its_binary(tmp_path, on_path):
    on_path("tensorflow_model_server")
    assert obstacle(deployment_of("tfserving")) is None
    bundle = bundle_of("tfserving", tmp_path, max_batch=8, batch_wait_s=0.002)
    assert bundle.command[0] == "tensorflow_model_server"
    assert {
        f"--rest_api_port={port('http')}",
        f"--port={port('grpc')}",
        "--enable_batching",
        "--max_num_load_retries=0",
        "--xla_cpu_compilation_enabled=true",
        "--rest_api_timeout_in_ms=86400000",
    } <= set(bundle.command)
    assert f"--model_base_path={FOLDER}/versions" in bundle.command
    assert bundle.files["versions/1"] == tmp_path / "export"
    assert "batch_timeout_micros { value: 2000 }" in bundle.files["batching.txt"]


def test_tfserving_on_a_gpu_is_never_the_binary(tmp_path, on_path):
    on_path("tensorflow_model_server")
    assert "Start Docker" in obstacle(deployment_of("tfserving", device="cuda"), SIGNATURE)
    argv = bundle_of("tfserving", tmp_path, device="cuda").command
    assert "--env=CUDA_VISIBLE_DEVICES" in argv[: argv.index("tensorflow/serving:2.20.0-gpu")]


@pytest.mark.parametrize(
    ("gateway", "host", "reached"),
    [("127.0.0.1", "127.0.0.2", "at its own address"), ("other", "127.0.0.1", "through a relay")],
)
def test_a_container_on_our_own_network_is_loaded_past_the_proxy(
    gateway, host, reached, tmp_path, on_path
):
    """This `docker` has no address to give at first, and starts nothing."""
    (tmp_path / "engine").touch()
    on_path("docker")
    (tmp_path / "docker").write_text(
        f'#!/bin/sh\ncase $1 in run) exec /bin/sleep 60;; inspect) if [ -e "$0.asked" ]; '
        f'then echo {gateway} 127.0.0.2; else : > "$0.asked"; fi;; esac\n'
    )
    model = replace(
        from_signature("it", SIGNATURE), exports={RUNTIMES["tensorflow"].format: lambda it: it}
    )
    artifacts = provisioning.Artifacts(model, tmp_path)
    with deploying.host(deployment_of("tfserving"), artifacts, ["tfserving-grpc"], None) as hosted:
        assert [it.host for it in hosted.endpoints["grpc"]] == [host]
        assert hosted.settings["reached"] == reached


@pytest.mark.parametrize("steady", [False, True])
def test_torchserve_keeps_its_optimising_compiler_if_it_is_warmed_up(steady, tmp_path):
    made = bundle_of("torchserve", tmp_path, steady=steady)
    for text in (made.files["config.properties"], made.settings["JVM options"]):
        assert ("TieredStopAtLevel" not in text) == steady


@pytest.mark.parametrize("name", ["bentoml", "litserve", "mlflow"])
def test_a_bundle_turns_tracking_off_by_itself(name, tmp_path):
    assert tracking.OFF.items() <= bundle_of(name, tmp_path).env.items()


def test_the_tfserving_container_is_pinned_and_published_on_loopback(
    tmp_path, on_path, monkeypatch
):
    on_path("docker")
    assert obstacle(deployment_of("tfserving"))
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind("engine")
    assert obstacle(deployment_of("tfserving")) is None
    argv = bundle_of("tfserving", tmp_path).command
    options = argv[: argv.index("tensorflow/serving:2.20.0")]
    assert [word for word in options if word.startswith(("--publish", "--cpu", "--volume"))] == [
        *(f"--publish={URL_HOST}:{port(it)}:{port(it)}" for it in ("http", "grpc")),
        f"--volume={FOLDER}:{FOLDER}:ro",
        f"--cpuset-cpus={CPUS}",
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
    found = provisioning.parts(deployment_of(name, **settings), requirements)
    assert tuple(pins.stem for pins in found) == parts


@pytest.mark.parametrize("code", ["http-503", "grpc-14"])
def test_a_torchserve_handler_failure_is_not_taken_for_overload(code):
    assert classify(code, "Prediction failed", 1, []).kind == "server-error"
    assert classify(code, "try later", 1, []).kind == "rejected"
