"""Sixteen floats at a time, inside kernels.

Numba vectorises long loops well. The word CNN's are short, with remainders. Against the best plain Numba that we found,
its windows run 2.1 times as fast this way in prediction, and 1.2 times in training (one Zen 3 core).
LLVM lowers each operation to whatever the processor has. An address is an array and an offset into its flat data.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import models, register_model

from gramnet.runtime.jit import intrinsic

LANES = 16
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


class _Lanes(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    element = context.get_data_type(signature.args[0].dtype)
    return builder.bitcast(builder.gep(data, [arguments[1]]), ir.VectorType(element, LANES).as_pointer())


def _repeated(builder: Any, value: Any) -> Any:
    kind = ir.VectorType(value.type, LANES)
    first = builder.insert_element(kind(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _widened(builder: Any, values: Any) -> Any:
    """Floats as they are, or the floats that bfloat16's bits stand for."""
    if values.type == _FLOATS:
        return values
    return builder.bitcast(builder.shl(builder.zext(values, _INTS), _INTS([16] * LANES)), _FLOATS)


def _emit(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, arguments: operation(builder, *arguments)


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _widened(builder, builder.load(_address(context, builder, signature, arguments), align=1))

    return _LANES(array, numba.intp), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)
        return context.get_dummy_value()

    return numba.void(array, numba.intp, _LANES), generate


@intrinsic
def repeat(typing: Any, value: Any) -> Any:
    return _LANES(numba.float32), _emit(_repeated)


@intrinsic
def add(typing: Any, a: Any, b: Any) -> Any:
    return _LANES(a, b), _emit(lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def add_product(typing: Any, total: Any, a: Any, b: Any) -> Any:
    flags = ["contract"]
    return _LANES(total, a, b), _emit(
        lambda builder, t, a, b: builder.fadd(t, builder.fmul(a, b, flags=flags), flags=flags)
    )


@intrinsic
def if_at_least(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return _LANES(a, b, then, otherwise), _emit(
        lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered(">=", a, b), x, y)
    )
