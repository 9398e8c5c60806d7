"""`tonic` with linfa. Python starts the Rust server and waits; it touches no request."""

import json
import signal
from pathlib import Path

from servemark._native import TonicServer
from servemark.guest.config import GRACE_S, address, read


def main() -> None:
    config, stop_signals = read(), {signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
    centroids = json.loads(Path(config.artifact).read_text())["centroids"]
    server = TonicServer(
        centroids, address("any"), config.workers, config.max_message_bytes, GRACE_S
    )
    signal.sigwait(stop_signals)
    server.stop()


if __name__ == "__main__":
    main()
