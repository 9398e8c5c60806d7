"""The options that several commands share."""

import sys
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from servemark.experiment.options import EndpointOptions

Command = TypeVar("Command", bound=Callable[..., None])

Urls = Annotated[
    list[str],
    Argument(metavar="URL...", help="http, https, grpc or grpcs. Several share the load."),
]
PredictWith = Annotated[
    str | None,
    Option(
        metavar="METHOD",
        help="predict_proba, decision_function, transform or score_samples. [default: predict]",
    ),
]
Python = Annotated[
    str | None,
    Option(metavar="PATH", help="Run the model on this interpreter. Nothing is installed into it."),
]
Requirements = Annotated[
    list[str] | None,
    Option(help="A package or requirements file that the model needs. Repeatable."),
]
Variants = Annotated[
    list[str] | None,
    Option(
        "--variant",
        metavar="V",
        help="original, onnx, onnx-int8, or your own as NAME=FILE. Repeatable.",
    ),
]
Labels = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The data's right answers, by which each variant is scored."),
]
PromptTokens = Annotated[
    str | None,
    Option(metavar="N", help="Make up prompts of this length, or of 100..400 or 200~50."),
]
OutputTokens = Annotated[
    str | None, Option(metavar="N", help="Ask for answers of this length, or of 50..200.")
]
SharedPrefix = Annotated[
    int | None, Option(metavar="N", help="So many tokens begin every prompt alike.")
]
Turns = Annotated[int | None, Option(metavar="N", help="Hold conversations of so many turns.")]
Slo = Annotated[
    str | None,
    Option(metavar="OBJECTIVE", help="As in 'p99<50ms' or 'ttft.p99<500ms,tpot.p99<50ms'."),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Generate the load on this Dask cluster.")
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="Store the run, for `report` and `compare`.")
]


def requests(
    body: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A request body, or a folder of them. Repeatable; cycled."),
    ] = None,
    bodies: Annotated[
        Path | None, Option(metavar="FILE", help="JSONL: a body, or a whole request, on each line.")
    ] = None,
    form: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A multipart field; NAME=@FILE or @FOLDER. Repeatable."),
    ] = None,
    expect: Annotated[
        Path | None, Option(metavar="FILE", help="The right reply. JSON compares by value.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(metavar="FIELD", help="Leave this field of a reply unjudged. Repeatable."),
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(help="How far a float in a reply may be off, as in 1e-6; relative above 1."),
    ] = None,
    method: Annotated[str | None, Option(help="By default POST with a body, GET without.")] = None,
    headers: Annotated[
        list[str] | None, Option("--header", "-H", metavar="K:V", help="Repeatable. Never stored.")
    ] = None,
    protocol: Annotated[
        str | None, Option(help="Call a model server in this protocol, such as openai-chat.")
    ] = None,
    model_name: Annotated[str | None, Option(help="The model's name on that server.")] = None,
    model: Annotated[
        str | None, Option(metavar="FILE", help="Check its replies against this model.")
    ] = None,
    predict_with: PredictWith = None,
    requirements: Requirements = None,
    python: Python = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="Inputs or prompts; otherwise random ones.")
    ] = None,
    batch: Annotated[int, Option(help="Rows in each of its requests.")] = 1,
    stream: Annotated[
        bool | None, Option(help="Time each event of a reply. LLM protocols do by default.")
    ] = None,
    silence: Annotated[
        str | None, Option(metavar="TIME", help="The longest wait for an event. [default: 60s]")
    ] = None,
    prompt_tokens: PromptTokens = None,
    output_tokens: OutputTokens = None,
    shared_prefix: SharedPrefix = None,
    turns: Turns = None,
    verbatim: Annotated[
        bool, Option("--verbatim", help="Send --data's prompts unchanged, though a cache has them.")
    ] = False,
    extra: Annotated[
        str | None, Option(metavar="JSON", help="More fields for each request to an LLM.")
    ] = None,
) -> None:
    """What to send, and how to judge the replies."""


def traffic(
    concurrency: Annotated[
        int | None,
        Option("--concurrency", "-c", help="Closed loop: requests in flight. [default: 64]"),
    ] = None,
    rate: Annotated[list[float] | None, Option(help="Open loop: requests per second.")] = None,
    stage: Annotated[
        list[str] | None,
        Option(metavar="RATE:TIME", help="A step, 50:10s, or a ramp, 50..200:1m. Repeatable."),
    ] = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Replay the times in a CSV, JSONL or nginx log.")
    ] = None,
    speed: Annotated[float | None, Option(help="Replay it so many times faster.")] = None,
    arrivals: Annotated[str | None, Option(help="constant (the default) or poisson.")] = None,
    max_in_flight: Annotated[
        int | None, Option(help="The open loop's cap. [default: 1024]")
    ] = None,
    duration: Annotated[str | None, Option(metavar="TIME", help="[default: 10s]")] = None,
    requests: Annotated[
        int | None, Option("--requests", "-n", help="Send exactly this many.")
    ] = None,
    warmup: Annotated[str | None, Option(metavar="TIME", help="Unmeasured load first.")] = None,
) -> None:
    """How hard, and for how long."""


def connection(
    timeout: Annotated[
        str | None, Option(metavar="TIME", help="For each request. [default: 20s; a stream, 10m]")
    ] = None,
    connections: Annotated[
        int | None, Option(help="By default one per request in flight, or 4 over HTTP/2.")
    ] = None,
    http2: Annotated[bool, Option("--http2", help="REST over HTTP/2.")] = False,
    threads: Annotated[int, Option(help="Generator threads.")] = 1,
    seed: Annotated[int, Option(help="For Poisson arrivals.")] = 0,
    cacert: Annotated[
        Path | None, Option(metavar="FILE", help="Trust this CA or certificate, in PEM.")
    ] = None,
    cert: Annotated[
        Path | None, Option(metavar="FILE", help="A client certificate, in PEM.")
    ] = None,
    key: Annotated[Path | None, Option(metavar="FILE", help="Its private key, in PEM.")] = None,
    insecure: Annotated[
        bool, Option("--insecure", help="Do not verify the server's certificate.")
    ] = False,
    scheduler: Scheduler = None,
) -> None:
    """How the requests get there."""


def taking(*groups: Callable[..., None]) -> Callable[[Command], Command]:
    """Gives a command the options of these groups, which it takes as `**given`."""

    def decorate(command: Command) -> Command:
        url, *own = (
            it for it in signature(command).parameters.values() if it.kind != it.VAR_KEYWORD
        )
        shared = [it for group in groups for it in signature(group).parameters.values()]
        every = [it.replace(kind=Parameter.KEYWORD_ONLY) for it in (url, *shared, *own)]
        vars(command)["__signature__"] = Signature(every)
        command.__annotations__ = {it.name: it.annotation for it in every}
        return command

    return decorate


def options(given: Mapping[str, Any]) -> EndpointOptions:
    *earlier, rate = given.get("rate") or [None]
    if earlier:
        steps = " ".join(f"--stage {it:g}:10s" for it in (*earlier, rate))
        print(
            f"warning: only the last --rate counts. For one rate after another: {steps}",
            file=sys.stderr,
        )
    return EndpointOptions.of({**given, "rate": rate})
