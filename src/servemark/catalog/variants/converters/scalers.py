"""scikit-learn's transformers of numbers, each by the same float64 operations in the same order.

A value that differs in its last bit can fall on the other side of a tree's threshold.
"""

import copy
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.special import ndtri

from servemark.catalog.variants.converters import UnconvertibleError, borrowed, encoders
from servemark.catalog.variants.converters.frames import Frame, checked, matrix, rounded
from servemark.catalog.variants.converters.graph import Graph

_FUNCTIONS = {np.log: "Log", np.exp: "Exp", np.sqrt: "Sqrt", np.abs: "Abs", np.tanh: "Tanh"}
Operations = list[tuple[str, Any]]
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_LEAST_RANK = 1e-7 - np.spacing(1.0)
"""Where QuantileTransformer cuts off the normal distribution."""


def computed(graph: Graph, frame: Frame, *operations: tuple[str, Any], scaler: Any = None) -> Frame:
    """An operation whose operand is None is left out. A scaler keeps float32 as it is."""
    values, single = matrix(graph, frame), frame.single and scaler is not None
    given = [it for it in operations if it[1] is not None]
    for op, operand in _for_float32(scaler, given, frame.width) if single else given:
        if op == "Div" and frame.sparse:  # SciPy's matrices are scaled by the reciprocal.
            op, operand = "Mul", 1 / operand
        values = graph.add(op, values, np.asarray(operand, np.float64))
        values = rounded(graph, values) if single else values
    return frame.holding(values, single)


def _for_float32(scaler: Any, operations: Operations, width: int) -> Operations:
    """Some releases narrow the operands first, and others only each result. So it is asked."""
    rows = np.random.default_rng(0).normal(size=(64, width)).astype(np.float32)
    ours = rows
    for op, operand in operations:
        ours = _ARITHMETIC[op](ours, np.asarray(operand, np.float64)).astype(np.float32)
    asked = copy.copy(scaler)
    asked._sklearn_output_config, asked.clip = {}, False
    if np.array_equal(asked.transform(rows.copy()), ours, equal_nan=True):
        return operations
    return [(op, np.asarray(operand, np.float32)) for op, operand in operations]


def _standard(graph: Graph, scaler: Any, frame: Frame) -> Frame:
    centre = scaler.mean_ if scaler.with_mean else None
    return computed(graph, frame, ("Sub", centre), ("Div", scaler.scale_), scaler=scaler)


def _robust(graph: Graph, scaler: Any, frame: Frame) -> Frame:
    return computed(graph, frame, ("Sub", scaler.center_), ("Div", scaler.scale_), scaler=scaler)


def _min_max(graph: Graph, scaler: Any, frame: Frame) -> Frame:
    scaled = computed(graph, frame, ("Mul", scaler.scale_), ("Add", scaler.min_), scaler=scaler)
    return _clipped(graph, scaled, *scaler.feature_range) if scaler.clip else scaled


def _max_abs(graph: Graph, scaler: Any, frame: Frame) -> Frame:
    scaled = computed(graph, frame, ("Div", scaler.scale_), scaler=scaler)
    return _clipped(graph, scaled, -1, 1) if getattr(scaler, "clip", False) else scaled


def _clipped(graph: Graph, frame: Frame, low: float, high: float) -> Frame:
    """By comparisons, which keep NaN."""
    values = matrix(graph, frame)
    for op, bound in (("Less", float(low)), ("Greater", float(high))):
        values = graph.add("Where", graph.add(op, values, bound), bound, values)
    return frame.holding(values)


def _normalised(graph: Graph, step: Any, frame: Frame) -> Frame:
    values = checked(graph, frame, step)
    op = {"l1": "ReduceSum", "l2": "ReduceL2", "max": "ReduceMax"}[step.norm]
    norms = graph.add(op, graph.add("Abs", values), [1])
    tiny = graph.add("Less", norms, 10 * np.finfo(np.float64).eps)
    return frame.holding(graph.add("Div", values, graph.add("Where", tiny, 1.0, norms)))


def _binarised(graph: Graph, step: Any, frame: Frame) -> Frame:
    above = graph.add("Greater", checked(graph, frame, step), float(step.threshold))
    return frame.holding(graph.cast(above))


def _powered(graph: Graph, step: Any, frame: Frame) -> Frame:
    """Box-Cox, or Yeo-Johnson, which is that of 1 + |x| with the sign kept."""
    values, powers = matrix(graph, frame), np.asarray(step.lambdas_, np.float64)

    def box_cox(bases: str, powers: Any) -> str:
        flat = abs(powers) < np.spacing(1.0)
        raised = graph.add("Sub", graph.add("Pow", bases, powers), 1.0)
        divided = graph.add("Div", raised, np.where(flat, 1, powers))
        return graph.add("Where", flat, graph.add("Log", bases), divided) if flat.any() else divided

    if step.method == "box-cox":
        result = box_cox(values, powers)
    else:
        bases = graph.add("Add", graph.add("Abs", values), 1.0)
        below = graph.add("Neg", box_cox(bases, 2 - powers))
        result = graph.add("Where", graph.add("Less", values, 0.0), below, box_cox(bases, powers))
    powered = frame.holding(result)
    return _standard(graph, step._scaler, powered) if step.standardize else powered


def _quantiles(graph: Graph, step: Any, frame: Frame) -> Frame:
    uniform = copy.copy(step)
    uniform.output_distribution = "uniform"
    ranks = borrowed.transform(graph, uniform, frame)
    if step.output_distribution == "uniform":
        return ranks
    ranks = _clipped(graph, ranks, _LEAST_RANK, 1 - _LEAST_RANK)
    return frame.holding(_normal_quantile(graph, matrix(graph, ranks)))


def _normal_quantile(graph: Graph, shares: str) -> str:
    """ONNX has none. In log(-log(tail)) it is so smooth that a polynomial is within 1e-11."""
    ends = np.log(-np.log([0.5, _LEAST_RANK]))
    fit = np.polynomial.Chebyshev.interpolate(lambda x: -ndtri(np.exp(-np.exp(x))), 16, ends)
    offset, scale = fit.mapparms()
    tails = graph.add("Min", shares, graph.add("Sub", 1.0, shares))
    logs = graph.add("Log", graph.add("Neg", graph.add("Log", tails)))
    mapped = graph.add("Unsqueeze", graph.add("Add", graph.add("Mul", logs, scale), offset), [2])
    powers = graph.add("Pow", mapped, np.arange(len(fit.coef), dtype=np.float64))
    sizes = graph.add("MatMul", powers, np.polynomial.chebyshev.cheb2poly(fit.coef))
    return graph.add("Mul", sizes, graph.add("Sign", graph.add("Sub", shares, 0.5)))


def _binned(graph: Graph, step: Any, frame: Frame) -> Frame:
    edges = np.full((frame.width, max(map(len, step.bin_edges_))), np.inf)
    for row, own in zip(edges, step.bin_edges_, strict=True):
        row[: len(own) - 2] = own[1:-1]
    values = graph.add("Unsqueeze", checked(graph, frame, step), [2])
    passed = graph.cast(graph.add("GreaterOrEqual", values, edges))
    bins = frame.holding(graph.add("ReduceSum", passed, [2], keepdims=0))
    return bins if step.encode == "ordinal" else encoders.encode(graph, step._encoder, bins)


def _polynomial(graph: Graph, step: Any, frame: Frame) -> Frame:
    """Each term is a product of columns, the last first. A column of ones fills the short ones."""
    ones = graph.add("Pad", checked(graph, frame, step), [0, 0, 0, 1], 1.0)
    factors = np.full((len(step.powers_), step.powers_.sum(axis=1).max()), frame.width)
    for row, powers in zip(factors, step.powers_, strict=True):
        row[: powers.sum()] = np.repeat(np.arange(frame.width), powers)[::-1]
    columns = [graph.add("Gather", ones, indexes, axis=1) for indexes in factors.T]
    return Frame.of(reduce(partial(graph.add, "Mul"), columns), len(factors), frame.sparse)


def _function(graph: Graph, step: Any, frame: Frame) -> Frame:
    function = step.func
    # HistGradientBoosting checks its own numbers so.
    inner = getattr(function, "func", function)
    if function is None or getattr(inner, "__module__", "") == "sklearn.utils.validation":
        return frame
    if step.kw_args or function not in (*_FUNCTIONS, np.log1p):
        name = getattr(inner, "__name__", type(inner).__name__)
        raise UnconvertibleError(f"FunctionTransformer calls the Python function {name}")
    values = matrix(graph, frame)
    if function is np.log1p:
        return frame.holding(graph.add("Log", graph.add("Add", values, 1.0)))
    return frame.holding(graph.add(_FUNCTIONS[function], values))


STEPS = {
    "FunctionTransformer": _function,
    "StandardScaler": _standard,
    "RobustScaler": _robust,
    "MinMaxScaler": _min_max,
    "MaxAbsScaler": _max_abs,
    "Normalizer": _normalised,
    "Binarizer": _binarised,
    "PowerTransformer": _powered,
    "PolynomialFeatures": _polynomial,
    "QuantileTransformer": _quantiles,
    "KBinsDiscretizer": _binned,
}
