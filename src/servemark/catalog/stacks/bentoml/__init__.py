"""BentoML: a service under `bentoml serve`, in its production mode."""

from pathlib import Path

import numpy as np

from servemark.catalog.recipe import BACKLOG, HANDLER, PATIENCE_S, Site, Stack, with_handler
from servemark.catalog.runtimes import PORTABLE
from servemark.core import tracking
from servemark.core.tensors import Tensors
from servemark.hosting.bundle import FOLDER, HOST, PYTHON, SCRATCH, Bundle, port


def _bundle(site: Site) -> Bundle:
    most = site.deployment.max_batch
    command = (
        *(PYTHON, "-m", "bentoml", "serve", f"{HANDLER}:Model", "--working-dir", FOLDER),
        *("--host", HOST, "--port", port("http"), "--backlog", str(BACKLOG)),
        *("--timeout", str(PATIENCE_S), "--timeout-keep-alive", str(PATIENCE_S)),
    )
    settings = {
        "workers are": "processes on one socket",
        "server": "uvicorn with uvloop and httptools",
        "model runs": "on one thread",
        "metrics": "off",
        "message limit": "none",
        "dynamic batching": f"up to {most:,} requests, with an adaptive wait" if most else "off",
    }
    env = {**tracking.OFF, "BENTOML_HOME": SCRATCH, "TMPDIR": SCRATCH}
    return with_handler(site, Bundle(command, env, settings=settings), __file__)


def _cannot_answer(_protocol: str, answer: Tensors) -> str | None:
    if any(array.dtype.kind == "f" and np.isinf(array).any() for array in answer.values()):
        return "some answers are infinite, which BentoML's JSON turns into null. Use another stack"
    return None


STACK = Stack(
    "bentoml",
    PORTABLE,
    ("bentoml-json",),
    ("http",),
    _bundle,
    rank=8,
    pins=(Path(__file__).with_name("bentoml.txt"),),
    modules=lambda: ("bentoml", "uvloop", "httptools", "orjson"),
    cannot_answer=_cannot_answer,
    start_s=8.0,
    health="/readyz",
    batches=True,
)
