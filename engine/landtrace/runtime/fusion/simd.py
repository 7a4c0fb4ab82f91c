"""SIMD vectors of float32 for Numba kernels.

Numba vectorises long loops, but cannot be told to keep values in registers between them. LLVM
splits these vectors to fit whatever registers the processor has. No index is checked.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol, cast

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from landtrace.core.jit import Floats
from landtrace.runtime.fusion import LANES


class Vector(Protocol):
    """`LANES` values. It exists only inside a kernel."""

    def __add__(self, other: "Vector") -> "Vector": ...
    def __sub__(self, other: "Vector") -> "Vector": ...
    def __mul__(self, other: "Vector") -> "Vector": ...


_IN_LLVM = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _IN_LLVM))


def _define(operation: Callable[..., Any], instruction: Callable[..., Any]) -> None:
    type_callable(operation)(lambda _: lambda a, b: _VECTOR if a == b == _VECTOR else None)
    lower_builtin(operation, _VectorType, _VectorType)(
        lambda context, builder, signature, arguments: instruction(builder, *arguments)
    )


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)


def _is_flat(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    first = builder.gep(array.data, [arguments[1]], inbounds=True)
    return builder.bitcast(first, _IN_LLVM.as_pointer())


def _load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), align=4)

    return (_VECTOR(array, types.intp), generate) if _is_flat(array) else None


def _store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=4)

    return (types.void(array, types.intp, _VECTOR), generate) if _is_flat(array) else None


def _broadcast(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_IN_LLVM(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _VECTOR(types.float32), generate


def _multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_IN_LLVM, [_IN_LLVM] * 3)
        function = get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        return builder.call(function, arguments)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), generate


def _at_least(typing: Any, vector: Any, floor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), arguments[1], arguments[0])

    return _VECTOR(_VECTOR, _VECTOR), generate


load = cast(Callable[[Floats, int], Vector], intrinsic(_load))
store = cast(Callable[[Floats, int, Vector], None], intrinsic(_store))
broadcast = cast(Callable[[float], Vector], intrinsic(_broadcast))
multiply_add = cast(Callable[[Vector, Vector, Vector], Vector], intrinsic(_multiply_add))
at_least = cast(Callable[[Vector, Vector], Vector], intrinsic(_at_least))
