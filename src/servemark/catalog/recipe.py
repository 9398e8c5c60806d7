"""What a stack is, and the parts that recipes share."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from servemark.catalog import packing
from servemark.catalog.models.model import Model
from servemark.catalog.runtimes import RUNTIMES
from servemark.core import limits
from servemark.core.tensors import Accent, Signature, Tensors
from servemark.hosting.bundle import FOLDER, ORIGIN, PYTHON, Bundle, thread_limits
from servemark.records.planned import Deployment

HANDLER = f"{packing.PACKAGE}.handler"
"""What a stack's `handler.py` is called inside its bundle."""
RUN_HANDLER = (PYTHON, "-m", HANDLER)
QUEUE = 200_000
"""Requests that may wait inside a server: more than any load holds, so overload shows as delay."""
BACKLOG = 65_535
"""Connections that may wait to be accepted."""
PATIENCE_S = limits.SECONDS
"""For a server's own timeouts, so that the load's are the ones that count."""
MESSAGE_LIMIT = f"{limits.MESSAGE_BYTES // limits.MIB} MiB"


@dataclass(frozen=True)
class Site:
    """What a recipe makes a bundle from."""

    deployment: Deployment
    model: Model
    artifact: Path
    protocols: tuple[str, ...] = ()


@dataclass(frozen=True)
class Compiler:
    """Of a server that compiles itself as it runs, and is steady only once that has died down."""

    threads: tuple[str, ...]
    """How the names of its threads begin."""
    usual_s: float
    limit_s: float
    """The longest that it is warmed up, over each protocol."""


@dataclass(frozen=True)
class Stack:
    name: str
    runtimes: tuple[str, ...]
    """In order of preference. Empty where the user brings the server."""
    protocols: tuple[str, ...]
    ports: tuple[str, ...]
    """What each port is for. `http` and `grpc` are the ones that take the load, or `any`
    if one takes both."""
    bundle: Callable[[Site], Bundle] | None
    """None for a server that is already running."""
    pins: tuple[Path, ...] = ()
    """The requirements files of its environment."""
    runs_here: bool = False
    """Whether servemark's own environment holds those too."""
    rank: int = 100
    """Its place in lists of stacks."""
    modules: Callable[[], tuple[str, ...]] = tuple
    requirements: Callable[[], tuple[str, ...]] = tuple
    """With `modules`: what an interpreter of the user's own must have for it."""
    accent: Callable[[Signature], Accent] = lambda _: Accent()
    """How its requests differ from a protocol's usual ones."""
    cannot_answer: Callable[[str, Tensors], str | None] = lambda *_: None
    """Why this answer would not arrive whole over this protocol."""
    server: str = ""
    """A name shared by stacks that are one server behind different transports."""
    start_s: float = 2.5
    """About how long it takes to start, for the estimate of a run's time."""
    native: bool = False
    """Whether it calls the model without Python, so that it needs no environment, and a time taken
    in Python is not its own."""
    uses_gpu: bool = False
    """Whether it can do so by itself, whatever its runtime can in Python."""
    batches: bool = False
    """Whether it has dynamic batching."""
    caches: bool = False
    """Whether it has a response cache."""
    lacks: Callable[[], str | None] = lambda: None
    """What this machine lacks for it, and the remedy."""
    unfit: Callable[[Deployment, Signature, int], str | None] = lambda *_: None
    """Why it cannot serve a model with this signature under these settings, at this batch size."""
    prepare: Callable[[Deployment], None] = lambda _: None
    """Downloads what it needs apart from an environment."""
    cache_counts: Callable[[Callable[[str], bytes], str], tuple[int, int]] | None = None
    """A model's cache hits and misses so far, given a way to get a path from the `http` port."""
    links_runtime: bool = False
    """Whether, though native, it loads its runtime's library from a Python environment."""
    protocols_by_runtime: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each runtime with which it speaks only some of its protocols."""
    cannot_serve: Callable[[Model], str | None] = lambda _: None
    """Why it cannot serve this model, where the signature does not show it."""
    health: str = ""
    """An HTTP path that gives 200 once the model, `{name}`, is loaded. For an export's probes,
    which otherwise only connect."""
    takes_records: bool = False
    """Whether it answers `POST /predict` with plain records."""
    system: tuple[str, ...] = ()
    """The Debian packages that an image needs for it."""
    compiler: Compiler | None = None
    """With one, a deployment that is `steady` is warmed up until it is."""
    direct_host: Callable[[Mapping[str, int]], str | None] | None = None
    """Where the running server with these ports can be reached with no relay, if not at its host.
    Raises LookupError until that is known."""
    generates: bool = False
    """Whether it serves language models, and so is sent prompts."""
    version: Callable[[], str] = str
    """Of a program that the user installs. Results of two versions are not pooled."""

    def speaks(self, runtime: str) -> tuple[str, ...]:
        return self.protocols_by_runtime.get(runtime, self.protocols)


def batching(deployment: Deployment, unit: str = "requests") -> dict[str, str]:
    """The setting, worded alike for every stack."""
    wait = f"{deployment.batch_wait_s * 1000:g} ms"
    on = f"up to {deployment.max_batch:,} {unit}, waiting at most {wait}"
    return {"dynamic batching": on if deployment.max_batch else "off"}


def _paths_in(options: Mapping[str, Any]) -> list[Path]:
    found: list[Path] = []
    json.dumps(dict(options), default=found.append)
    return found


def inputs_of(model: Model) -> list[dict[str, Any]]:
    """With `columns`, a record's keys: the model's own names, or else those in the user's table."""
    specs, data = [asdict(spec) for spec in model.signature.inputs], model.data
    if not (data and data.table and data.table.names):
        return specs
    taken = {key for spec in specs for key in (spec["name"], *spec.get("columns", ()))}
    for spec in specs:
        names = [data.table.name(place) for place in data.columns.get(spec["name"], ())]
        sizes = spec["shape"][1:] if spec["per_row"] else spec["shape"]
        fits = min(sizes, default=1) > 0 and math.prod(sizes) == len(names) == len({*names} - taken)
        if fits and "columns" not in spec:
            spec["columns"] = names
            taken |= {*names}
    return specs


def with_handler(site: Site, bundle: Bundle, package: str | None = None) -> Bundle:
    """Adds the model, the code that loads it, that code's configuration and thread limits.

    `package` is the recipe's own `__file__`. The modules beside it go in too.
    """
    deployment, model, runtime = site.deployment, site.model, RUNTIMES[site.deployment.runtime]
    handlers = set(Path(package).parent.glob("*.py")) - {Path(package)} if package else ()
    taken = model.files or (site.artifact,)
    places = packing.places([site.artifact, *taken, *_paths_in(model.options)])
    files: dict[str, str | Path] = {places[file]: file for file in taken}
    outside = {}
    if runtime.in_place and site.artifact.suffix == ".json":
        where = json.loads(site.artifact.read_text())
        outside[ORIGIN] = Path(where.pop("folder"))
        files = {places[site.artifact]: json.dumps(where)}
    copied = ("device", "workers", "threads", "model_name", "max_batch", "batch_wait_s")
    config = {
        **asdict(model.signature),
        "inputs": inputs_of(model),
        **{key: getattr(deployment, key) for key in copied},
        "runtime": runtime.name,
        "loader": packing.loader(runtime),
        "decodes_images": runtime.decodes_images,
        "artifact": site.artifact,
        "options": dict(model.options),
        "finite_only": model.finite_only,
        "protocols": site.protocols,
        "max_message_bytes": limits.MESSAGE_BYTES,
    }
    files["server.json"] = json.dumps(config, default=lambda path: {"$file": places[path]})
    env = {**thread_limits(deployment.threads), "PYTHONPATH": FOLDER}
    settings = {"message limit": MESSAGE_LIMIT, "request log": "off"}
    if model.finite_only:
        env, settings = {**env, **runtime.finite_env}, {**settings, **runtime.finite_settings}
    return replace(
        bundle,
        env={**env, **bundle.env},
        files={**packing.code(handlers), **files, **bundle.files},
        settings={**settings, **bundle.settings},
        outside={**outside, **bundle.outside},
    )
