"""Explicit SIMD for numba: a vector type of 16 floats, and intrinsics that operate on it.

numba's auto-vectoriser does little for loops as short as an embedding, so the kernels are
vectorised explicitly. They use LLVM's generic vector types, which it lowers to whatever the
processor has: one AVX-512 register, two of AVX2, or four of SSE or NEON.

Offsets count floats from the start of a C-contiguous float32 array, and are not checked.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from recsys_spark.kernels.compiling import helper

LANES = 16

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _Lanes()


def _address(context: Any, builder: Any, signature: Any, args: Any, target: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), target.as_pointer())


def _call(builder: Any, name: str, result: Any, args: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, _VECTOR), align=4)

    return _lanes(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, _VECTOR), align=4)

    return types.void(array, types.intp, _lanes), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to fetch a cache line that will soon be read."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        read, keep_close, data = _INT(0), _INT(3), _INT(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, read, keep_close, data])

    return types.void(array, types.intp), emit


def operation(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes an intrinsic with a fixed signature, from a function that emits its instructions.

    That function takes LLVM's builder first. Compiled code calls it with the other arguments only.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        @wraps(emit)
        def typed(*_: Any) -> Any:
            return signature, lambda _context, builder, _signature, args: emit(builder, *args)

        return intrinsic(typed)

    return decorate


@operation(_lanes(types.float32))
def splat(builder: Any, value: Any) -> Any:
    """Broadcast one number to every SIMD lane."""
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))


@operation(_lanes(_lanes, _lanes, _lanes))
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, [a, b, c])


@operation(_lanes(_lanes, _lanes))
def multiply(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b)


@operation(_lanes(_lanes, _lanes))
def divide(builder: Any, a: Any, b: Any) -> Any:
    return builder.fdiv(a, b)


@operation(types.float32(_lanes))
def total(builder: Any, value: Any) -> Any:
    """Sum the vector's elements."""
    name, start = f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType()(-0.0)
    return _call(builder, name, ir.FloatType(), [start, value], fastmath=("reassoc",))


@operation(types.int64(_lanes, _lanes))
def at_least(builder: Any, a: Any, b: Any) -> Any:
    """Return a bit mask of the elements in which a >= b."""
    bits = builder.bitcast(builder.fcmp_ordered(">=", a, b), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


@operation(_lanes(_lanes, _lanes, _lanes, _lanes))
def where_at_most(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Take `then` in the elements in which a <= b, and `otherwise` in the rest."""
    return builder.select(builder.fcmp_ordered("<=", a, b), then, otherwise)


@operation(types.int64(types.int64))
def lowest_bit(builder: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit of a number that is not zero."""
    return builder.cttz(bits, ir.IntType(1)(1))


@helper
def dot(a: Any, a_start: int, b: Any, b_start: int, width: int) -> Any:
    products = splat(0.0)
    for lane in range(0, width, LANES):
        products = fma(load(a, a_start + lane), load(b, b_start + lane), products)
    return total(products)
