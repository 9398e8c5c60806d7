"""The settings of a language model that we serve, where the user gives none."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import psutil

from servemark.catalog.models.model import Language
from servemark.core.blanks import Answer, Words
from servemark.core.errors import InputError
from servemark.core.wire import Request
from servemark.experiment.options import EndpointOptions
from servemark.experiment.spec import DeploymentSpec
from servemark.hosting.machine import cpu_allowance
from servemark.measure.workload import Workload

SHAPING = ("prompt_tokens", "output_tokens", "shared_prefix", "turns")
PROMPT_TOKENS, OUTPUT_TOKENS, SLOTS = 128, 64, 4
LEAST_CONTEXT, SERVED_CONTEXT = 2048, 4096
TEMPLATE_TOKENS, UNLIMITED_TOKENS, BYTES_IN_A_TOKEN = 128, 1024, 2
"""Generous guesses. English has about four bytes in a token, and code and numbers fewer."""


def usual_cores() -> int:
    """All but the generator's. A second thread on a physical core adds nothing to ggml."""
    return max(1, min(cpu_allowance() - 1, psutil.cpu_count(logical=False) or 1))


def usual_size(table: DeploymentSpec, cores: int) -> dict[str, int]:
    given = table.model_fields_set
    if "cores" not in given:
        cores = max(table.threads) if "threads" in given else usual_cores()
    usual = {"threads": cores, "workers": SLOTS}
    return {"cores": cores, **{key: it for key, it in usual.items() if key not in given}}


def usual_lengths(given: Mapping[str, Any]) -> dict[str, Any]:
    """A trace may have its own."""
    usual = {"output_tokens": OUTPUT_TOKENS}
    if not given["data"]:
        usual["prompt_tokens"] = PROMPT_TOKENS + (given["shared_prefix"] or 0)
    return {} if given["trace"] else {key: given[key] or it for key, it in usual.items()}


def prompting(options: EndpointOptions) -> tuple[str, ...]:
    given = {key: value for key in SHAPING if (value := getattr(options, key)) is not None}
    return tuple(f"--{key.replace('_', '-')}={value}" for key, value in given.items())


def _sizes(workload: Workload) -> Iterator[tuple[int, int]]:
    """Of each request with its answer: the tokens that it surely has, and that it may have."""
    outputs = [it.output for it in workload.lengths] or [None] * len(workload.requests)
    longest = max(it or UNLIMITED_TOKENS for it in outputs)
    for request, output in zip(workload.requests, outputs, strict=True):
        pieces = request.script.messages[0] if request.script else (request.body,)
        words = sum(it.count for it in pieces if isinstance(it, Words))
        text = sum(len(it) for it in pieces if isinstance(it, bytes)) // BYTES_IN_A_TOKEN
        answers = longest * (1 + sum(isinstance(it, Answer) for it in pieces))
        yield int(words + (output or 0)), int(words + text + answers + TEMPLATE_TOKENS)


def context_for(workloads: Sequence[Workload], model: Language, given: int) -> int:
    """For each slot. It is more than the model holds only if a request surely needs that."""
    sizes = [size for workload in workloads for size in _sizes(workload)]
    surely, perhaps = map(max, zip(*sizes, strict=True))
    if given and given < surely:
        raise InputError(f"a context of {given:,} cannot hold a request of {surely:,} tokens.")
    # llama.cpp rounds up to this.
    roomy = -(-max(perhaps, LEAST_CONTEXT) // 256) * 256
    return given or max(surely, min(roomy, model.context))


def health(path: str) -> Workload:
    return Workload("http", [Request(b"", method="GET", path=path)], "http")
