"""Starts a copy of an export as another machine would, and judges its answers."""

import base64
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from uv import find_uv_bin

from servemark.catalog.models import comparison
from servemark.catalog.models.model import Model
from servemark.catalog.protocols import PROTOCOLS
from servemark.catalog.protocols.dialect import JSON, Protocol, Route
from servemark.catalog.stacks import STACKS
from servemark.core.errors import ServemarkError
from servemark.core.tensors import Tensors, missing
from servemark.core.wire import Endpoint, Request, parse_url
from servemark.experiment import language
from servemark.experiment.keeping import Terms
from servemark.hosting import supervisor
from servemark.hosting.bundle import write_files
from servemark.measure import call, verify
from servemark.measure.encoding import encode
from servemark.measure.pool import Pool
from servemark.measure.server import Server
from servemark.measure.workload import Workload
from servemark.records.measurement import Failure
from servemark.records.planned import Deployment
from servemark.shipping.shipment import Shipment

RECORDS = "/predict"
QUESTIONS = ("How do bees make honey?", "Why is the sky blue?")
ASKING_S = 20.0
"""A slow model is asked as many of the inputs as fit in this time."""


@dataclass(frozen=True)
class Exchange:
    request: Request
    reply: bytes


@dataclass(frozen=True)
class Proof:
    checked: int
    """Requests, over all protocols."""
    ready_s: float
    exchanges: Mapping[str, Exchange]
    """By protocol, one request with a reply that was judged right."""
    how: str
    """What was found of the replies."""


def _value(item: Any) -> Any:
    if isinstance(item, list):
        return list(map(_value, item))
    if isinstance(item, bytes):
        return base64.b64encode(item).decode()
    return None if item != item else item


def _records(terms: Terms) -> Protocol:
    """`POST /predict`, from the client's side."""

    def write(route: Route, tensors: Tensors) -> Request:
        specs = route.signature.inputs
        count = max((len(tensors[it.name]) for it in specs if it.per_row), default=1)
        records: list[dict[str, Any]] = [{} for _ in range(count)]
        for spec in specs:
            for row, record in enumerate(records):
                own = tensors[spec.name][row, ...] if spec.per_row else tensors[spec.name]
                if keys := terms.columns[spec.name]:
                    record.update(zip(keys, _value(own.ravel().tolist()), strict=True))
                else:
                    record[spec.name] = _value(
                        (own.ravel()[0, ...] if own.size == 1 else own).tolist()
                    )
        return Request(json.dumps(records).encode(), JSON)

    def read(route: Route, body: bytes) -> Tensors:
        reply, arrays = json.loads(body), {}
        for spec in route.signature.outputs:
            plain = spec.dtype not in ("str", "bytes", "bfloat16")
            kind = spec.dtype if plain else "float32" if spec.dtype == "bfloat16" else object
            array = np.array(reply[spec.name], kind)
            decode = np.vectorize(base64.b64decode, [object])
            arrays[spec.name] = decode(array) if spec.dtype == "bytes" else array
        return arrays

    return Protocol(RECORDS, "http", "json", lambda _: RECORDS, write, read)


def _fits_records(terms: Terms, pool: Pool) -> bool:
    """A record is one row of each input, and several get one row of each output."""
    for asked, answer in zip(pool.inputs, pool.answers, strict=True):
        counts = {len(asked[it.name]) for it in terms.signature.inputs if it.per_row} or {1}
        if counts != {1}:
            counts |= {len(it) if it.ndim else 0 for it in answer.values()}
        if len(counts) > 1:
            return False
    return True


def workload(deployment: Deployment, protocol: str, terms: Terms, pool: Pool) -> Workload:
    rule = partial(comparison.compare, **terms.sameness) if terms.repeatable else lambda *_: None
    model = Model("", "", terms.signature, {}, lambda *_: {}, lambda _: [*pool.answers], rule)
    dialect = _records(terms) if protocol == RECORDS else PROTOCOLS[protocol]
    accent = STACKS[deployment.stack].accent(terms.signature)
    return encode(model, dialect, deployment.model_name, pool, accent)


def _surroundings(work: Path, shipment: Shipment) -> dict[str, str]:
    """A bare Python and uv, and nothing of the environment that servemark is installed in."""
    (tools := work / "bin").mkdir()
    programs = {"uv": find_uv_bin(), "python3": sys.executable}
    if (own := shipment.deployment.python) and Path(own).exists():
        programs[f"python{shipment.needs.python}"] = own
    for name, program in programs.items():
        (tools / name).symlink_to(Path(program).resolve())
    ours = Path(sys.prefix, "bin") if sys.prefix != sys.base_prefix else None
    path = [str(tools), *(it for it in os.get_exec_path() if Path(it) != ours)]
    return {"PATH": os.pathsep.join(path), "PYTHONPATH": "", "VIRTUAL_ENV": ""}


@contextlib.contextmanager
def _started(folder: Path, shipment: Shipment) -> Iterator[tuple[Server, dict[str, Endpoint]]]:
    with tempfile.TemporaryDirectory(prefix="servemark-") as name:
        write_files({"moved": folder}, work := Path(name))
        serve, env = ["python3", str(work / "moved/serve")], _surroundings(work, shipment)
        if subprocess.run([*serve, "--install"], cwd=work, env=os.environ | env).returncode:
            raise ServemarkError(
                "its locked requirements could not be installed; the reason is above. Check the "
                "network and the package index"
            )
        # So that a model which leans on a download in the user's cache fails here, and not later.
        env |= {"HOME": name, "XDG_CACHE_HOME": f"{name}/.cache", "HF_HOME": f"{name}/.cache"}
        wanted, log = shipment.settings()["protocols"], work / "log"
        began, limit_s = time.monotonic(), shipment.deployment.startup_timeout_s
        with supervisor.supervise([*serve, "--port=0"], work, log, env=env) as process:
            try:
                while len(urls := _announced(log)) < len(wanted):
                    if process.ended() or time.monotonic() > began + limit_s:
                        raise ServemarkError(f"it {process.ended() or 'never became ready'}")
                    time.sleep(verify.RETRY_EVERY_S)
                endpoints = {it.transport: [it] for it in urls.values()}
                yield (
                    Server(shipment.deployment, endpoints, launched_at=began, ended=process.ended),
                    urls,
                )
            except ServemarkError as error:
                raise ServemarkError(f"{error}. Its log ends:\n{process.log_tail()}") from None


def _announced(log: Path) -> dict[str, Endpoint]:
    found = re.findall(r"serves (\S+) at (\w+://[\d.]+:\d+)\n", log.read_text(errors="replace"))
    return {protocol: parse_url(url) for protocol, url in found}


def _ask(endpoint: Endpoint, workload: Workload, index: int, timeout_s: float) -> Exchange:
    """One at a time, since a batch may change the answers."""
    assert workload.judge
    reply = call(endpoint, request := workload.requests[index], timeout_s)
    if isinstance(reply, Failure):
        raise ServemarkError(f"a request over {workload.protocol} failed: {reply.cause}")
    if wrong := workload.judge(index, reply):
        raise ServemarkError(f"it answered wrongly over {workload.protocol}: {wrong}")
    return Exchange(request, reply)


def prove(folder: Path, shipment: Shipment, terms: Terms, pool: Pool) -> Proof:
    offered = shipment.settings()["protocols"]
    protocols = [it for it in offered if it != RECORDS or _fits_records(terms, pool)]
    workloads = [workload(shipment.deployment, it, terms, pool) for it in protocols]
    # An input with a gap makes the most telling sample.
    gaps = [any(missing(it).any() for it in tensors.values()) for tensors in pool.inputs]
    first, *rest = sorted(range(len(gaps)), key=lambda index: not gaps[index])
    timeout_s, exchanges = shipment.choice.basis.setup.load.timeout_s, {}
    with _checking(folder, shipment) as (server, urls):
        ready_s, checked = verify.await_ready(server, workloads[0])[0], len(workloads)
        for requests in workloads:
            ask = partial(_ask, urls[requests.protocol], requests, timeout_s=timeout_s)
            exchanges[requests.protocol] = ask(first)
            deadline = time.monotonic() + ASKING_S / len(workloads)
            for index in rest:
                if time.monotonic() < deadline:
                    ask(index)
                    checked += 1
    how = "were the reference answers" if terms.repeatable else "had the right shapes"
    return Proof(checked, ready_s, exchanges, how)


def prove_writing(folder: Path, shipment: Shipment) -> Proof:
    """A language model has no reference answers: they change with the CPU and the build."""
    asked = {"model": shipment.deployment.model_name, "max_tokens": 16, "temperature": 0}
    forms: dict[str, tuple[str, Callable[[str], dict[str, Any]]]] = {
        "openai-chat": (
            "/v1/chat/completions",
            lambda it: {"messages": [{"role": "user", "content": it}]},
        ),
        "openai-completions": ("/v1/completions", lambda it: {"prompt": f"Q: {it}\nA:"}),
    }
    timeout_s, exchanges = shipment.choice.basis.setup.load.timeout_s, {}
    with _checking(folder, shipment) as (server, urls):
        ready_s = verify.await_ready(server, language.health(shipment.health))[0]
        for protocol, question in product(shipment.protocols, QUESTIONS):
            path, prompt = forms[protocol]
            request = Request(json.dumps(asked | prompt(question)).encode(), JSON, path=path)
            requests = Workload("http", [request], protocol, judge=_unwritten)
            exchanges[protocol] = _ask(urls[protocol], requests, 0, timeout_s)
    return Proof(len(exchanges) * len(QUESTIONS), ready_s, exchanges, "were whole answers")


def _unwritten(_: int, reply: bytes) -> str | None:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        told = json.loads(reply)
        if told["choices"][0]["finish_reason"] and told["usage"]["completion_tokens"] > 1:
            return None
    return f"no answer in {reply[:200]!r}"


@contextlib.contextmanager
def _checking(folder: Path, shipment: Shipment) -> Iterator[tuple[Server, dict[str, Endpoint]]]:
    try:
        with _started(folder, shipment) as started:
            yield started
    except ServemarkError as error:
        cause = str(error).rstrip(".")
        raise ServemarkError(
            f"nothing was exported, since the server failed its check in a clean place: {cause}"
        ) from None
