"""A real Dask scheduler and workers, each a process of its own."""

import contextlib
import os
import subprocess
import sys

from distributed import Client

from servemark.hosting.ports import free_ports
from support import cli

DASK = [sys.executable, "-m", "dask"]


@contextlib.contextmanager
def process(*argv, **env):
    with subprocess.Popen(argv, env=os.environ | env, stderr=subprocess.DEVNULL) as started:
        try:
            yield started
        finally:
            started.kill()


def worker(scheduler, host="127.0.0.1", inside=(), **env):
    options = ("--host", host, "--nthreads", "1", "--no-nanny", "--no-dashboard")
    return process(
        *inside, *DASK, "worker", scheduler, *options, "--dashboard-address", f"{host}:0", **env
    )


@contextlib.contextmanager
def scheduler_on(host):
    [port] = free_ports(1)
    options = (
        "--host",
        host,
        "--port",
        str(port),
        "--no-dashboard",
        "--dashboard-address",
        f"{host}:0",
    )
    with process(*DASK, "scheduler", *options):
        yield f"tcp://{host}:{port}"


def await_workers(scheduler, count):
    with Client(scheduler, timeout=60, set_as_default=False) as client:
        cli.eventually(lambda: len(client.nthreads()) == count)
