"""Runs a server in several processes, among which the kernel shares one port."""

import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from servemark.guest import runtimes
from servemark.guest.config import Config

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def load(config: Config) -> runtimes.Predict:
    """Returns once every worker has loaded the model, so the first answer means all are ready."""
    predict = runtimes.load(config)
    # Otherwise every full collection walks the libraries' objects, and shows in the tail.
    gc.freeze()
    scratch = Path(os.environ["SERVEMARK_SCRATCH"])
    (scratch / f"loaded.{os.getpid()}").touch()
    while len(list(scratch.glob("loaded.*"))) < config.workers:
        time.sleep(0.005)
    return predict


def run(config: Config, work: Callable[[Config, runtimes.Predict], None]) -> None:
    """Forks before anything starts a thread. `work` begins with the stop signals blocked."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    if config.workers == 1 or any(os.fork() == 0 for _ in range(config.workers)):
        work(config, load(config))
    # The stop signal goes to the whole group. A worker that fails takes the server with it.
    elif any(os.wait()[1] for _ in range(config.workers)):
        sys.exit("a worker died")
