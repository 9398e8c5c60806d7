"""What a stack is, and the parts that launch recipes share."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from servemark.core import limits
from servemark.core.launch import Launch, thread_limits
from servemark.core.records import Deployment
from servemark.core.tensors import Signature
from servemark.core.wire import Endpoint

SERVERS = Path(__file__).parent.parent / "servers"

ARTIFACT_FORMATS = {
    "sklearn": "joblib",
    "linfa": "centroids",
    "numba": "centroids",
    "onnxruntime": "onnx",
    "torch": "torchscript",
    "tensorflow": "savedmodel",
    "python": "function",
}
"""The format in which each runtime takes a model."""

PORTABLE_RUNTIMES = ("sklearn", "onnxruntime", "torch", "tensorflow", "python")
"""Those that run in a framework's environment. The others are part of the servemark package."""

QUEUE = 200_000
"""Requests that may wait inside a server: more than any load holds, so overload shows as delay."""
MESSAGE_LIMIT = f"{limits.MESSAGE_BYTES // limits.MIB} MiB"


@dataclass(frozen=True)
class Site:
    """Everything that a recipe needs to start one server."""

    deployment: Deployment
    artifact: Path
    signature: Signature
    finite_only: bool
    options: Mapping[str, Any]
    protocols: tuple[str, ...]
    folder: Path
    python: Path
    host: str
    ports: Mapping[str, int]
    cpus: tuple[int, ...] = ()
    """The supervisor pins the process tree to these. A container needs telling."""

    def address(self, port: str) -> str:
        return Endpoint("http", self.host, self.ports[port]).address


@dataclass(frozen=True)
class Stack:
    name: str
    runtimes: tuple[str, ...]
    """In order of preference. Empty where the user brings the server."""
    protocols: tuple[str, ...]
    ports: tuple[str, ...]
    """What each port is for. `http` and `grpc` are the ones that take the load."""
    launch: Callable[[Site], Launch] | None
    """None for a server that is already running."""
    pins: tuple[str, ...] = ()
    """Its parts in `environments/pins`. With none, it needs no environment of its own."""
    bundled: bool = False
    """Whether the package's own environment holds those parts too."""
    native: bool = False
    """Whether it calls the model without Python, so that a time taken in Python is not its own."""
    batches: bool = False
    """Whether it has dynamic batching."""
    caches: bool = False
    """Whether it has a response cache."""
    lacks: Callable[[], str | None] = lambda: None
    """What this machine lacks for it, and the remedy."""
    unfit: Callable[[Deployment, Signature, int], str | None] = lambda *_: None
    """Why it cannot serve a model with this signature under these settings, at this batch size."""
    prepare: Callable[[Deployment], None] = lambda _: None
    """Downloads what it needs apart from an environment."""
    cache_counts: Callable[[Callable[[str], bytes], str], tuple[int, int]] | None = None
    """A model's cache hits and misses so far, given a way to get a path from the `http` port."""


def batching(deployment: Deployment, unit: str = "requests") -> dict[str, str]:
    """The setting, worded alike for every stack."""
    wait = f"{deployment.batch_wait_s * 1000:g} ms"
    on = f"up to {deployment.max_batch:,} {unit}, waiting at most {wait}"
    return {"dynamic batching": on if deployment.max_batch else "off"}


def with_handlers(site: Site, launch: Launch) -> Launch:
    """Adds what the code in `servers/` needs: itself, its configuration and thread limits."""
    deployment = site.deployment
    config = {
        **asdict(site.signature),
        "folder": str(site.folder),
        "runtime": deployment.runtime,
        "artifact": str(site.artifact),
        "finite_only": site.finite_only,
        "options": dict(site.options),
        "device": deployment.device,
        "host": site.host,
        "ports": dict(site.ports),
        "protocols": site.protocols,
        "workers": deployment.workers,
        "threads": deployment.threads,
        "max_message_bytes": limits.MESSAGE_BYTES,
        "model_name": deployment.model_name,
        "max_batch": deployment.max_batch,
        "batch_wait_s": deployment.batch_wait_s,
    }
    env = {
        **thread_limits(deployment.threads),
        "SERVEMARK_SERVER_CONFIG": str(site.folder / "server.json"),
        "PYTHONPATH": str(site.folder),
    }
    settings = {"message limit": MESSAGE_LIMIT, "request log": "off"}
    if site.finite_only and deployment.runtime == "sklearn":
        # The handler has checked already, and scikit-learn advises this for low latency.
        env["SKLEARN_ASSUME_FINITE"] = "1"
        settings["scikit-learn assume_finite"] = "on"
    return Launch(
        launch.argv,
        {**env, **launch.env},
        {"server.json": json.dumps(config), "servemark_servers": SERVERS, **launch.files},
        {**settings, **launch.settings},
    )
