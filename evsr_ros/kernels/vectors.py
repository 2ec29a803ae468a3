"""Runs of floats as single values in numba, for loops that its compiler does not vectorise.

They are LLVM's portable vectors, which it maps to AVX, NEON or whatever the processor has.
`+`, `-`, `*` and `larger` work on two of one width. Nothing here checks bounds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

_intrinsic: Callable[..., Any] = extending.intrinsic
_FAST = ("fast",)


class _Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        super().__init__(f"float32x{lanes}")
        self.llvm = ir.VectorType(ir.FloatType(), lanes)


@extending.register_model(_Vector)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _pointer(context: Any, builder: Any, array_type: Any, values: Any, vector: Any) -> Any:
    array, at = values[:2]
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), vector.llvm.as_pointer())


def loader(lanes: int) -> Any:
    """Makes `load(array, at)`: `lanes` floats from a flat index of a contiguous array."""
    vector = _Vector(lanes)

    def load(_: Any, array: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.load(_pointer(context, builder, array, values, vector), align=4)

        return vector(array, types.intp), generate

    return _intrinsic(load)


def filler(lanes: int) -> Any:
    """Makes `fill(number)`: `lanes` copies of it."""
    vector = _Vector(lanes)

    def fill(_: Any, number: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
            first = builder.insert_element(vector.llvm(None), values[0], ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))

        return vector(types.float32), generate

    return _intrinsic(fill)


@_intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, array, values, vector), align=4)

    return types.void(array, types.intp, vector), generate


def _define(function: Any, build: Callable[[Any, Any, Any], Any]) -> None:
    @extending.type_callable(function)
    def typed(_: Any) -> Any:
        return lambda a, b: a if isinstance(a, _Vector) and a == b else None

    @extending.lower_builtin(function, _Vector, _Vector)
    def lowered(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return build(builder, *values)


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FAST))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FAST))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FAST))


@_intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return a(a, a), generate


@_intrinsic
def lane(_: Any, vector: Any, number: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return types.float32(vector, types.intp), generate
