"""A SIMD vector type for Numba.

The solver's loops are 32 to 128 elements long, too short for automatic vectorisation to pay.
A vector here is two hardware registers wide, and LLVM lowers it for whichever CPU it runs on.
Nothing is bounds-checked: callers pad every row to a multiple of `lanes`.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir
from llvmlite.ir import IRBuilder as Builder
from llvmlite.ir import Value
from numba import config, types
from numba.core import cgutils, codegen
from numba.core.base import BaseContext as Context
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

Values: TypeAlias = Sequence[Value]
Lowering: TypeAlias = tuple[Signature, Callable[..., Value]] | None


def _register_bytes() -> int:
    chosen = config.CPU_FEATURES
    features = (codegen.get_host_cpu_features() if chosen is None else chosen).split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


VECTOR_BYTES = 2 * _register_bytes()


class Vector(types.Type):
    """The Numba type of `VECTOR_BYTES` bytes of floats."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.lanes = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(name=f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, args[0])
    index = [context.cast(builder, args[n], signature.args[n], types.intp) for n in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, context.get_value_type(Vector(array_type.dtype)).as_pointer())


def _is_matrix(array: types.Type) -> bool:
    return isinstance(array, types.Array) and array.ndim == 2 and array.layout == "C"


def _constant(like: Value, value: float) -> ir.Constant:
    return ir.Constant(like.type, [value] * like.type.count)


def _lane(index: int) -> ir.Constant:
    return ir.IntType(32)(index)


def _multiply_add(builder: Builder, a: Value, b: Value, c: Value) -> Value:
    name = f"llvm.fmuladd.v{a.type.count}{a.type.element.intrinsic_name}"
    function_type = ir.FunctionType(a.type, [a.type] * 3)
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, [a, b, c])


@intrinsic
def lanes(_: object, array: types.Type) -> Lowering:
    """The number of `array`'s elements in a vector, as a compile-time constant."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return context.get_constant(types.intp, Vector(array.dtype).lanes)

    return types.intp(array), emit


@intrinsic
def load(_: object, matrix: types.Type, row: types.Type, column: types.Type) -> Lowering:
    """``matrix[row, column : column + lanes]``."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.load(_address(context, builder, signature, args), align=1)

    return (Vector(matrix.dtype)(matrix, row, column), emit) if _is_matrix(matrix) else None


@intrinsic
def store(
    _: object, matrix: types.Type, row: types.Type, column: types.Type, vector: types.Type
) -> Lowering:
    """``matrix[row, column : column + lanes] = vector``."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        builder.store(args[3], _address(context, builder, signature, args), align=1)
        return context.get_dummy_value()

    return (types.void(matrix, row, column, vector), emit) if _is_matrix(matrix) else None


@intrinsic
def splat(_: object, scalar: types.Type, like: types.Type) -> Lowering:
    """`scalar` in every lane, in the precision of the array or vector `like`."""
    vector = Vector(like.dtype)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
        value = context.cast(builder, args[0], scalar, like.dtype)
        first = builder.insert_element(empty, value, _lane(0))
        all_from_first = ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), None)
        return builder.shuffle_vector(first, empty, all_from_first)

    return vector(scalar, like), emit


@intrinsic
def multiply_add(_: object, a: types.Type, b: types.Type, c: types.Type) -> Lowering:
    """``a * b + c``, in one instruction where the CPU has one."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return _multiply_add(builder, *args)

    return a(a, b, c), emit


@intrinsic
def where_positive(_: object, test: types.Type, vector: types.Type) -> Lowering:
    """`vector`, with zeros where ``test <= 0``. A NaN in `test` lets its lane through."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        zero = _constant(args[0], 0.0)
        return builder.select(builder.fcmp_ordered("<=", args[0], zero), zero, args[1])

    return vector(test, vector), emit


@intrinsic
def total(_: object, vector: types.Type) -> Lowering:
    """The sum of the lanes."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        terms = [builder.extract_element(args[0], _lane(n)) for n in range(vector.lanes)]
        while len(terms) > 1:
            terms = [builder.fadd(a, b) for a, b in zip(terms[::2], terms[1::2], strict=True)]
        return terms[0]

    return vector.dtype(vector), emit


# tanh(x) = x P(x^2) / Q(x^2): a minimax fit on [0, 9], past which tanh is 1 in float32.
_TANH_LIMIT = 9.0
_TANH_P = (1.34198271e-08, 2.06612664e-05, 0.00349899632, 0.133839805, 1.0)
_TANH_Q = (7.80473153e-07, 0.000329103876, 0.0258902073, 0.46717302, 1.0)


def _rational_tanh(builder: Builder, x: Value) -> Value:
    for comparison, limit in ((">", _TANH_LIMIT), ("<", -_TANH_LIMIT)):
        bound = _constant(x, limit)
        x = builder.select(builder.fcmp_ordered(comparison, x, bound), bound, x)
    square = builder.fmul(x, x)

    def polynomial(coefficients: tuple[float, ...]) -> Value:
        value = _constant(x, coefficients[0])
        for coefficient in coefficients[1:]:
            value = _multiply_add(builder, value, square, _constant(x, coefficient))
        return value

    return builder.fdiv(builder.fmul(x, polynomial(_TANH_P)), polynomial(_TANH_Q))


def _library_tanh(builder: Builder, x: Value) -> Value:
    function_type = ir.FunctionType(x.type.element, [x.type.element])
    function = cgutils.get_or_insert_function(builder.module, function_type, "tanh")
    for n in range(x.type.count):
        value = builder.call(function, [builder.extract_element(x, _lane(n))])
        x = builder.insert_element(x, value, _lane(n))
    return x


@intrinsic
def tanh(_: object, vector: types.Type) -> Lowering:
    """The hyperbolic tangent, to the precision of the vector's type."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        method = _rational_tanh if vector.dtype == types.float32 else _library_tanh
        return method(builder, args[0])

    return vector(vector), emit


def _define_operator(python_operator: Callable[..., object], instruction: str) -> None:
    @intrinsic
    def apply(_: object, a: types.Type, b: types.Type) -> Lowering:
        def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
            return getattr(builder, instruction)(*args)

        return a(a, b), emit

    @overload(python_operator, strict=False)
    def select(a: types.Type, b: types.Type) -> Callable[..., object] | None:
        return (lambda a, b: apply(a, b)) if isinstance(a, Vector) and a == b else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
