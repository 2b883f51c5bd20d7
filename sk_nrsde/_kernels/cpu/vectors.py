"""Arithmetic on SIMD vectors, which emits LLVM's instructions for it.

The solver's loops are 32 to 128 elements long, too short for automatic vectorisation to pay.
A vector here is two hardware registers wide, and LLVM lowers it for whichever CPU it runs on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from llvmlite import ir
from numba import config
from numba.core import cgutils, codegen

from sk_nrsde._kernels.operands import TANH_LIMIT, TANH_P, TANH_Q


def _register_bytes() -> int:
    chosen = config.CPU_FEATURES
    features = (codegen.get_host_cpu_features() if chosen is None else chosen).split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


VECTOR_BYTES = 2 * _register_bytes()

Term: TypeAlias = "Vector | float"


@dataclass(frozen=True)
class Vector:
    """Neighbouring columns of a matrix's row."""

    builder: ir.IRBuilder
    value: ir.Value

    def __add__(self, other: Term) -> "Vector":
        return self._like(self.builder.fadd(self.value, self._lanes(other)))

    def __sub__(self, other: Term) -> "Vector":
        return self._like(self.builder.fsub(self.value, self._lanes(other)))

    def __rsub__(self, other: float) -> "Vector":
        return self._like(self.builder.fsub(self._lanes(other), self.value))

    def __mul__(self, other: Term) -> "Vector":
        return self._like(self.builder.fmul(self.value, self._lanes(other)))

    def __truediv__(self, other: Term) -> "Vector":
        return self._like(self.builder.fdiv(self.value, self._lanes(other)))

    def times_plus(self, factor: Term, term: Term) -> "Vector":
        """``self * factor + term``, in one instruction where the CPU has one."""
        kind = self.value.type
        name = f"llvm.fmuladd.v{kind.count}{kind.element.intrinsic_name}"
        return self._like(self._call(name, self.value, self._lanes(factor), self._lanes(term)))

    def where(self, comparison: str, other: Term, then: Term, otherwise: Term) -> "Vector":
        """`then` where ``self comparison other`` holds, which it never does for a NaN."""
        holds = self.builder.fcmp_ordered(comparison, self.value, self._lanes(other))
        return self._like(self.builder.select(holds, self._lanes(then), self._lanes(otherwise)))

    def tanh(self) -> "Vector":
        """The hyperbolic tangent, to the precision of the vector's type."""
        if self.value.type.element == ir.FloatType():
            x = self.where(">", TANH_LIMIT, TANH_LIMIT, self)
            x = x.where("<", -TANH_LIMIT, -TANH_LIMIT, x)
            square = x * x
            return x * square._polynomial(TANH_P) / square._polynomial(TANH_Q)
        result = self.value
        for lane, number in enumerate(self._numbers()):
            result = self.builder.insert_element(result, self._call("tanh", number), _lane(lane))
        return self._like(result)

    def total(self) -> ir.Value:
        """The sum of the lanes."""
        terms = self._numbers()
        while len(terms) > 1:
            terms = [self.builder.fadd(*pair) for pair in zip(terms[::2], terms[1::2], strict=True)]
        return terms[0]

    def _polynomial(self, coefficients: Sequence[float]) -> "Vector":
        value = self.times_plus(*coefficients[:2])
        for coefficient in coefficients[2:]:
            value = value.times_plus(self, coefficient)
        return value

    def _numbers(self) -> list[ir.Value]:
        lanes = map(_lane, range(self.value.type.count))
        return [self.builder.extract_element(self.value, lane) for lane in lanes]

    def _call(self, name: str, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(arguments[0].type, [x.type for x in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)

    def _lanes(self, term: Term) -> ir.Value:
        kind = self.value.type
        return term.value if isinstance(term, Vector) else kind([float(term)] * kind.count)

    def _like(self, value: ir.Value) -> "Vector":
        return Vector(self.builder, value)


class RowNumber(Vector):
    """One number for each row of a matrix, in every lane."""

    @classmethod
    def of(cls, builder: ir.IRBuilder, number: ir.Value, lanes: int) -> "RowNumber":
        """`number` in so many `lanes`."""
        empty = ir.VectorType(number.type, lanes)(ir.Undefined)
        first = builder.insert_element(empty, number, _lane(0))
        all_from_first = ir.VectorType(ir.IntType(32), lanes)(None)
        return cls(builder, builder.shuffle_vector(first, empty, all_from_first))


def _lane(index: int) -> ir.Constant:
    return ir.IntType(32)(index)
