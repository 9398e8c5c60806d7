"""The custom runtime that MLServer loads."""

import base64
import gc
from typing import Any

from mlserver import MLModel
from mlserver.errors import MLServerError
from mlserver.types import InferenceResponse, ResponseOutput

from servemark.codec import BadInputError, oip_wire
from servemark.guest import oip, runtimes
from servemark.guest.config import read


class Runtime(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self._config = read()
        self._predict = runtimes.load(self._config)
        gc.freeze()
        return True

    def _array(self, tensor: Any) -> oip_wire.Array:
        # MLServer hands over a list: from JSON it holds text, and from gRPC bytes.
        values, file = tensor.data.root, tensor.name in self._config.files
        kind = getattr(tensor.datatype, "value", tensor.datatype)
        if kind == "BYTES" and values and isinstance(values[0], bytes):
            return oip_wire.of_strings(values, tensor.shape, file)
        return oip_wire.from_values(values, kind, tensor.shape, file)

    def _output(self, name: str, array: oip_wire.Array, in_base64: bool) -> Any:
        values = array.ravel().tolist()
        if in_base64 and name in self._config.files_out:
            values = [base64.b64encode(value).decode() for value in values]
        kind = oip_wire.datatype(array)
        return ResponseOutput(name=name, datatype=kind, shape=list(array.shape), data=values)

    async def predict(self, payload: Any) -> Any:
        try:
            inputs = {tensor.name: self._array(tensor) for tensor in payload.inputs}
        except oip.MALFORMED as error:
            raise MLServerError(str(oip.malformed(error)), 400) from None
        try:
            answer = self._predict(inputs)
        except BadInputError as error:
            raise MLServerError(str(error), 400) from None
        except Exception as error:  # The model may raise anything.
            raise MLServerError(f"the model failed: {error!r}", 500) from error
        in_base64 = getattr(payload.parameters, "base64", False)
        outputs = [self._output(name, array, in_base64) for name, array in answer.items()]
        return InferenceResponse(model_name=self.name, outputs=outputs)
