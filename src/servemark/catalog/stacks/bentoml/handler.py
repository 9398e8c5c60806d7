"""The service that each of BentoML's workers runs."""

import os
import signal
import traceback
from typing import Annotated, Any

import bentoml
from bentoml.exceptions import InvalidArgument
from pydantic import AfterValidator

from servemark.codec import BadInputError, Tensors, nested
from servemark.guest import batching, checks, workers
from servemark.guest.config import read

_CONFIG = read()
_CHECK = checks.checker(_CONFIG)
_BATCHING = {"batchable": True, "max_batch_size": _CONFIG.max_batch} if _CONFIG.max_batch else {}


class _Checked(dict[str, Any]):
    """BentoML runs a validator again on its own result."""


def _tensors(values: Any) -> Tensors:
    """BentoML validates a request before it joins a batch, so a bad one fails alone."""
    if isinstance(values, _Checked):
        return values
    return _Checked(_CHECK(nested.read(values, _CONFIG.inputs)))


@bentoml.service(
    workers=_CONFIG.workers, metrics={"enabled": False}, logging={"access": {"enabled": False}}
)
class Model:
    def __init__(self) -> None:
        try:
            self._predict = workers.load(_CONFIG)
        except Exception:
            # The supervisor would start this worker again for ever, with the port open.
            traceback.print_exc()
            os.kill(os.getppid(), signal.SIGTERM)
            raise

    @bentoml.api(**_BATCHING)  # type: ignore[untyped-decorator]
    def predict(self, inputs: list[Annotated[Any, AfterValidator(_tensors)]]) -> list[Any]:
        replies = []
        for answer in batching.predict_each(self._predict, inputs):
            if isinstance(answer, Exception):
                raise InvalidArgument(str(answer)) if isinstance(answer, BadInputError) else answer
            replies.append({name: nested.to_lists(array) for name, array in answer.items()})
        return replies
