"""FastAPI on uvicorn, around any runtime."""

from servemark.core.launch import Launch
from servemark.stacks.recipe import ARTIFACT_FORMATS, Site, Stack, batching, with_handlers


def _launch(site: Site) -> Launch:
    settings = {
        "workers are": "processes",
        "server": "uvicorn with uvloop and httptools",
        "model runs": "on one thread" if site.deployment.max_batch else "on the event loop",
        **batching(site.deployment),
    }
    argv = (str(site.python), "-m", "servemark_servers.fastapi_server")
    return with_handlers(site, Launch(argv, settings=settings))


STACK = Stack(
    "fastapi",
    tuple(ARTIFACT_FORMATS),
    ("oip-json", "oip-binary"),
    ("http",),
    _launch,
    pins=("fastapi",),
    bundled=True,
    batches=True,
)
