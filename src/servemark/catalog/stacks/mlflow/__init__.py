"""MLflow's scoring server: `mlflow models serve`, on a pyfunc model with a tensor signature."""

import json
from collections.abc import Sequence
from pathlib import Path

from servemark.catalog.packing import PACKAGE
from servemark.catalog.recipe import BACKLOG, HANDLER, PATIENCE_S, Site, Stack, with_handler
from servemark.catalog.runtimes import PORTABLE
from servemark.core import tracking
from servemark.core.tensors import TensorSpec
from servemark.hosting.bundle import FOLDER, HOST, PYTHON, Bundle, port


def _schema(specs: Sequence[TensorSpec]) -> str:
    def described(spec: TensorSpec) -> dict[str, object]:
        # MLflow's own `str` would turn a gap into the text "None".
        dtype = "object" if spec.dtype in ("str", "bytes") else spec.dtype
        tensor = {"dtype": dtype, "shape": spec.shape}
        return {"name": spec.name, "type": "tensor", "tensor-spec": tensor}

    return json.dumps([described(spec) for spec in specs])


def _bundle(site: Site) -> Bundle:
    deployment, signature = site.deployment, site.model.signature
    model = {
        "flavors": {"python_function": {"loader_module": HANDLER}},
        "signature": {"inputs": _schema(signature.inputs), "outputs": _schema(signature.outputs)},
    }
    command = (
        *(PYTHON, "-m", f"{PACKAGE}.launcher", "models", "serve"),
        *("--model-uri", f"{FOLDER}/pyfunc", "--env-manager", "local"),
        *("--host", HOST, "--port", port("http")),
        *("--workers", str(deployment.workers), "--timeout", str(PATIENCE_S)),
    )
    # MLflow passes uvicorn no other options, but uvicorn reads these.
    env = {
        **tracking.OFF,
        "UVICORN_ACCESS_LOG": "false",
        "UVICORN_BACKLOG": str(BACKLOG),
        "UVICORN_TIMEOUT_KEEP_ALIVE": str(PATIENCE_S),
        "UVICORN_TIMEOUT_WORKER_HEALTHCHECK": str(round(deployment.startup_timeout_s)),
    }
    settings = {
        "workers are": "processes on one socket",
        "server": "uvicorn with uvloop and httptools",
        "model runs": "in a thread pool, one call at a time",
        "signature": "tensors, enforced",
        "message limit": "none",
    }
    # JSON is YAML too.
    files = {"pyfunc/MLmodel": json.dumps(model)}
    return with_handler(site, Bundle(command, env, files, settings), __file__)


STACK = Stack(
    "mlflow",
    PORTABLE,
    ("mlflow-json",),
    ("http",),
    _bundle,
    rank=10,
    pins=(Path(__file__).with_name("mlflow.txt"),),
    modules=lambda: ("mlflow", "pandas", "uvicorn", "uvloop", "httptools", "orjson"),
    start_s=10.0,
    health="/ping",
)
