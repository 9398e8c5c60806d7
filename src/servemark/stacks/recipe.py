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


@dataclass(frozen=True)
class Stack:
    name: str
    summary: str
    runtimes: tuple[str, ...]
    """In order of preference. Empty where the user brings the server."""
    protocols: tuple[str, ...]
    ports: tuple[str, ...]
    """What each port is for. `http` and `grpc` are the ones that take the load."""
    launch: Callable[[Site], Launch] | None
    """None for a server that is already running."""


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
    }
    env = {
        **thread_limits(deployment.threads),
        "SERVEMARK_SERVER_CONFIG": str(site.folder / "server.json"),
        "PYTHONPATH": str(site.folder),
    }
    settings = {"message limit": f"{limits.MESSAGE_BYTES // limits.MIB} MiB", "request log": "off"}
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
