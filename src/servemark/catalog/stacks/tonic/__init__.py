"""Our Rust servers: K-means on linfa, and any ONNX graph on ONNX Runtime."""

import functools
import json
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

from servemark import _native
from servemark.catalog import packing
from servemark.catalog.models.model import Model
from servemark.catalog.recipe import QUEUE, RUN_HANDLER, Site, Stack, with_handler
from servemark.catalog.runtimes import RUNTIMES
from servemark.codec import spells_numbers
from servemark.core import limits
from servemark.core.tensors import Signature
from servemark.hosting.bundle import FOLDER, PYTHON, Bundle
from servemark.records.planned import Deployment

_PROTOCOLS = {"linfa": ("clustering-grpc",), "onnxruntime": ("oip-json", "oip-binary", "oip-grpc")}
_LAUNCHER = Path(__file__).with_name("launcher.py")
_LIMITS = {
    "message_bytes": limits.MESSAGE_BYTES,
    "queue_requests": QUEUE,
    "queue_bytes": 4096 * limits.MIB,
    # Longer than the minute for which load balancers commonly keep an idle connection.
    "client_timeout_s": 75.0,
    "grace_s": 5.0,
}


def _bundle(site: Site) -> Bundle:
    if RUNTIMES[site.deployment.runtime].loads_onnx:
        return _onnx_bundle(site)
    bundle = Bundle(RUN_HANDLER, settings={"workers are": "tokio threads"})
    return with_handler(site, bundle, __file__)


def _onnx_bundle(site: Site) -> Bundle:
    """It holds the server itself, so it runs where there is no servemark and no Rust."""
    joined = site.deployment.max_batch
    settings = {
        "workers are": "threads, each with its own session",
        "queue": f"{QUEUE:,}",
        "dynamic batching": f"up to {joined:,} requests, with no wait" if joined else "off",
    }
    usual = with_handler(site, Bundle((PYTHON, f"{FOLDER}/{_LAUNCHER.name}"), settings=settings))
    files = {name: it for name, it in usual.files.items() if not name.startswith(packing.PACKAGE)}
    told = json.loads(str(files["server.json"]))
    kept = ("artifact", "model_name", "finite_only", "workers", "threads", "max_batch")
    config = {
        **{key: told[key] for key in kept},
        **{key: list(map(_spec, told[key])) for key in ("inputs", "outputs")},
        "limits": _LIMITS,
    }
    extension = Path(_native.__file__)
    files |= {
        "server.json": json.dumps(config, indent=2),
        _LAUNCHER.name: _LAUNCHER,
        extension.name: extension,
    }
    return replace(usual, files=files)


def _spec(spec: dict[str, Any]) -> dict[str, Any]:
    return {
        **{key: spec[key] for key in ("name", "dtype", "shape", "per_row", "filler")},
        "columns": spec.get("columns", []),
        "fills_blanks": spec["gaps"] and not spec["keeps_blanks"],
        "spells_numbers": spells_numbers(spec),
    }


def _unfit(deployment: Deployment, _: Signature, __: int) -> str | None:
    runtime = RUNTIMES[deployment.runtime]
    if not runtime.loads_onnx and deployment.max_batch:
        return f"tonic has no dynamic batching with {runtime.name}. Leave max_batch out"
    if runtime.loads_onnx and deployment.device != "cpu":
        return "tonic runs ONNX Runtime on the CPU only. Leave device out, or use fastapi or grpcio"
    return _complaint_of(deployment.python) if deployment.python else None


@functools.cache
def _complaint_of(python: str) -> str | None:
    done = subprocess.run([python, "-E", _LAUNCHER, "--check"], capture_output=True, text=True)
    return f"{done.stderr.strip()} Or leave out --python" if done.returncode else None


def _cannot_serve(model: Model) -> str | None:
    instead = "Use fastapi or grpcio"
    specs = (*model.signature.inputs, *model.signature.outputs)
    if any(spec.dtype == "bytes" for spec in specs):
        return f"tonic runs only the graph, and {model.name} needs Python to read files. {instead}"
    if model.options:
        step = "its tokenizer" if "text" in model.options else ", ".join(model.options)
        return f"tonic runs only the graph, and {model.name} needs Python for {step}. {instead}"
    return None


STACK = Stack(
    "tonic",
    tuple(_PROTOCOLS),
    tuple(protocol for spoken in _PROTOCOLS.values() for protocol in spoken),
    ("any",),
    _bundle,
    rank=2,
    health="/v2/models/{name}/ready",
    takes_records=True,
    start_s=0.5,
    native=True,
    links_runtime=True,
    batches=True,
    unfit=_unfit,
    protocols_by_runtime=_PROTOCOLS,
    cannot_serve=_cannot_serve,
)
