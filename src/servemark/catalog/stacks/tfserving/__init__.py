"""TensorFlow Serving: a `tensorflow_model_server` on PATH, else its Docker image."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

import psutil

from servemark.catalog.recipe import PATIENCE_S, QUEUE, Site, Stack, batching
from servemark.core.errors import ServemarkError
from servemark.core.tensors import Signature
from servemark.hosting.bundle import CPUS, FOLDER, URL_HOST, Bundle, port
from servemark.records.planned import Deployment

PROGRAM = "tensorflow_model_server"
IMAGE = "tensorflow/serving:2.20.0"
GRPC_THREADS = 4096
"""Past so many calls at once it refuses instead of queueing. Threads start only when needed."""
_SOCKETS = ("/var/run/docker.sock", "~/.docker/run/docker.sock", "$XDG_RUNTIME_DIR/docker.sock")


def _image(deployment: Deployment) -> str:
    return IMAGE if deployment.device == "cpu" else f"{IMAGE}-gpu"


def _program(deployment: Deployment) -> str | None:
    """The packaged binary is built for the CPU alone, and would ignore a GPU without a word."""
    return shutil.which(PROGRAM) if deployment.device == "cpu" else None


def _container(http_port: object) -> str:
    return f"servemark-tfserving-{http_port}"


def _rest_threads(deployment: Deployment) -> int:
    # Its default is four for each CPU. A request that waits for its batch holds one.
    return max(4 * deployment.cores, 2 * deployment.max_batch * deployment.workers)


def _flags(deployment: Deployment) -> list[str]:
    flags = [
        f"--port={port('grpc')}",
        f"--rest_api_port={port('http')}",
        f"--model_name={deployment.model_name}",
        f"--model_base_path={FOLDER}/versions",
        "--file_system_poll_wait_seconds=0",
        # By default it tries a broken model for five minutes more, with its ports closed.
        "--max_num_load_retries=0",
        # For functions saved with jit_compile. It compiles no others.
        "--xla_cpu_compilation_enabled=true",
        f"--rest_api_timeout_in_ms={PATIENCE_S * 1000}",
        f"--tensorflow_inter_op_parallelism={deployment.workers}",
        # This pool is shared by all requests.
        f"--tensorflow_intra_op_parallelism={deployment.workers * deployment.threads}",
        f"--grpc_max_threads={GRPC_THREADS}",
        f"--rest_api_num_threads={_rest_threads(deployment)}",
    ]
    if deployment.max_batch:
        flags += ["--enable_batching", f"--batching_parameters_file={FOLDER}/batching.txt"]
    return flags


def _batching_parameters(deployment: Deployment) -> str:
    parameters = {
        # With splitting, the first is the most that one request may hold, and the second a batch.
        "max_batch_size": max(QUEUE, deployment.max_batch),
        "max_execution_batch_size": deployment.max_batch,
        "enable_large_batch_splitting": "true",
        "batch_timeout_micros": round(deployment.batch_wait_s * 1e6),
        "num_batch_threads": deployment.workers,
        "max_enqueued_batches": QUEUE,
    }
    return "".join(f"{key} {{ value: {value} }}\n" for key, value in parameters.items())


def _in_docker(deployment: Deployment) -> list[str]:
    return [
        # As process 1, the image's own entry script would ignore the signal to stop.
        *("docker", "run", "--rm", "--init", f"--entrypoint={PROGRAM}"),
        f"--name={_container(port('http'))}",
        *(f"--publish={URL_HOST}:{port(kind)}:{port(kind)}" for kind in ("http", "grpc")),
        f"--volume={FOLDER}:{FOLDER}:ro",
        f"--cpuset-cpus={CPUS}",
        # Given a name alone, Docker passes on our value of the variable, if there is one.
        *([] if deployment.device == "cpu" else ["--gpus=all", "--env=CUDA_VISIBLE_DEVICES"]),
        _image(deployment),
    ]


def _bundle(site: Site) -> Bundle:
    deployment, found = site.deployment, _program(site.deployment)
    files: dict[str, str | Path] = {"versions/1": site.artifact}
    if deployment.max_batch:
        files["batching.txt"] = _batching_parameters(deployment)
    env = {"CUDA_VISIBLE_DEVICES": ""} if deployment.device == "cpu" else {}
    settings = {
        "program": found or f"{_image(deployment)} in Docker, whose CPU and memory go unmeasured",
        "workers are": "inter-op threads",
        "gRPC threads": f"up to {GRPC_THREADS:,}",
        "REST threads": str(_rest_threads(deployment)),
        "request log": "off",
        **batching(deployment, "rows"),
    }
    program = [PROGRAM] if found else _in_docker(deployment)
    return Bundle((*program, *_flags(deployment)), env, files, settings)


def _has_docker() -> bool:
    """Only a local engine will do, since it mounts the model and publishes on our loopback."""
    named = os.environ.get("DOCKER_HOST")
    sockets = [named.removeprefix("unix://")] if named else map(os.path.expandvars, _SOCKETS)
    usable = any(os.access(Path(socket).expanduser(), os.W_OK) for socket in sockets)
    return usable and shutil.which("docker") is not None


def _lacks() -> str | None:
    if shutil.which(PROGRAM) or _has_docker():
        return None
    return (
        f"there is no {PROGRAM} on PATH and no local Docker engine. Install the package "
        "tensorflow-model-server from TensorFlow's APT repository, or start Docker"
    )


def _unfit(deployment: Deployment, _signature: Signature, _batch: int) -> str | None:
    if deployment.device == "cpu" or _has_docker():
        return None
    return f"only the image {_image(deployment)} can use a GPU. Start Docker, or leave device out"


def _direct_host(ports: Mapping[str, int]) -> str | None:
    """A port published on loopback goes through docker-proxy, which no other stack pays for.

    The container's own address does not, but under Docker Desktop or rootless Docker its network
    is not ours.
    """
    form = "{{range .NetworkSettings.Networks}}{{.Gateway}} {{.IPAddress}} {{end}}"
    command = ["docker", "inspect", f"--format={form}", _container(ports["http"])]
    found = subprocess.run(command, capture_output=True, text=True).stdout.split()
    if len(found) < 2:
        raise LookupError("the container has no address yet")
    gateway, address, *_ = found
    ours = {it.address for own in psutil.net_if_addrs().values() for it in own}
    return address if gateway in ours else None


def _pull(deployment: Deployment) -> None:
    image = _image(deployment)
    if _program(deployment):
        return
    absent = subprocess.run(["docker", "image", "inspect", image], capture_output=True).returncode
    if absent and subprocess.run(["docker", "pull", image], stdout=2).returncode:
        raise ServemarkError(f"Docker could not pull {image}; its reason is above.")


STACK = Stack(
    "tfserving",
    ("tensorflow",),
    ("tfserving-json", "tfserving-grpc"),
    ("http", "grpc"),
    _bundle,
    rank=5,
    health="/v1/models/{name}",
    native=True,
    uses_gpu=True,
    batches=True,
    lacks=_lacks,
    unfit=_unfit,
    prepare=_pull,
    direct_host=_direct_host,
)
