"""What runs in each of TorchServe's workers."""

import logging
import os
import signal
import time
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from ts.utils.util import PredictionException

from servemark.codec import BadInputError, oip_wire
from servemark.guest import batching, oip, workers
from servemark.guest.config import read


class Handler:
    def initialize(self, context: Any) -> None:
        self._config = read()
        try:
            self._predict = workers.load(self._config)
        except Exception:
            # TorchServe would start this worker again for ever, and report itself healthy.
            traceback.print_exc()
            time.sleep(0.5)  # For the frontend to copy that into its log.
            os.killpg(0, signal.SIGTERM)
        # At its default level a worker logs each request.
        logging.getLogger().setLevel(logging.WARNING)

    def _call(self, row: Mapping[str, Any]) -> oip.RestCall:
        # TorchServe has parsed a JSON body already, and gRPC has no header for the JSON's length.
        body = row.get("body")
        try:
            length = oip_wire.json_length(body) if isinstance(body, bytes | bytearray) else None
        except oip.MALFORMED as error:
            raise oip.malformed(error) from None
        return oip.RestCall(self._config, body, length)

    def handle(self, rows: Sequence[Mapping[str, Any]], context: Any) -> list[bytes]:
        calls: dict[int, oip.RestCall] = {}
        errors: dict[int, Exception] = {}
        replies = [b""] * len(rows)
        for index, row in enumerate(rows):
            try:
                calls[index] = self._call(row)
            except BadInputError as error:
                errors[index] = error
        answers = batching.predict_each(self._predict, [call.inputs for call in calls.values()])
        for (index, call), answer in zip(calls.items(), answers, strict=True):
            try:
                if isinstance(answer, Exception):
                    raise answer
                replies[index], _ = call.reply(answer)
            except Exception as error:  # The model may raise anything.
                errors[index] = error
        for index, failure in errors.items():
            bad = isinstance(failure, BadInputError)
            status, text = (400, str(failure)) if bad else (500, f"the model failed: {failure!r}")
            # Only this reaches a gRPC client as a status, but it fails the whole batch.
            if len(errors) == len(rows):
                raise PredictionException(text, status)
            context.set_response_status(status, "Failed", index)
            replies[index] = orjson.dumps({"error": text})
        return replies
