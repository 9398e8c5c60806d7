"""Any other step of scikit-learn, converted by skl2onnx and set into the graph."""

import copy
from typing import Any

import numpy as np
import onnx

from servemark.catalog.runtimes.loaders import hints
from servemark.catalog.variants.converters import UnconvertibleError
from servemark.catalog.variants.converters.frames import Frame, checked
from servemark.catalog.variants.converters.graph import ML, OPSET, Graph

_OUTPUTS = {
    "predict_proba": ("probabilities",),
    "decision_function": ("scores", "probabilities"),
    "score_samples": ("score_samples",),
    "transform": ("scores", "variable"),
    "predict": ("label", "variable"),
}
"""What skl2onnx may call the answer of each method."""


def transform(graph: Graph, step: Any, frame: Frame) -> Frame:
    tensor, example = _set_in(graph, step, frame, "transform")
    is_sparse = hasattr(step, "vocabulary_") or frame.sparse
    return Frame.of(graph.cast(tensor), example.shape[1], is_sparse)


def answer(graph: Graph, estimator: Any, frame: Frame, method: str) -> str:
    tensor, example = _set_in(graph, estimator, frame, method)
    if example.dtype.kind != "f":
        return tensor
    if method == "decision_function" and example.size == 2 == len(estimator.classes_):
        tensor = graph.add("Gather", tensor, [1], axis=1)
    return graph.add("Flatten", graph.cast(tensor))


def _set_in(graph: Graph, step: Any, frame: Frame, method: str) -> tuple[str, Any]:
    """The tensor of its answer, and the answer for one row."""
    name = type(step).__name__
    if not type(step).__module__.startswith("sklearn."):
        raise UnconvertibleError(f"no converter knows {name}, which is not scikit-learn's own")
    is_text = hasattr(step, "vocabulary_")
    # Trees take float32, and skl2onnx rounds their thresholds to suit.
    has_trees = any(hasattr(part, "tree_") for part in hints.parts(step))
    source = frame.columns[0].tensor if is_text else checked(graph, frame, step)
    for dtype in ["object"] if is_text else ["float32"] if has_trees else ["float64", "float32"]:
        row = np.array(["text"], object) if is_text else np.ones((1, frame.width), dtype)
        try:
            model, output, example = _converted(step, row, method)
            break
        except Exception as error:  # It has no error of its own for most of what it lacks.
            said = " ".join(str(error).split()).partition(". ")[0][:200]
            cause = (
                "" if type(error).__name__.startswith("Missing") else f" ({said or repr(error)})"
            )
            failure = f"neither servemark nor skl2onnx can convert {name}{cause}"
    else:
        raise UnconvertibleError(failure)
    prefix = graph.name(name) + " "
    part = onnx.compose.add_prefix(model, prefix, rename_functions=False).graph
    graph.functions |= {(it.domain, it.name): it for it in model.functions}
    graph.add("Identity", graph.cast(source, dtype) if dtype == "float32" else source)
    graph.proto.node[-1].output[0] = part.input[0].name
    graph.proto.node.extend(part.node)
    graph.proto.initializer.extend(part.initializer)
    for opset in model.opset_import:
        graph.opsets.setdefault(opset.domain, opset.version)
    return prefix + output, example


def _converted(step: Any, row: Any, method: str) -> tuple[onnx.ModelProto, str, Any]:
    import onnxruntime
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.base import is_classifier, is_regressor

    if method == "transform" and (is_classifier(step) or is_regressor(step)):
        raise UnconvertibleError("only its predictions convert")
    if getattr(getattr(step, "classes_", None), "dtype", None) == np.bool_:
        # Some of its converters take any class that is no number for text.
        step = copy.copy(step)
        vars(step)["classes_"] = step.classes_.astype(np.int64)
    options: dict[str, Any] = {"zipmap": False} if is_classifier(step) else {}
    if method == "score_samples" or (method == "decision_function" and options):
        options["score_samples" if method == "score_samples" else "raw_scores"] = True
    types = None
    if row.dtype == object:
        # Its default is a locale that few containers have.
        options["locale"], types = "C.UTF-8", [("X", StringTensorType([None]))]
    model = to_onnx(
        step,
        None if types else row,
        initial_types=types,
        options={id(step): options} if options else None,
        target_opset={"": OPSET, ML: 3},
    )
    names = [output.name for output in model.graph.output]
    output = next((name for name in _OUTPUTS[method] if name in names), names[0])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return model, output, session.run([output], {"X": row})[0]
