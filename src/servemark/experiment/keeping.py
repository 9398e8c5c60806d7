"""Keeps, in the results folder, what `export` needs: each server as it is about to be measured,
and some inputs with their right answers."""

import mmap
import platform
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from servemark.catalog import packing, recipe
from servemark.catalog.models.model import Model
from servemark.codec import exchange
from servemark.core import limits, secrets
from servemark.core.tensors import Signature, row_bytes
from servemark.experiment import mentions, provisioning
from servemark.hosting import archive
from servemark.hosting.bundle import ORIGIN
from servemark.hosting.locking import Lock
from servemark.measure.pool import Pool
from servemark.records.planned import Deployment

SAMPLE_INPUTS, SAMPLE_BYTES = 256, 2 * limits.MIB
LONG_SECRET = 16
NEEDS, TERMS = "needs.json", "terms.json"
_OWN_PARTS = ("__init__.py", "_native*.so", "core/*.py", "kmeans/*.py", "kmeans/kernels/*.py")
"""What the built-in runtimes and the K-means estimator import of this package."""
_CREDENTIALS = re.compile(r"\.env(\..*)?|.*\.env|\.netrc|credentials(\.json)?|secrets?\.\w+")
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----")
_QUOTED_PATH = re.compile(rb"""["'](/[^"'\n/\0]+/[^"'\n\0]+)["']""")


@dataclass(frozen=True)
class Needs:
    """What a kept server asks of the machine that it moves to."""

    python: str
    platform: str | None
    """If it holds compiled code."""
    libc: str
    origin: str
    """Where the copy of the user's own folder lies."""
    obstacle: str | None = None
    """Why it cannot be exported. Then none of its files is kept."""


@dataclass(frozen=True)
class Terms:
    """All that it takes to ask a server and judge its answers, with no model at hand."""

    signature: Signature
    columns: Mapping[str, list[str]]
    """By input, its keys in a record."""
    sameness: Mapping[str, Any]
    repeatable: bool


def server(
    results: Path,
    deployment: Deployment,
    model: Model,
    bundle: Path,
    outside: Mapping[str, Path],
    python: Path,
) -> str:
    """`bundle` is the folder from which it is about to start. Gives the digest of it all."""
    lock = provisioning.locked(deployment, model, python)
    files, origin = archive.files_in(bundle, "bundle"), "origin"
    read = [*model.files, *mentions.weights_named_in(model.files, outside.get(ORIGIN, bundle))]
    if home := outside.get(ORIGIN):
        places = packing.places([home / "_", *read], origin)
        files |= {places[file]: file for file in read}
        origin = str(Path(places[home / "_"]).parent)
    if provisioning.uses_servemark(deployment, model):
        root = Path(__file__).parents[1]
        own = (file for pattern in _OWN_PARTS for file in root.glob(pattern))
        files |= {f"packages/servemark/{file.relative_to(root)}": file for file in own}
    compiled = any(name.endswith(".so") for name in files)
    needs = Needs(
        lock.python,
        f"{platform.system()} {platform.machine()}" if compiled else None,
        platform.libc_ver()[1],
        origin,
        next(_obstacles(files, read, lock), None),
    )
    kept = {} if needs.obstacle else files
    return archive.keep(results, {**kept, NEEDS: TypeAdapter(Needs).dump_json(needs)})


def _obstacles(files: Mapping[str, Path], read: Sequence[Path], lock: Lock) -> Iterator[str]:
    for name in lock.unlisted:
        yield (
            f"it needs {name}, which was installed from a folder or a URL, so no pin can name it. "
            "Install it from a package index, or put its code beside the model"
        )
    known = [it.encode(errors="surrogateescape") for it in secrets.in_environment()]
    for name, file in files.items():
        if not name.startswith(("bundle/model/", "origin/")):
            continue
        if holds_any(file, known) or _CREDENTIALS.fullmatch(file.name):
            yield (
                f"the model reads {file.name}, which seems to hold a secret. "
                "Take that from the environment instead"
            )
        for quoted in _QUOTED_PATH.findall(file.read_bytes()) if file.suffix == ".py" else ():
            path = Path(quoted.decode(errors="replace"))
            if any(it.is_relative_to(path) for it in read):
                yield (
                    f"{file.name} names {path.name} by an absolute path, which another machine "
                    "lacks. Name it from Path(__file__).parent"
                )


def holds_any(file: Path, known: Sequence[bytes]) -> bool:
    """Or a private key."""
    if not (size := file.stat().st_size):
        return False
    # A short password may well be a word of a large model's vocabulary.
    wanted = (it for it in known if size <= limits.MIB or len(it) >= LONG_SECRET)
    with (
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return bool(_PRIVATE_KEY.search(content)) or any(content.find(it) >= 0 for it in wanted)


def sample(results: Path, model: Model, pool: Pool) -> str:
    sizes = accumulate(
        sum(row_bytes({"": it.reshape(1, -1)}) for it in (*asked.values(), *answer.values()))
        for asked, answer in zip(pool.inputs[:SAMPLE_INPUTS], pool.answers, strict=False)
    )
    count = max(1, sum(size <= SAMPLE_BYTES for size in sizes))
    inputs = tuple(replace(spec, fitted=()) for spec in model.signature.inputs)
    terms = Terms(
        replace(model.signature, inputs=inputs),
        {spec["name"]: list(spec.get("columns", ())) for spec in recipe.inputs_of(model)},
        model.sameness,
        model.repeatable,
    )
    with tempfile.TemporaryDirectory(prefix="servemark-") as work:
        exchange.write(Path(work, "inputs"), pool.inputs[:count])
        exchange.write(Path(work, "answers"), pool.answers[:count])
        Path(work, TERMS).write_bytes(TypeAdapter(Terms).dump_json(terms))
        return archive.keep(results, archive.files_in(Path(work)))


def read_needs(folder: Path) -> Needs:
    return TypeAdapter(Needs).validate_json((folder / NEEDS).read_bytes())


def read_sample(results: Path, digest: str) -> tuple[Terms, Pool]:
    with tempfile.TemporaryDirectory(prefix="servemark-") as work:
        archive.restore(results, digest, folder := Path(work))
        terms = TypeAdapter(Terms).validate_json((folder / TERMS).read_bytes())
        return terms, Pool(exchange.read(folder / "inputs"), exchange.read(folder / "answers"))
