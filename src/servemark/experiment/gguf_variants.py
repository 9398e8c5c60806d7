"""Other GGUF files as variants. Only a server can run one, so each is asked alone on its own."""

import contextlib
import functools
import math
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from servemark.analysis.agreement import agreement
from servemark.catalog import variants
from servemark.catalog.models import gguf
from servemark.catalog.models.model import Model
from servemark.catalog.stacks import STACKS
from servemark.catalog.variants import remembered
from servemark.core import limits
from servemark.core.errors import InputError, ServemarkError
from servemark.core.files import check_size
from servemark.core.wire import openers
from servemark.experiment import asked, deploying, language
from servemark.experiment.options import EndpointOptions
from servemark.experiment.own_requests import PAYLOAD, at
from servemark.experiment.provisioning import Artifacts
from servemark.experiment.setups import Variant
from servemark.hosting import archive
from servemark.measure import verify
from servemark.measure.server import Server
from servemark.records.planned import Deployment
from servemark.records.variants import ORIGINAL, Fidelity

MOST_COMPARED, FEWEST_COMPARED, ANSWER_TOKENS = 32, 3, 24
COMPARING_S = 120.0
QUESTIONS = Path(__file__).with_name("llm") / "questions.jsonl"
_STACK = STACKS["llamacpp"]
_SAME_EACH_TIME = {"temperature": 0, "cache_prompt": False, "ignore_eos": None}


def _answers(
    model: Model, protocol: str, prompts: Path, count: int, seconds: float = math.inf
) -> list[bytes]:
    """To as many as there is time for. In one slot, since a batch changes the arithmetic."""
    assert model.language
    threads, found = language.usual_cores(), {}
    options = EndpointOptions(
        data=prompts,
        url=["http://127.0.0.1:0"],
        protocol=protocol,
        model_name=Deployment.model_name,
        output_tokens=str(ANSWER_TOKENS),
        verbatim=True,
        extra=_SAME_EACH_TIME,
    )
    [route], workload, load = asked.prepare(options)
    context = language.context_for([workload], model.language, 0)
    deployment = Deployment(model.name, _STACK.name, _STACK.runtimes[0], threads, 1, threads)
    deployment, every = replace(deployment, context=context), openers(workload.requests)

    def keep(index: int, reply: bytes) -> None:
        found[index] = reply

    with contextlib.ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="servemark-")))
        hosting = deploying.host(deployment, Artifacts(model, work), [protocol], work / "log")
        up = stack.enter_context(hosting)
        server = Server(deployment, up.endpoints, launched_at=up.launched_at, ended=up.ended)
        aimed = at(server, route)
        try:
            verify.await_ready(server, language.health(_STACK.health))
            for index in every[:: max(1, len(every) // MOST_COMPARED)][:count]:
                if len(found) >= FEWEST_COMPARED and time.monotonic() > up.launched_at + seconds:
                    break
                verify.ask(aimed, replace(workload, judge=keep), [index], load.timeout_s)
        except ServemarkError as error:
            said = (line for line in (up.log_tail() or "").splitlines() if "error" in line.lower())
            raise ServemarkError(f"{error}. {next(said, '')}".strip(". ")) from None
    return list(found.values())


def _fidelity(name: str, right: Sequence[bytes], given: Sequence[bytes]) -> Fidelity:
    found = agreement(list(zip(right, given, strict=True)))
    reasons = (
        f"after {it.before!r} it says {it.second!r}, not {it.first!r}" for it in found.examples
    )
    return Fidelity(
        name,
        "lossy" if found.different else "exact",
        next(reasons, None),
        found.different / found.compared,
        found.compared,
        found.different,
        measure="answers",
    )


def opened(name: str, file: str | None) -> Model:
    if not file:
        raise InputError(f"a GGUF model has no variant {name}. Give another file, as in q4=FILE.")
    return replace(gguf.from_file(Path(file)), variant=name)


def gguf_variants(
    model: Model, prompts: Path | None, names: Sequence[str], seconds: float
) -> list[Variant]:
    """The original first, whether it is named or not. One that its server refuses is given too."""
    assert model.language
    files = {name: file for name, file in variants.parse_all(names).items() if name != ORIGINAL}
    others = [opened(name, file) for name, file in files.items()]
    if not others:
        return [Variant(ORIGINAL, PAYLOAD, model, None)]
    if lacking := _STACK.lacks():
        raise InputError(f"{lacking}.")
    if prompts:
        check_size(prompts, limits.TEXT_DATA_BYTES)
    protocol, source = _STACK.protocols[not model.language.chats], prompts or QUESTIONS

    @functools.cache
    def right() -> list[bytes]:
        print(f"Comparing {', '.join(files)} with {model.name}.", file=sys.stderr)
        return _answers(model, protocol, source, MOST_COMPARED, seconds / (1 + len(others)))

    made = []
    for form in others:
        # How many prompts there is time for varies, and a resumed run needs the same verdict.
        asked_so = f"{archive.digest_of(source)} {_STACK.version()} {seconds}"
        if not (found := remembered.recall(place := remembered.place(model, form, None, asked_so))):
            expected = right()
            try:
                given = _answers(form, protocol, source, len(expected))
                remembered.keep(place, found := _fidelity(form.variant, expected, given))
            except ServemarkError as error:
                form = replace(form, failure=str(error))
                found = Fidelity(form.variant, "failed", form.failure)
        options = "--variant", f"{form.variant}={files[form.variant]}"
        made.append((form, replace(found, variant_digest=form.digest, options=options)))
    rows = max(found.rows for _, found in made)
    made.insert(0, (model, Fidelity(ORIGINAL, "exact", None, 0.0, rows, measure="answers")))
    return [
        Variant(form.variant, PAYLOAD, form, None, replace(found, generated=not prompts))
        for form, found in made
    ]
