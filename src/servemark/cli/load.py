"""`load`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from servemark.core.errors import ServemarkError

Urls = Annotated[
    list[str],
    Argument(metavar="URL...", help="http, https, grpc or grpcs. Several share the load."),
]
Body = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE", help="A request body, or a folder of them. Repeatable; they are cycled."
    ),
]
Expect = Annotated[
    Path | None, Option(metavar="FILE", help="The right reply. JSON compares by value.")
]
Method = Annotated[str | None, Option(help="By default POST with a body, GET without.")]
Header = Annotated[
    list[str] | None, Option("--header", "-H", metavar="K:V", help="Repeatable. Never stored.")
]
Protocol = Annotated[str | None, Option(help="Call a model server in this protocol.")]
ModelName = Annotated[str | None, Option(help="The model's name on that server.")]
Model = Annotated[str | None, Option(metavar="FILE", help="Check its replies against this model.")]
Data = Annotated[Path | None, Option(metavar="FILE", help="Inputs for it; otherwise random ones.")]
Batch = Annotated[int, Option(help="Rows in each of its requests.")]
Timeout = Annotated[str, Option(metavar="TIME", help="For each request.")]
Connections = Annotated[
    int | None, Option(help="By default one per request in flight for HTTP, and 4 for gRPC.")
]
Threads = Annotated[int, Option(help="Generator threads.")]
Seed = Annotated[int, Option(help="For Poisson arrivals.")]
CaCert = Annotated[Path | None, Option(metavar="FILE", help="Trust this CA, in PEM.")]
Cert = Annotated[Path | None, Option(metavar="FILE", help="A client certificate, in PEM.")]
Key = Annotated[Path | None, Option(metavar="FILE", help="Its private key, in PEM.")]
Insecure = Annotated[bool, Option("--insecure", help="Do not verify the server's certificate.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def load(
    urls: Urls,
    body: Body = None,
    expect: Expect = None,
    method: Method = None,
    header: Header = None,
    protocol: Protocol = None,
    model_name: ModelName = None,
    model: Model = None,
    data: Data = None,
    batch: Batch = 1,
    concurrency: Annotated[
        int | None,
        Option("--concurrency", "-c", help="Closed loop: requests in flight. [default: 64]"),
    ] = None,
    rate: Annotated[float | None, Option(help="Open loop: requests per second.")] = None,
    arrivals: Annotated[str | None, Option(help="constant (the default) or poisson.")] = None,
    max_in_flight: Annotated[
        int | None, Option(help="The open loop's cap. [default: 1024]")
    ] = None,
    duration: Annotated[str | None, Option(metavar="TIME", help="[default: 10s]")] = None,
    requests: Annotated[
        int | None, Option("--requests", "-n", help="Send exactly this many.")
    ] = None,
    warmup: Annotated[str, Option(metavar="TIME", help="Unmeasured load first.")] = "0s",
    timeout: Timeout = "20s",
    connections: Connections = None,
    threads: Threads = 1,
    seed: Seed = 0,
    cacert: CaCert = None,
    cert: Cert = None,
    key: Key = None,
    insecure: Insecure = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Store the run, for `report`.")] = None,
    as_json: Json = False,
) -> None:
    """Load a running endpoint, over REST or gRPC."""
    from servemark.analysis.summary import summarise
    from servemark.core.measurement import Measurement
    from servemark.core.wire import Tls
    from servemark.generator.plan import UnreachableError
    from servemark.loading import session
    from servemark.loading.target import Target, prepare
    from servemark.report import load_view
    from servemark.report.console import console

    shape = session.make_load(
        *(concurrency, rate, arrivals, duration, requests, warmup, timeout),
        *(connections, threads, max_in_flight, seed),
    )
    tls = Tls(cacert, cert, key, verify=not insecure)
    target = Target(
        urls,
        body or (),
        expect,
        method,
        header or (),
        tls,
        protocol,
        model_name,
        model,
        data,
        batch,
    )
    try:
        outcome = session.run_load(prepare(target), shape, out, quiet=False)
    except UnreachableError as error:
        if as_json:
            nothing = Measurement(error.url, incomplete=str(error))
            print(json.dumps(summarise([nothing], shape), indent=2))
        raise
    if as_json:
        print(json.dumps(summarise(outcome.measurements, shape), indent=2))
    else:
        load_view.show(outcome.measurements, shape, console())
    if out:
        print(f"Stored. For the report: servemark report {out}", file=sys.stderr)
    if outcome.interrupted:
        raise Exit(130)
    if outcome.failure:
        raise ServemarkError(f"{outcome.failure.rstrip('.')}.")
