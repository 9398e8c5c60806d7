"""The loader module of the pyfunc model."""

import os
import signal
import threading
import traceback
from typing import Any

from mlflow.exceptions import MlflowException

from servemark.codec import BadInputError, Tensors, nested
from servemark.guest import workers
from servemark.guest.config import Config, read


class _Model:
    def __init__(self, config: Config) -> None:
        self._predict = workers.load(config)
        self._files = [spec for spec in config.inputs if spec["dtype"] == "bytes"]
        # The server calls from many threads, which a model need not bear.
        self._turn = threading.Lock()

    def predict(self, inputs: Tensors, params: Any = None) -> dict[str, Any]:
        try:
            encoded = {spec["name"]: inputs[spec["name"]].tolist() for spec in self._files}
            inputs = {**inputs, **nested.read(encoded, self._files)}
            with self._turn:
                return {name: nested.to_lists(it) for name, it in self._predict(inputs).items()}
        except BadInputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        except Exception as error:  # MLflow would call anything else a bad request.
            traceback.print_exc()
            raise MlflowException(f"the model failed: {error!r}") from None


def _load_pyfunc(_path: str) -> _Model:
    config = read()
    try:
        return _Model(config)
    except Exception:
        if config.workers > 1:
            # uvicorn would start this worker again for ever, with the port open.
            traceback.print_exc()
            os.kill(os.getppid(), signal.SIGTERM)
        raise
