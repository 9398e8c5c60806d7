"""NVIDIA's Triton with its Python backend: a `tritonserver` on PATH, else nvidia-pytriton's."""

import json
import platform
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from servemark.catalog.packing import PACKAGE
from servemark.catalog.recipe import HANDLER, Site, Stack, batching, with_handler
from servemark.catalog.runtimes import PORTABLE
from servemark.codec.oip_wire import DATATYPES
from servemark.core import limits
from servemark.core.tensors import Accent, Signature
from servemark.hosting.bundle import FOLDER, PYTHON, URL_HOST, Bundle, port
from servemark.records.planned import Deployment

CACHE_BYTES = 256 * limits.MIB
_GLIBC = (2, 35)
_MODEL = f"""\
import os, sys
# Triton's embedded Python does not reliably take PYTHONPATH.
sys.path[:0] = [os.environ["SERVEMARK_FOLDER"], os.environ["SERVEMARK_PACKAGES"]]
from {HANDLER} import TritonPythonModel
"""


def _accent(signature: Signature) -> Accent:
    """It has no scalars, and its JSON reader no null."""
    return Accent(False, tuple(replace(it, shape=it.shape or (1,)) for it in signature.inputs))


def _model_config(deployment: Deployment, signature: Signature) -> Iterator[str]:
    yield 'backend: "python"'
    # The runtime puts the model on its device.
    yield f"instance_group {{ count: {deployment.workers} kind: KIND_CPU }}"
    if deployment.max_batch:
        yield f"max_batch_size: {deployment.max_batch}"
        wait = round(deployment.batch_wait_s * 1e6)
        yield f"dynamic_batching {{ max_queue_delay_microseconds: {wait} }}"
    if deployment.cache:
        yield "response_cache { enable: true }"
    for side, specs in (("input", _accent(signature).inputs), ("output", signature.outputs)):
        for spec in specs:
            name = json.dumps(spec.name, ensure_ascii=False)
            kind = DATATYPES[spec.dtype].replace("BYTES", "STRING")
            dims = list(spec.shape[1:] if deployment.max_batch else spec.shape)
            shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
            yield f"{side} {{ name: {name} data_type: TYPE_{kind} {shape} }}"


def _bundle(site: Site) -> Bundle:
    deployment, model = site.deployment, f"models/{site.deployment.model_name}"
    command = (
        *(PYTHON, "-m", f"{PACKAGE}.launcher"),
        f"--model-repository={FOLDER}/models",
        "--disable-auto-complete-config",
        f"--http-port={port('http')}",
        f"--grpc-address={URL_HOST}",
        f"--grpc-port={port('grpc')}",
        "--allow-metrics=false",
        "--log-info=false",
        "--exit-timeout-secs=2",
        *([f"--cache-config=local,size={CACHE_BYTES}"] if deployment.cache else []),
    )
    files = {
        f"{model}/1/model.py": _MODEL,
        f"{model}/config.pbtxt": "\n".join(_model_config(deployment, site.model.signature)),
    }
    settings = {
        "program": shutil.which("tritonserver") or "Triton 2.51, from nvidia-pytriton",
        "workers are": "instances of the Python backend",
        "queue": "unbounded",
        "message limit": "Triton's own",
        "metrics": "off",
        "response cache": f"{CACHE_BYTES // limits.MIB} MiB, LRU" if deployment.cache else "off",
        **batching(deployment, "rows"),
    }
    return with_handler(site, Bundle(command, {}, files, settings), __file__)


def _lacks() -> str | None:
    library, version = platform.libc_ver()
    if library == "glibc" and tuple(map(int, version.split(".")[:2])) >= _GLIBC:
        return None
    return "Triton needs Linux with glibc 2.35 or later. Run servemark in a container that has it"


def _unfit(deployment: Deployment, signature: Signature, batch: int) -> str | None:
    if 0 < deployment.max_batch < batch:
        return (
            f"Triton counts max_batch in rows, and refuses a request of more. Set it to {batch:,}"
        )
    flat = [spec for spec in signature.inputs if len(spec.shape) < 2]
    if deployment.max_batch and flat:
        return (
            f"Triton batches only inputs of two axes or more, unlike {flat[0]}. "
            "Leave max_batch out, or use another stack"
        )
    return None


def _cache_counts(get: Callable[[str], bytes], name: str) -> tuple[int, int]:
    [model] = json.loads(get(f"/v2/models/{name}/stats"))["model_stats"]
    counts = model["inference_stats"]
    return counts["cache_hit"]["count"], counts["cache_miss"]["count"]


STACK = Stack(
    "triton",
    PORTABLE,
    ("oip-json", "oip-binary", "oip-grpc"),
    ("http", "grpc"),
    _bundle,
    rank=6,
    health="/v2/models/{name}/ready",
    pins=(Path(__file__).with_name("triton.txt"),),
    modules=lambda: ("orjson",) if shutil.which("tritonserver") else ("orjson", "pytriton"),
    requirements=lambda: () if shutil.which("tritonserver") else ("numpy<2",),
    accent=_accent,
    start_s=5.0,
    batches=True,
    caches=True,
    lacks=_lacks,
    unfit=_unfit,
    cache_counts=_cache_counts,
)
