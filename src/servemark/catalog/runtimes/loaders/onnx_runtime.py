"""The `onnxruntime` runtime.

Any other server of ONNX files must keep the same three conventions:

- A graph has no missing text. A null becomes its input's `filler`, which is the empty text unless
  that is a value. So does the empty text where the input has `gaps` and not `keeps_blanks`.
  A missing number is NaN.
- ONNX Runtime's `InvalidArgument` is the caller's fault.
- A converted graph refuses a row by failing so in a node named `refuses: REASON #NUMBER`. The
  library's message quotes that name, and the caller is told the reason alone.
"""

import ctypes
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from servemark.catalog.runtimes.loaders import text
from servemark.codec import BadInputError, Tensors
from servemark.guest.config import Config
from servemark.guest.loaded import Loaded

_TYPES = {"float": "float32", "double": "float64", "string": "str", "bfloat16": "float32"}
_BFLOAT16, _BFLOAT16_NUMBER = "tensor(bfloat16)", 16
_REFUSAL = re.compile(r"Name:'refuses: (.*) #\d+'", re.DOTALL)


def load(config: Config) -> Loaded:
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

    session = _session(config)
    names = [output.name for output in session.get_outputs()]
    coarse = any(it.type == _BFLOAT16 for it in (*session.get_inputs(), *session.get_outputs()))
    run = _with_bfloat16(session) if coarse else session.run

    def call(tensors: Tensors) -> Any:
        try:
            return dict(zip(names, map(_unzipped, run(names, tensors)), strict=True))
        except InvalidArgument as error:
            refusal = _REFUSAL.search(str(error))
            raise BadInputError(refusal[1] if refusal else str(error)) from None

    inputs = list(map(_spec, session.get_inputs()))
    if recipe := config.options.get("text"):
        tokenizer = Path(recipe["tokenizer"]).read_text(encoding="utf-8-sig")
        return text.around(call, inputs, tokenizer, recipe, config.device != "cpu")
    return Loaded(_filling(call, config), lambda: {"inputs": inputs, "coarse": coarse})


def _filling(call: Callable[[Tensors], Any], config: Config) -> Callable[[Tensors], Any]:
    """The checker has already filled the inputs that take no gaps."""
    fillers = {
        spec["name"]: spec.get("filler", "")
        for spec in config.inputs
        if spec["dtype"] == "str" and spec.get("gaps")
    }

    def filled(tensors: Tensors) -> Any:
        whole = dict(tensors)
        for name, filler in fillers.items():
            items = [filler if it is None else it for it in whole[name].flat]
            whole[name] = np.array(items, object).reshape(whole[name].shape)
        return call(whole)

    return filled if fillers else call


def _session(config: Config) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = config.threads
    options.inter_op_num_threads = 1
    provider = f"{config.device.upper()}ExecutionProvider"
    no_gpu = RuntimeError(
        'device is "cuda", but ONNX Runtime cannot use a GPU here. Check nvidia-smi and that '
        'onnxruntime-gpu is installed, or set device = "cpu".'
    )
    if config.device == "cuda":
        if provider not in onnxruntime.get_available_providers():
            raise no_gpu
        if hasattr(onnxruntime, "preload_dlls"):  # Since 1.21.
            onnxruntime.preload_dlls()
    session = onnxruntime.InferenceSession(config.artifact, options, [provider])
    # Both as it loads and as it runs, the library would go over to the CPU with only a warning.
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise no_gpu
    return session


def _spec(tensor: Any) -> dict[str, Any]:
    kind = tensor.type.removeprefix("tensor(").removesuffix(")")
    shape = [size if isinstance(size, int) and size > 0 else -1 for size in tensor.shape]
    return {"name": tensor.name, "dtype": _TYPES.get(kind, kind), "shape": shape}


def _unzipped(output: Any) -> Any:
    """ZipMap gives each row as a mapping from class to probability, which no protocol carries."""
    if isinstance(output, list) and output and isinstance(output[0], dict):
        return np.array([list(row.values()) for row in output], np.float32)
    return output


def _with_bfloat16(session: Any) -> Callable[[Sequence[str], Tensors], list[Any]]:
    """NumPy has no such type. It is the upper half of a float32, and is served as one."""
    from onnxruntime import OrtValue

    halved = {it.name for it in session.get_inputs() if it.type == _BFLOAT16}

    def widened(value: Any) -> Any:
        if value.data_type() != _BFLOAT16:
            return value.numpy()
        raw = ctypes.string_at(value.data_ptr(), 2 * int(np.prod(value.shape())))
        bits = np.frombuffer(raw, np.uint16).astype(np.uint32) << 16
        return bits.view(np.float32).reshape(value.shape())

    def run(names: Sequence[str], tensors: Tensors) -> list[Any]:
        bits = {name: tensors[name].view(np.uint32) for name in halved}
        # To the nearest, and ties to even.
        rounded = {
            n: ((b + 0x7FFF + (b >> 16 & 1)) >> 16).astype(np.uint16) for n, b in bits.items()
        }
        values = {
            name: OrtValue.ortvalue_from_numpy_with_onnx_type(rounded[name], _BFLOAT16_NUMBER)
            if name in halved
            else OrtValue.ortvalue_from_numpy(array)
            for name, array in tensors.items()
        }
        return list(map(widened, session.run_with_ort_values(names, values)))

    return run
