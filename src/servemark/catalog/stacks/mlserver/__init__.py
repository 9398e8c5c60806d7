"""Seldon's MLServer, with a custom runtime."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from servemark.catalog.recipe import HANDLER, Site, Stack, batching, with_handler
from servemark.catalog.runtimes import PORTABLE
from servemark.codec.oip_wire import described
from servemark.core import limits
from servemark.core.tensors import Signature, Tensors
from servemark.hosting.bundle import FOLDER, HOST, PYTHON, Bundle, port
from servemark.records.planned import Deployment

CACHE_ENTRIES = 100_000
_MAIN = "from mlserver.cli import main; main()"
"""Its script, which a user's own interpreter may keep anywhere."""


def _bundle(site: Site) -> Bundle:
    deployment, signature = site.deployment, asdict(site.model.signature)
    # A pool of one would add a hop between processes and no parallelism.
    pool = deployment.workers if deployment.workers > 1 else 0
    server = {
        "debug": False,
        "grpc_max_message_length": limits.MESSAGE_BYTES,
        "metrics_endpoint": None,
        "gzip_enabled": False,
        "parallel_workers": pool,
        "cache_enabled": deployment.cache,
        "cache_size": CACHE_ENTRIES,
    }
    model = {
        "name": deployment.model_name,
        "implementation": f"{HANDLER}.Runtime",
        "inputs": described(signature["inputs"]),
        "outputs": described(signature["outputs"]),
        "cache_enabled": deployment.cache,
        "max_batch_size": deployment.max_batch,
        # Zero would turn batching off.
        "max_batch_time": max(deployment.batch_wait_s, 1e-6) if deployment.max_batch else 0,
    }
    bundle = Bundle(
        (PYTHON, "-c", _MAIN, "start", f"{FOLDER}/repository"),
        {
            "MLSERVER_HOST": HOST,
            "MLSERVER_HTTP_PORT": port("http"),
            "MLSERVER_GRPC_PORT": port("grpc"),
        },
        files={
            "repository/settings.json": json.dumps(server),
            "repository/model/model-settings.json": json.dumps(model),
        },
        settings={
            "workers are": "a pool of processes" if pool else "the server's own process",
            "model runs": "in a custom runtime",
            "metrics": "off",
            "gzip": "off",
            "response cache": f"{CACHE_ENTRIES:,} entries, FIFO" if deployment.cache else "off",
            **batching(deployment),
        },
    )
    return with_handler(site, bundle, __file__)


def _unfit(deployment: Deployment, signature: Signature, _batch: int) -> str | None:
    specs = (*signature.inputs, *signature.outputs)
    if deployment.cache and any(spec.dtype == "bytes" for spec in specs):
        return "MLServer's cache stores text, and fails on raw files. Send tensors, or use triton"
    if deployment.max_batch and (free := [spec for spec in specs if -1 in spec.shape[1:]]):
        return (
            f"MLServer joins requests whatever their lengths, which may differ in {free[0]}. "
            "Leave max_batch out, or use another stack"
        )
    return None


def _cannot_answer(protocol: str, answer: Tensors) -> str | None:
    floats = (array for array in answer.values() if array.dtype.kind == "f")
    if protocol == "oip-json" and any(np.isinf(array).any() for array in floats):
        return "some answers are infinite, which MLServer's JSON turns into null. Use oip-grpc"
    return None


STACK = Stack(
    "mlserver",
    PORTABLE,
    ("oip-json", "oip-grpc"),
    ("http", "grpc"),
    _bundle,
    rank=7,
    health="/v2/models/{name}/ready",
    pins=(Path(__file__).with_name("mlserver.txt"),),
    modules=lambda: ("mlserver", "orjson"),
    requirements=lambda: ("uvloop<0.22",),
    cannot_answer=_cannot_answer,
    start_s=12.0,
    batches=True,
    caches=True,
    unfit=_unfit,
)
