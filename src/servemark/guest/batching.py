"""Dynamic batching: several requests, one call to the model."""

import contextlib
import queue
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import accumulate, pairwise

import numpy as np

from servemark.codec import Tensors
from servemark.guest.config import Config
from servemark.guest.runtimes import Predict


def predict_each(predict: Predict, requests: Sequence[Tensors]) -> list[Tensors | Exception]:
    """Each request's answer or error. One bad request does not fail the others in its batch."""
    if len(requests) > 1:
        with contextlib.suppress(Exception):
            return [*_together(predict, requests)]
    answers: list[Tensors | Exception] = []
    for tensors in requests:
        try:
            answers.append(predict(tensors))
        except Exception as error:
            answers.append(error)
    return answers


def _together(predict: Predict, requests: Sequence[Tensors]) -> list[Tensors]:
    """Raises if the requests differ in anything but their number of rows."""
    counts = []
    for tensors in requests:
        [count] = {len(array) for array in tensors.values()}
        counts.append(count)
    names = {name for tensors in requests for name in tensors}
    outputs = predict({n: np.concatenate([r[n] for r in requests], casting="no") for n in names})
    if any(len(array) != sum(counts) for array in outputs.values()):
        raise ValueError("the model does not answer row by row")
    edges = pairwise(accumulate(counts, initial=0))
    return [{name: array[a:b] for name, array in outputs.items()} for a, b in edges]


class Batcher:
    """A batch leaves when it is full, or when its oldest request has waited long enough."""

    def __init__(self, config: Config, predict: Predict) -> None:
        self._config, self._predict = config, predict
        self._waiting: queue.SimpleQueue[tuple[float, Tensors, Future[Tensors]]]
        self._waiting = queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, tensors: Tensors) -> Future[Tensors]:
        future: Future[Tensors] = Future()
        # From here on it cannot be cancelled, so setting its result cannot fail.
        future.set_running_or_notify_cancel()
        self._waiting.put((time.monotonic(), tensors, future))
        return future

    def wait_for(self, tensors: Tensors) -> Tensors:
        return self.submit(tensors).result()

    def _serve(self) -> None:
        while True:
            batch = [self._waiting.get()]
            due = batch[0][0] + self._config.batch_wait_s
            with contextlib.suppress(queue.Empty):
                while len(batch) < self._config.max_batch:
                    batch.append(self._waiting.get(timeout=max(0, due - time.monotonic())))
            _, requests, futures = zip(*batch, strict=True)
            for future, answer in zip(futures, predict_each(self._predict, requests), strict=True):
                if isinstance(answer, Exception):
                    future.set_exception(answer)
                else:
                    future.set_result(answer)
