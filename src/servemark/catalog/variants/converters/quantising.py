"""A graph's weights as int8, with a scale for each channel."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx

from servemark.catalog.variants.converters import UnconvertibleError
from servemark.codec import Tensors

_QUANTISED = {"MatMulInteger", "DequantizeLinear", "DynamicQuantizeLSTM"}
_PER_CHANNEL_OPSET = 13


def quantise(source: Path, target: Path, examples: Sequence[Tensors]) -> None:
    """Activations are scaled for each request, or with `examples` once and for all.

    ONNX Runtime's fast convolutions need the second.
    """
    import onnxruntime
    from onnxruntime import quantization

    model = onnx.load(source)
    if _has_int8(model):
        raise UnconvertibleError("it is quantised already")
    # The quantiser's inference trips over shapes that an exporter recorded for one batch size.
    del model.graph.value_info[:]
    # Seven bits: with eight, sums saturate on processors without VNNI, and answers would vary.
    common = {
        "per_channel": True,
        "reduce_range": True,
        "weight_type": quantization.QuantType.QInt8,
    }
    opset = next(it.version for it in model.opset_import if it.domain in ("", "ai.onnx"))
    if examples and opset < _PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, plain := Path(folder, "plain.onnx"))
        # Folds constants into weights, and each batch normalisation into its convolution.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = folded = str(Path(folder, "folded.onnx"))
        onnxruntime.InferenceSession(plain, options, ["CPUExecutionProvider"])
        if examples:
            reader, unsigned = _Reader(examples), quantization.QuantType.QUInt8
            quantization.quantize_static(folded, target, reader, activation_type=unsigned, **common)
        else:
            ops = ["MatMul", "Gather", "LSTM", "Attention", "EmbedLayerNormalization"]
            quantization.quantize_dynamic(folded, target, ops, **common)
    if not _has_int8(onnx.load(target)):
        raise UnconvertibleError("it has no float32 layers to quantise")


def _has_int8(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _QUANTISED for node in model.graph.node)


class _Reader:
    def __init__(self, examples: Sequence[Tensors]) -> None:
        self._left = iter(examples)

    def get_next(self) -> Tensors | None:
        return next(self._left, None)
