"""Seldon's MLServer, with a custom runtime."""

import json
from dataclasses import asdict

from servemark.core import limits
from servemark.core.launch import Launch
from servemark.core.records import Deployment
from servemark.core.tensors import Signature
from servemark.servers.oip_wire import described
from servemark.stacks.recipe import PORTABLE_RUNTIMES, Site, Stack, batching, with_handlers

CACHE_ENTRIES = 100_000


def _launch(site: Site) -> Launch:
    deployment, signature = site.deployment, asdict(site.signature)
    # A pool of one would add a hop between processes and no parallelism.
    pool = deployment.workers if deployment.workers > 1 else 0
    server = {
        "debug": False,
        "host": site.host,
        "http_port": site.ports["http"],
        "grpc_port": site.ports["grpc"],
        "grpc_max_message_length": limits.MESSAGE_BYTES,
        "metrics_endpoint": None,
        "gzip_enabled": False,
        "parallel_workers": pool,
        "cache_enabled": deployment.cache,
        "cache_size": CACHE_ENTRIES,
    }
    model = {
        "name": deployment.model_name,
        "implementation": "servemark_servers.mlserver_handler.Runtime",
        "inputs": described(signature["inputs"]),
        "outputs": described(signature["outputs"]),
        "cache_enabled": deployment.cache,
        "max_batch_size": deployment.max_batch,
        # Zero would turn batching off.
        "max_batch_time": max(deployment.batch_wait_s, 1e-6) if deployment.max_batch else 0,
    }
    launch = Launch(
        (str(site.python), str(site.python.with_name("mlserver")), "start", "repository"),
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
    return with_handlers(site, launch)


def _unfit(deployment: Deployment, signature: Signature, _batch: int) -> str | None:
    specs = (*signature.inputs, *signature.outputs)
    if deployment.cache and any(spec.dtype == "bytes" for spec in specs):
        return "MLServer's cache stores text, and fails on raw files. Send tensors, or use triton"
    return None


STACK = Stack(
    "mlserver",
    PORTABLE_RUNTIMES,
    ("oip-json", "oip-grpc"),
    ("http", "grpc"),
    _launch,
    pins=("mlserver",),
    batches=True,
    caches=True,
    unfit=_unfit,
)
