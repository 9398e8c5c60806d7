"""TensorFlow Serving: a `tensorflow_model_server` on PATH, else its Docker image."""

import os
import shutil
import subprocess
from pathlib import Path

from servemark.core.errors import ServemarkError
from servemark.core.launch import Launch
from servemark.core.records import Deployment
from servemark.stacks.recipe import QUEUE, Site, Stack, batching

PROGRAM = "tensorflow_model_server"
IMAGE = "tensorflow/serving:2.20.0"
GRPC_THREADS = 4096
"""Past so many calls at once it refuses instead of queueing. Threads start only when needed."""
_SOCKETS = ("/var/run/docker.sock", "~/.docker/run/docker.sock", "$XDG_RUNTIME_DIR/docker.sock")


def _image(deployment: Deployment) -> str:
    return IMAGE if deployment.device == "cpu" else f"{IMAGE}-gpu"


def _rest_threads(site: Site) -> int:
    # Its default is four for each CPU. A request that waits for its batch holds one.
    return max(4 * site.deployment.cores, 2 * site.deployment.max_batch * site.deployment.workers)


def _flags(site: Site) -> list[str]:
    deployment = site.deployment
    flags = [
        f"--port={site.ports['grpc']}",
        f"--rest_api_port={site.ports['http']}",
        f"--model_name={deployment.model_name}",
        f"--model_base_path={site.folder / 'versions'}",
        "--file_system_poll_wait_seconds=0",
        f"--tensorflow_inter_op_parallelism={deployment.workers}",
        # This pool is shared by all requests.
        f"--tensorflow_intra_op_parallelism={deployment.workers * deployment.threads}",
        f"--grpc_max_threads={GRPC_THREADS}",
        f"--rest_api_num_threads={_rest_threads(site)}",
    ]
    if deployment.max_batch:
        flags += ["--enable_batching", f"--batching_parameters_file={site.folder / 'batching.txt'}"]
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


def _in_docker(site: Site) -> list[str]:
    mounts = {site.artifact.resolve(): site.folder / "versions/1"}
    if site.deployment.max_batch:
        mounts[site.folder / "batching.txt"] = site.folder / "batching.txt"
    return [
        # As process 1, the image's own entry script would ignore the signal to stop.
        *("docker", "run", "--rm", "--init", f"--entrypoint={PROGRAM}"),
        *(f"--publish={site.address(kind)}:{site.ports[kind]}" for kind in ("http", "grpc")),
        *(f"--volume={source}:{target}:ro" for source, target in mounts.items()),
        *([f"--cpuset-cpus={','.join(map(str, site.cpus))}"] if site.cpus else []),
        *([] if site.deployment.device == "cpu" else ["--gpus=all"]),
        _image(site.deployment),
    ]


def _launch(site: Site) -> Launch:
    deployment, found = site.deployment, shutil.which(PROGRAM)
    files: dict[str, str | Path] = {"versions/1": site.artifact.resolve()}
    if deployment.max_batch:
        files["batching.txt"] = _batching_parameters(deployment)
    env = {"CUDA_VISIBLE_DEVICES": ""} if deployment.device == "cpu" else {}
    settings = {
        "program": found or f"{_image(deployment)} in Docker, whose CPU and memory go unmeasured",
        "workers are": "inter-op threads",
        "gRPC threads": f"up to {GRPC_THREADS:,}",
        "REST threads": str(_rest_threads(site)),
        "request log": "off",
        **batching(deployment, "rows"),
    }
    return Launch((*([found] if found else _in_docker(site)), *_flags(site)), env, files, settings)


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


def _pull(deployment: Deployment) -> None:
    image = _image(deployment)
    if shutil.which(PROGRAM):
        return
    absent = subprocess.run(["docker", "image", "inspect", image], capture_output=True).returncode
    if absent and subprocess.run(["docker", "pull", image], stdout=2).returncode:
        raise ServemarkError(f"Docker could not pull {image}; its reason is above.")


STACK = Stack(
    "tfserving",
    ("tensorflow",),
    ("tfserving-json", "tfserving-grpc"),
    ("http", "grpc"),
    _launch,
    batches=True,
    lacks=_lacks,
    prepare=_pull,
)
