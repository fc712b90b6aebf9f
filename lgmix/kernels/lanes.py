"""Numba number types that hold one value for each of several subjects, or classes.

Arithmetic on them compiles to SIMD instructions on any CPU. Kernels can so be written as for one
subject, with loops over small matrices outermost, which LLVM would not vectorise by itself.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from lgmix.kernels.jit import Floats

WIDTH = 16  # Subjects in a tile; twice as many in single precision.
CHUNK = 24  # Tiles at a time, to stay in the first-level cache.
QUAD = 4
Lanes = Any  # In annotations: one such number, or an array of them.

_TILE_BYTES = 8 * WIDTH


def _aligned_zeros(shape: tuple[int, ...], number: type = np.float64) -> Floats:
    # NumPy aligns to 16 bytes, which would split every other vector load across two cache lines.
    room: Floats = np.zeros(math.prod(shape) + 15, number)
    first = -room.ctypes.data % 64 // room.itemsize
    return room[first : first + len(room) - 15].reshape(shape)


def padded(values: Floats, number: type = np.float64) -> Floats:
    """A copy with its last axis, the subjects, filled with zeros up to a whole number of tiles."""
    count, width = values.shape[-1], _TILE_BYTES // np.dtype(number).itemsize
    copy = _aligned_zeros((*values.shape[:-1], count + -count % width), number)
    copy[..., :count] = values
    return copy


def tiled(table: Floats, number: type = np.float64) -> Floats:
    """(subjects, columns) as (tiles, columns x width), which keeps each tile's values together."""
    width = _TILE_BYTES // np.dtype(number).itemsize
    (whole, left), n_columns = divmod(len(table), width), table.shape[1]
    result = _aligned_zeros((whole + (left > 0), n_columns, width), number)
    result[:whole] = table[: whole * width].reshape(whole, width, n_columns).transpose(0, 2, 1)
    result[whole:, :, :left] = table[whole * width :].T
    return result.reshape(len(result), n_columns * width)


class LanesType(types.Type):
    def __init__(self, number: types.Float, width: int) -> None:
        self.number, self.width = number, width
        super().__init__(name=f"lanes({number} x {width})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        number = manager.lookup(lanes.number).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(number, lanes.width))


def _viewer(size: int) -> Any:
    """An intrinsic that views a C-ordered (..., n) array as lanes of `size` bytes. It holds no reference."""

    def view(_: Any, array: Any) -> Any:
        if array.layout != "C" or not isinstance(array.dtype, types.Float):
            return None
        width = 8 * size // array.dtype.bitwidth
        result = types.Array(LanesType(array.dtype, width), array.ndim, "C", aligned=False)

        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            source = context.make_array(array)(context, builder, args[0])
            target = context.make_array(result)(context, builder)
            shape = cgutils.unpack_tuple(builder, source.shape)
            shape[-1], step = builder.udiv(shape[-1], shape[-1].type(width)), shape[-1].type(size)
            strides = [*cgutils.unpack_tuple(builder, source.strides)[:-1], step]
            data = builder.bitcast(source.data, target.data.type)
            context.populate_array(
                target, data=data, shape=shape, strides=strides, itemsize=step, meminfo=None
            )
            return target._getvalue()

        return result(array), build

    return intrinsic(view)


tiles, quads = _viewer(_TILE_BYTES), _viewer(8 * QUAD)


def _lanes_among(given: Any) -> Any:
    """The first lanes type among arguments or their items."""
    found = (getattr(one, "dtype", one) for one in given)
    return next((one for one in found if isinstance(one, LanesType)), None)


def _define(name: Any, arity: int, emit: Callable[..., Any], result: Any = None) -> Any:
    """Make `name` callable on lanes in Numba, as the instructions that `emit` writes."""
    is_operator = name is not None
    name = name or (lambda: None)

    def lanes_of(given: Any) -> Any:
        return _lanes_among(given) or (None if is_operator else LanesType(types.float64, WIDTH))

    typers: dict[int, Any] = {
        1: lambda a: result or lanes_of([a]),
        2: lambda a, b: lanes_of([a, b]),
        4: lambda a, b, c, d: lanes_of([a, b, c, d]),
    }
    type_callable(name)(lambda _: typers[arity])

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, operands = lanes_of(signature.args), []
        for value, numba_type in zip(args, signature.args, strict=True):
            if isinstance(numba_type, types.Number):  # It goes to every lane.
                number, empty = (
                    context.cast(builder, value, numba_type, lanes.number),
                    context.get_value_type(lanes)(ir.Undefined),
                )
                first = builder.insert_element(empty, number, ir.IntType(32)(0))
                value = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes.width)(None))
            operands.append(value)
        return emit(builder, *operands)

    patterns = [(LanesType, types.Any), (types.Number, LanesType)] if is_operator else [(types.Any,) * arity]
    for pattern in patterns:
        lower_builtin(name, *pattern)(build)
    return name


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), 2, _arithmetic(_instruction))
    _define(getattr(operator, f"i{_name}"), 2, _arithmetic(_instruction))


def _bits(vector: Any) -> int:
    return 32 if isinstance(vector.type.element, ir.FloatType) else 64


def _call(builder: Any, name: str, result: Any, *args: Any, **flags: Any) -> Any:
    signature, vector = ir.FunctionType(result, [arg.type for arg in args]), args[-1]
    name = f"llvm.{name}.v{vector.type.count}f{_bits(vector)}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args, **flags)


def _if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _total(builder: Any, a: Any) -> Any:
    number = a.type.element
    result = _call(builder, "vector.reduce.fadd", number, number(-0.0), a, fastmath=["reassoc"])
    return builder.fpext(result, ir.DoubleType())


def _on_bits(operate: Callable[..., Any]) -> Callable[..., Any]:
    """`operate(builder, the mantissa's length, *operands)` works on integers of the same bits."""

    def emit(builder: Any, *args: Any) -> Any:
        bits, count = _bits(args[0]), args[0].type.count
        integers = ir.VectorType(ir.IntType(bits), count)
        length = integers([23 if bits == 32 else 52] * count)
        result = operate(builder, length, *(builder.bitcast(arg, integers) for arg in args))
        return builder.bitcast(result, args[0].type)

    return emit


spread = _define(None, 1, lambda _, a: a)  # a number in every lane of a double-precision tile
like = _define(None, 2, lambda _, __, a: a)  # like(lanes or an array of them, number)
is_single = _define(None, 1, lambda _, a: ir.IntType(1)(_bits(a) == 32), types.boolean)
total = _define(None, 1, _total, types.float64)
sqrt = _define(None, 1, lambda builder, a: _call(builder, "sqrt", a.type, a))
maximum = _define(None, 2, lambda builder, a, b: _if_less(builder, a, b, b, a))
if_less = _define(None, 4, _if_less)  # if_less(a, b, then, otherwise)
# For exp and log: move bits between the low end of the mantissa and the exponent.
bits_up = _define(None, 1, _on_bits(lambda builder, length, a: builder.shl(a, length)))
bits_down = _define(None, 1, _on_bits(lambda builder, length, a: builder.lshr(a, length)))
bit_or = _define(None, 2, _on_bits(lambda builder, _, a, b: builder.or_(a, b)))
bit_and = _define(None, 2, _on_bits(lambda builder, _, a, b: builder.and_(a, b)))
