"""The LitAPI, and the script that serves it.

Usage: handler.py BACKLOG KEEP_ALIVE_SECONDS
"""

import os
import signal
import sys
import traceback
from typing import Any

import litserve
import orjson
from fastapi import Response

from servemark.codec import BadInputError, Tensors, nested
from servemark.guest import batching, workers
from servemark.guest.config import address, read

Outcome = Tensors | Exception
"""Errors travel as values, since one that is raised fails its whole batch."""


class Model(litserve.LitAPI):  # type: ignore[misc]
    def setup(self, device: str) -> None:
        self._config = read()
        self._predict = workers.load(self._config)

    # LitServe looks for this parameter's name. With its type, a body that is not JSON gets 422.
    def decode_request(self, request: dict[str, Any]) -> Outcome:
        try:
            return nested.read(request.get("input"), self._config.inputs)
        except BadInputError as error:
            return error

    def predict(self, given: Outcome | list[Outcome]) -> Outcome | list[Outcome]:
        batch = given if isinstance(given, list) else [given]
        good = [it for it in batch if not isinstance(it, Exception)]
        answers = iter(batching.predict_each(self._predict, good))
        outcomes = [it if isinstance(it, Exception) else next(answers) for it in batch]
        return outcomes if isinstance(given, list) else outcomes[0]

    def encode_response(self, output: Outcome) -> Response:
        body: dict[str, Any]
        if isinstance(output, BadInputError):
            status, body = 400, {"detail": str(output)}
        elif isinstance(output, Exception):
            traceback.print_exception(output)
            status, body = 500, {"detail": f"the model failed: {output!r}"}
        else:
            status, body = 200, {"output": nested.to_json(output)}
        return Response(orjson.dumps(body), status, media_type="application/json")


def main(backlog: int, keep_alive_s: int) -> None:
    config, (host, port) = read(), address("http")
    # LitServe stops its children on Ctrl-C only. SIGTERM would leave them holding the port.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    model = Model(max_batch_size=max(1, config.max_batch), batch_timeout=config.batch_wait_s)
    # The runtime puts the model on its device.
    server = litserve.LitServer(
        model, accelerator="cpu", workers_per_device=config.workers, timeout=False
    )
    server.run(
        host,
        port,
        log_level="warning",
        generate_client_file=False,
        access_log=False,
        backlog=backlog,
        timeout_keep_alive=keep_alive_s,
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
