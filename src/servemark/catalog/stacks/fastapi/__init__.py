"""FastAPI on uvicorn, around any runtime."""

from pathlib import Path

from servemark.catalog.recipe import (
    RUN_HANDLER,
    Site,
    Stack,
    batching,
    with_handler,
)
from servemark.catalog.runtimes import IN_PYTHON
from servemark.hosting.bundle import Bundle


def _bundle(site: Site) -> Bundle:
    settings = {
        "workers are": "processes",
        "server": "uvicorn with uvloop and httptools",
        "model runs": "on one thread" if site.deployment.max_batch else "on the event loop",
        **batching(site.deployment),
    }
    return with_handler(site, Bundle(RUN_HANDLER, settings=settings), __file__)


STACK = Stack(
    "fastapi",
    IN_PYTHON,
    ("oip-json", "oip-binary"),
    ("http",),
    _bundle,
    rank=3,
    health="/v2/models/{name}/ready",
    takes_records=True,
    pins=(Path(__file__).with_name("fastapi.txt"),),
    runs_here=True,
    modules=lambda: ("fastapi", "uvicorn", "uvloop", "httptools", "orjson"),
    batches=True,
    server="servemark",
)
