"""What runs in each instance of Triton's Python backend."""

import base64
import gc
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import triton_python_backend_utils as backend

from servemark.codec import BadInputError, Tensors, oip_wire
from servemark.guest import batching, oip, runtimes
from servemark.guest.config import read


class TritonPythonModel:
    def initialize(self, arguments: Any) -> None:
        self._config = read()
        self._predict = runtimes.load(self._config)
        gc.freeze()

    def _in_base64(self, request: Any) -> bool:
        carries_files = self._config.files or self._config.files_out
        return bool(carries_files and orjson.loads(request.parameters() or "{}").get("base64"))

    def _inputs(self, request: Any) -> Tensors:
        tensors = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        for name, array in tensors.items():
            if array.dtype == object:
                file, items = name in self._config.files, array.ravel().tolist()
                if file and self._in_base64(request):
                    items = [base64.b64decode(item, validate=True) for item in items]
                tensors[name] = oip_wire.of_strings(items, array.shape, file)
        return tensors

    def _reply(self, request: Any, answer: Tensors | Exception) -> Any:
        if isinstance(answer, BadInputError):
            error = backend.TritonError(str(answer), backend.TritonError.INVALID_ARG)
            return backend.InferenceResponse(error=error)
        if isinstance(answer, Exception):
            error = backend.TritonError(f"the model failed: {answer!r}")
            return backend.InferenceResponse(error=error)
        outputs = []
        for name, array in answer.items():
            if array.dtype.kind in "OUS":
                items = oip_wire.as_bytes(array)
                if name in self._config.files_out and self._in_base64(request):
                    items = [base64.b64encode(item) for item in items]
                array = np.array(items, dtype=object).reshape(array.shape)
            outputs.append(backend.Tensor(name, array))
        return backend.InferenceResponse(outputs)

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        answers: dict[int, Tensors | Exception] = {}
        readable = {}
        for index, request in enumerate(requests):
            try:
                readable[index] = self._inputs(request)
            except oip.MALFORMED as error:
                answers[index] = oip.malformed(error)
        found = batching.predict_each(self._predict, list(readable.values()))
        answers.update(zip(readable, found, strict=True))
        return [self._reply(request, answers[index]) for index, request in enumerate(requests)]
