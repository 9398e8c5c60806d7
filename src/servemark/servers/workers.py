"""Runs a server in several processes, among which the kernel shares one port."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable

from . import runtimes
from .config import Config

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def run(config: Config, work: Callable[[Config, runtimes.Predict], None]) -> None:
    """Forks before anything starts a thread. `work` begins with the stop signals blocked."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    loaded = multiprocessing.get_context("fork").Barrier(config.workers)
    if config.workers == 1 or any(os.fork() == 0 for _ in range(config.workers)):
        predict = runtimes.load(config)
        # Otherwise every full collection walks the libraries' objects, and shows in the tail.
        gc.freeze()
        # A worker that began to listen late would get none of the load's connections.
        loaded.wait()
        work(config, predict)
    # The stop signal goes to the whole group. A worker that fails takes the server with it.
    elif any(os.wait()[1] for _ in range(config.workers)):
        sys.exit("a worker died")
