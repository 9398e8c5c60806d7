"""Lightning's LitServe: API servers that queue requests for inference workers."""

from pathlib import Path

from servemark.catalog.recipe import (
    BACKLOG,
    PATIENCE_S,
    RUN_HANDLER,
    Site,
    Stack,
    batching,
    with_handler,
)
from servemark.catalog.runtimes import PORTABLE
from servemark.core import tracking
from servemark.hosting.bundle import Bundle


def _bundle(site: Site) -> Bundle:
    settings = {
        "workers are": "inference processes, with as many API servers",
        "server": "uvicorn with uvloop and httptools",
        "message limit": "none",
        **batching(site.deployment),
    }
    command = (*RUN_HANDLER, str(BACKLOG), str(PATIENCE_S))
    return with_handler(site, Bundle(command, tracking.OFF, settings=settings), __file__)


STACK = Stack(
    "litserve",
    PORTABLE,
    ("litserve-json",),
    ("http",),
    _bundle,
    rank=9,
    pins=(Path(__file__).with_name("litserve.txt"),),
    modules=lambda: ("litserve", "uvloop", "httptools", "orjson"),
    start_s=5.0,
    health="/health",
    batches=True,
)
