"""Vectors for Numba: values that live in registers, where its auto-vectoriser would use memory.

They are LLVM's portable vectors, which it splits to fit whatever the processor has. Offsets count
elements from the start of a C-contiguous array. A scalar right of an operator fills every lane.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

Lanes = Any
"""A vector, inside a kernel."""

_numba: Any = extending
_cgutils: Any = cgutils
_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


def _model(manager: Any, vector: Vector) -> Any:
    element = manager.lookup(vector.dtype).get_value_type()
    return _numba.models.PrimitiveModel(manager, vector, ir.VectorType(element, vector.lanes))


_numba.register_model(Vector)(_model)


def _instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    """`define` takes the arguments' types, and returns a signature and a code generator."""
    made: Callable[..., Any] = _numba.intrinsic(prefer_literal=True)(define)
    return made


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def _shuffle(builder: Any, first: Any, second: Any, picks: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(picks))(list(picks)))


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    scalar = context.cast(builder, value, kind, vector.dtype)
    one = builder.insert_element(context.get_value_type(vector)(ir.Undefined), scalar, _I32(0))
    return _shuffle(builder, one, one, [0] * vector.lanes)


def _operands(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> list[Any]:
    pairs = zip(values, signature.args, strict=True)
    return [_spread(context, builder, value, kind, vector) for value, kind in pairs]


def _call(builder: Any, name: str, vector: Vector, operands: Sequence[Any]) -> Any:
    kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    name = f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}"
    return builder.call(_cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _less(builder: Any, vector: Vector, first: Any, second: Any) -> Any:
    compare = builder.fcmp_ordered if isinstance(vector.dtype, types.Float) else builder.icmp_signed
    return compare("<", first, second)


def _define_operator(symbol: Any, on_floats: str, on_integers: str) -> None:
    def typer(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = signature.return_type
        name = on_floats if isinstance(vector.dtype, types.Float) else on_integers
        return getattr(builder, name)(*_operands(context, builder, signature, values, vector))

    _numba.type_callable(symbol)(typer)
    for right in (Vector, types.Number):
        _numba.lower_builtin(symbol, Vector, right)(generate)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")


@_instruction
def splat(_: Any, value: Any, lanes: Any) -> Any:
    vector = Vector(value, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(context, builder, values[0], value, vector)

    return vector(value, lanes), generate


@_instruction
def load(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, *values[:2])
        pointer = builder.bitcast(address, context.get_value_type(vector).as_pointer())
        return builder.load(pointer, align=1)

    return vector(array, types.intp, lanes), generate


@_instruction
def item(_: Any, array: Any, offset: Any) -> Any:
    """One element, without the test for a negative index that Numba's own indexing makes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=1)

    return array.dtype(array, types.intp), generate


@_instruction
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """A vector, or one element."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, *values[:2])
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=1)

    stored = Vector(array.dtype, value.lanes) if isinstance(value, Vector) else array.dtype
    return types.void(array, types.intp, stored), generate


def _indexes(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: int) -> list[Any]:
    first = _address(context, builder, kind, array, at)
    loaded = (builder.load(builder.gep(first, [_I32(lane)])) for lane in range(lanes))
    return [context.cast(builder, index, kind.dtype, types.intp) for index in loaded]


def _assemble(builder: Any, elements: Sequence[Any]) -> Any:
    vector = ir.VectorType(elements[0].type, len(elements))(ir.Undefined)
    for lane, element in enumerate(elements):
        vector = builder.insert_element(vector, element, _I32(lane))
    return vector


@_instruction
def gather(_: Any, array: Any, indexes: Any, at: Any, lanes: Any, stride: Any, offset: Any) -> Any:
    """`array[indexes[at : at + lanes] * stride + offset]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base = _address(context, builder, array, values[0], values[5])
        picked = _indexes(context, builder, indexes, values[1], values[2], lanes.literal_value)
        addresses = (builder.gep(base, [builder.mul(index, values[4])]) for index in picked)
        return _assemble(builder, [builder.load(address, align=1) for address in addresses])

    vector = Vector(array.dtype, lanes.literal_value)
    return vector(array, indexes, types.intp, lanes, types.intp, types.intp), generate


@_instruction
def scatter(_: Any, array: Any, indexes: Any, at: Any, vector: Any) -> Any:
    """`array[indexes[at : at + lanes]] = vector`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base = _address(context, builder, array, values[0], _I32(0))
        for lane, index in enumerate(
            _indexes(context, builder, indexes, values[1], values[2], vector.lanes)
        ):
            builder.store(
                builder.extract_element(values[3], _I32(lane)), builder.gep(base, [index])
            )

    return types.void(array, indexes, types.intp, Vector(array.dtype, vector.lanes)), generate


@_instruction
def keep_rolled(_: Any) -> Any:
    """No code. LLVM does not unroll a loop that holds this, which would run it out of registers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        builder.call(nothing, [], attrs=("convergent", "nounwind"))

    return types.void(), generate


@_instruction
def lowest_bit(_: Any, bits: Any) -> Any:
    """Its position. `bits` must not be zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], _cgutils.true_bit)

    return types.int64(types.int64), generate


@_instruction
def prefetch(_: Any, array: Any, byte: Any) -> Any:
    """Asks for a cache line ahead of its use. An address outside the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = _address(context, builder, array, values[0], _I32(0))
        address = builder.gep(builder.bitcast(start, _cgutils.voidptr_t), [values[1]])
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = _cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, second_level, data = _I32(0), _I32(2), _I32(1)
        builder.call(function, [address, read, second_level, data])

    return types.void(array, types.intp), generate


@_instruction
def claim(_: Any, counter: Any) -> Any:
    """Adds one to `counter[0]` atomically, and returns what it held."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, counter, values[0], _I32(0))
        return builder.atomic_rmw("add", address, address.type.pointee(1), "monotonic")

    return counter.dtype(counter), generate


@_instruction
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature, values, first)
        return _call(builder, "fmuladd", first, operands)

    return first(first, second, addend), generate


@_instruction
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, values: _call(builder, "sqrt", vector, values)


@_instruction
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then if left < right else otherwise` in each lane. All four are of one type."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature, values, left)
        return builder.select(_less(builder, left, *operands[:2]), *operands[2:])

    return left(left, right, then, otherwise), generate


@_instruction
def where_less(_: Any, left: Any, right: Any) -> Any:
    """An integer with a bit set for each lane in which `left < right`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(_less(builder, left, *values), ir.IntType(left.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(left, left), generate


@_instruction
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Between float32 and float64."""
    result = Vector(dtype.instance_type, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        resize = builder.fpext if result.dtype.bitwidth > vector.dtype.bitwidth else builder.fptrunc
        return resize(values[0], context.get_value_type(result))

    return result(vector, dtype), generate


@_instruction
def view(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as another type."""
    result = Vector(dtype.instance_type, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector, dtype), generate


@_instruction
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, always in the same order."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        [value] = values
        while half := value.type.count // 2:
            low, high = (_shuffle(builder, value, value, range(i, i + half)) for i in (0, half))
            value = builder.fadd(low, high)
        return builder.extract_element(value, _I32(0))

    return vector.dtype(vector), generate


_TRANSPOSE_STAGES = (
    (1, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)
"""How far apart the paired rows are, and their two shuffles: each is one AVX instruction."""


@_instruction
def transpose(_: Any, square: Any) -> Any:
    """Of a tuple of eight vectors of eight lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = _cgutils.unpack_tuple(builder, values[0])
        for apart, *shuffles in _TRANSPOSE_STAGES:
            for i in (i for i in range(8) if not i & apart):
                pair = rows[i], rows[i + apart]
                rows[i], rows[i + apart] = (_shuffle(builder, *pair, picks) for picks in shuffles)
        return context.make_tuple(builder, square, [rows[i] for i in (0, 2, 1, 3, 4, 6, 5, 7)])

    return square(square), generate
