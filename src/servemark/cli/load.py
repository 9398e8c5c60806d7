"""`load`."""

import json
import shlex
import sys
from typing import Annotated

from typer import Exit, Option

from servemark.cli import target as option
from servemark.core.errors import InputError, ServemarkError


def load(
    urls: option.Urls,
    body: option.Body = None,
    expect: option.Expect = None,
    method: option.Method = None,
    header: option.Header = None,
    protocol: option.Protocol = None,
    model_name: option.ModelName = None,
    model: option.Model = None,
    data: option.Data = None,
    batch: option.Batch = 1,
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
    timeout: option.Timeout = "20s",
    connections: option.Connections = None,
    threads: option.Threads = 1,
    seed: option.Seed = 0,
    cacert: option.CaCert = None,
    cert: option.Cert = None,
    key: option.Key = None,
    insecure: option.Insecure = False,
    pid: Annotated[int | None, Option(help="Record this local server's CPU and memory.")] = None,
    prometheus: Annotated[
        str | None, Option(metavar="URL", help="Or take them from its metrics.")
    ] = None,
    scheduler: option.Scheduler = None,
    out: option.Out = None,
    as_json: option.Json = False,
) -> None:
    """Load a running endpoint, over REST or gRPC."""
    from servemark.analysis.summary import summarise
    from servemark.core.measurement import Measurement
    from servemark.core.wire import Tls
    from servemark.generator.job import UnreachableError
    from servemark.loading import session
    from servemark.loading.shape import make_load
    from servemark.loading.target import Target, prepare
    from servemark.report import load_view
    from servemark.report.console import console
    from servemark.runner import usage

    shape = make_load(
        concurrency=concurrency,
        rate=rate,
        arrivals=arrivals,
        duration=duration,
        requests=requests,
        warmup=warmup,
        timeout=timeout,
        connections=connections,
        threads=threads,
        max_in_flight=max_in_flight,
        seed=seed,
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
    sampler = usage.of_running(pid, prometheus, tls)
    try:
        outcome = session.run_load(prepare(target), shape, out, scheduler, sampler, quiet=False)
    except UnreachableError as error:
        if as_json:
            nothing = Measurement(error.url, incomplete=str(error))
            print(json.dumps(summarise([nothing], shape), indent=2))
        raise
    if as_json:
        print(json.dumps(summarise(outcome.measurements, shape, outcome.usage), indent=2))
    else:
        load_view.show(outcome.measurements, shape, outcome.usage, console())
    if outcome.unstored:
        raise InputError(outcome.unstored)
    if out and not outcome.failure:
        print(f"Stored. For the report: servemark report {shlex.quote(str(out))}", file=sys.stderr)
    if outcome.interrupted:
        raise Exit(130)
    if outcome.failure:
        raise ServemarkError(f"{outcome.failure.rstrip('.')}.")
