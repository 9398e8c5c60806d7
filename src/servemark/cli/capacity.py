"""`capacity`."""

import json
import sys
from typing import Annotated

from typer import Exit, Option

from servemark.cli import target as option
from servemark.core.errors import InputError


def capacity(
    urls: option.Urls,
    slo: Annotated[str, Option(metavar="OBJECTIVE", help="As in 'p99<50ms'.")],
    error_budget: Annotated[
        str, Option(metavar="SHARE", help="That may fail or go unsent.")
    ] = "0.1%",
    duration: Annotated[str, Option(metavar="TIME", help="The least that a probe lasts.")] = "5s",
    warmup: Annotated[str, Option(metavar="TIME", help="Unmeasured load first.")] = "1s",
    body: option.Body = None,
    expect: option.Expect = None,
    method: option.Method = None,
    header: option.Header = None,
    protocol: option.Protocol = None,
    model_name: option.ModelName = None,
    model: option.Model = None,
    data: option.Data = None,
    batch: option.Batch = 1,
    timeout: option.Timeout = "20s",
    connections: option.Connections = None,
    threads: option.Threads = 1,
    seed: option.Seed = 0,
    cacert: option.CaCert = None,
    cert: option.Cert = None,
    key: option.Key = None,
    insecure: option.Insecure = False,
    scheduler: option.Scheduler = None,
    out: option.Out = None,
    as_json: option.Json = False,
) -> None:
    """Find the highest rate at which a running endpoint meets a latency objective."""
    from servemark.core.objective import parse_slo
    from servemark.core.wire import Tls
    from servemark.loading import session
    from servemark.loading.shape import make_load
    from servemark.loading.target import Target, prepare
    from servemark.report import export, load_view
    from servemark.report.console import console

    goal = parse_slo(slo, error_budget)
    base = make_load(
        duration=duration,
        warmup=warmup,
        timeout=timeout,
        connections=connections,
        threads=threads,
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
    found, confirmed = session.find_capacity(
        prepare(target),
        base,
        goal,
        out,
        scheduler,
        lambda probe: print(load_view.describe_probe(probe, goal), file=sys.stderr),
    )
    if as_json:
        print(json.dumps(export.capacity(found, goal, confirmed.measurements), indent=2))
    else:
        if found.rps:
            load_view.show_shares(
                confirmed.measurements, found.probes[-1].load, console(stderr=True)
            )
        print(found.note)
    if confirmed.unstored:
        raise InputError(confirmed.unstored)
    raise Exit(0 if found.rps else 1)
