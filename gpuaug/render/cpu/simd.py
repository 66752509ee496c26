"""Raw pointers and float vectors, which Numba lacks. LLVM lowers them for whatever CPU it runs on.

A block is LANES floats, wider than a register so that independent instructions hide each other's latency. A
pixel is R, G, B and a spare, so that a filter tap is one load and one multiply-add. Both take `+ - * /` with
their like and with numbers.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16

OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER: dict[str, Any] = {**OPTIONS, "no_cpython_wrapper": True, "_nrt": False}
compiled = numba.njit(**_INNER)
inlined = numba.njit(**_INNER, forceinline=True)

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.lanes))


BLOCK, PIXEL = Vector(LANES), Vector(4)


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes)))


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(_FLOAT, lanes), ir.Undefined), value, _INT(0))
    return _shuffle(builder, single, single, [0] * lanes)


def _define(
    name: Any, emit: Callable[..., Any], result: Callable[..., Any], accepts: Any, spreads: bool
) -> None:
    """Make `name(...)` in compiled code mean `emit(builder, ...)`, of the type `result(*types)`."""

    def typer(*given: Any) -> Any:
        return result(*given)

    parameters = list(inspect.signature(emit).parameters.values())[1:]
    typer.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if spreads:
            lanes = signature.return_type.lanes
            values = [
                value
                if isinstance(kind, Vector)
                else _splat(builder, context.cast(builder, value, kind, types.float32), lanes)
                for value, kind in zip(values, signature.args, strict=True)
            ]
        emitted = emit(builder, *values)
        return context.get_dummy_value() if emitted is None else emitted

    type_callable(name)(lambda context: typer)
    for kinds in accepts:
        lower_builtin(name, *kinds)(lower)


def _primitive(result: Any, spreads: bool = False) -> Callable[[Callable[..., Any]], Any]:
    def define(emit: Callable[..., Any]) -> Any:
        typed = result if inspect.isfunction(result) else lambda *_: result
        _define(emit, emit, typed, [[types.VarArg(types.Any)]], spreads)
        return emit

    return define


def _vector_among(*given: Any) -> Any:
    return next((kind for kind in given if isinstance(kind, Vector)), None)


_lanewise = _primitive(_vector_among, spreads=True)


def _define_operator(name: str, instruction: str) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=("contract", "nsz"))

    pairs = [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]
    for function in (getattr(operator, name), getattr(operator, f"i{name}")):
        _define(function, emit, _vector_among, pairs, spreads=True)


for _operator in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(*_operator)


def _llvm(builder: Any, name: str, vector: Any) -> Any:
    kind = ir.FunctionType(vector.type, [vector.type])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{vector.type.count}f32")
    return builder.call(function, [vector])


@_lanewise
def magnitude(builder: Any, a: Any) -> Any:
    return _llvm(builder, "fabs", a)


@_lanewise
def floor(builder: Any, a: Any) -> Any:
    return _llvm(builder, "floor", a)


@_lanewise
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_lanewise
def larger(builder: Any, a: Any, b: Any) -> Any:
    """`b` where `a` is NaN, which keeps addresses sane."""
    return if_less(builder, b, a, a, b)


@_lanewise
def smaller(builder: Any, a: Any, b: Any) -> Any:
    return if_less(builder, a, b, a, b)


@_lanewise
def clamp(builder: Any, a: Any, low: Any, high: Any) -> Any:
    return smaller(builder, larger(builder, a, low), high)


@_lanewise
def bit_pattern(builder: Any, a: Any) -> Any:
    """Each float's bits, read as an integer."""
    return builder.sitofp(builder.bitcast(a, ir.VectorType(_INT, a.type.count)), a.type)


@_lanewise
def from_bit_pattern(builder: Any, a: Any) -> Any:
    return builder.bitcast(builder.fptosi(a, ir.VectorType(_INT, a.type.count)), a.type)


@_primitive(BLOCK, spreads=True)
def block_of(builder: Any, value: Any) -> Any:
    return value


@_primitive(BLOCK)
def lane_numbers(builder: Any) -> Any:
    return ir.Constant(ir.VectorType(_FLOAT, LANES), [float(lane) for lane in range(LANES)])


@_primitive(PIXEL, spreads=True)
def pixel_of(builder: Any, red: Any, green: Any, blue: Any) -> Any:
    return _shuffle(builder, _shuffle(builder, red, green, [0, 4, 0, 0]), blue, [0, 1, 4, 4])


def _pointer_to(element: Any, llvm_element: Any) -> Any:
    def emit(builder: Any, address: Any) -> Any:
        cast = builder.inttoptr if isinstance(address.type, ir.IntType) else builder.bitcast
        return cast(address, llvm_element.as_pointer())

    return _primitive(types.CPointer(element))(emit)


bytes_at = _pointer_to(types.uint8, ir.IntType(8))
shorts_at = _pointer_to(types.uint16, ir.IntType(16))
ints_at = _pointer_to(types.int32, _INT)
longs_at = _pointer_to(types.int64, ir.IntType(64))
floats_at = _pointer_to(types.float32, _FLOAT)
doubles_at = _pointer_to(types.float64, ir.DoubleType())


@_primitive(lambda pointer, count: pointer)
def advance(builder: Any, pointer: Any, count: Any) -> Any:
    return builder.gep(pointer, [count])


def _vector_at(builder: Any, pointer: Any, index: Any, lanes: int) -> Any:
    return builder.bitcast(
        builder.gep(pointer, [index]), ir.VectorType(pointer.type.pointee, lanes).as_pointer()
    )


def _load(builder: Any, pointer: Any, index: Any, lanes: int) -> Any:
    values = builder.load(_vector_at(builder, pointer, index, lanes), align=1)
    return values if pointer.type.pointee == _FLOAT else builder.uitofp(values, ir.VectorType(_FLOAT, lanes))


@_primitive(BLOCK)
def load(builder: Any, pointer: Any, index: Any) -> Any:
    """From floats, bytes or shorts."""
    return _load(builder, pointer, index, LANES)


@_primitive(PIXEL)
def load_pixel(builder: Any, pointer: Any, index: Any) -> Any:
    return _load(builder, pointer, index, 4)


@_primitive(types.void)
def store(builder: Any, pointer: Any, index: Any, values: Any) -> None:
    """To floats, or truncated to int32 or to bytes."""
    if pointer.type.pointee != _FLOAT:
        values = builder.fptosi(values, ir.VectorType(_INT, values.type.count))
        values = builder.trunc(values, ir.VectorType(pointer.type.pointee, values.type.count))
    builder.store(values, _vector_at(builder, pointer, index, values.type.count), align=1)


@_primitive(types.void)
def store_planar(builder: Any, planes: Any, plane_stride: Any, pixels: Any) -> None:
    """Write a tuple of four pixels as four neighbours in each of three planes."""
    a, b, c, d = (builder.extract_value(pixels, index) for index in range(4))
    for channel in range(3):
        lanes = [0, 4, 1, 5] if channel < 2 else [2, 6, 3, 7]
        halves = _shuffle(builder, a, b, lanes), _shuffle(builder, c, d, lanes)
        values = _shuffle(builder, *halves, [2, 3, 6, 7] if channel == 1 else [0, 1, 4, 5])
        store(builder, planes, builder.mul(plane_stride, plane_stride.type(channel)), values)


@_primitive(types.void)
def transpose(builder: Any, planes: Any, plane_stride: Any, pixels: Any) -> None:
    """Write LANES consecutive blocks as one neighbour each in LANES planes."""
    blocks, half = [_load(builder, pixels, _INT(LANES * index), LANES) for index in range(LANES)], LANES // 2
    zipped = [lane + side for lane in range(LANES) for side in (0, LANES)]
    for _ in range(half.bit_length()):
        blocks = [
            _shuffle(builder, blocks[index], blocks[index + half], lanes)
            for index in range(half)
            for lanes in (zipped[:LANES], zipped[LANES:])
        ]
    for index, block in enumerate(blocks):
        store(builder, planes, builder.mul(plane_stride, plane_stride.type(index)), block)


@_primitive(types.void)
def store_packed(builder: Any, pointer: Any, blocks: Any) -> None:
    """Write a tuple of three blocks, truncated to bytes, as RGBRGB..."""
    whole = [builder.fptosi(builder.extract_value(blocks, c), ir.VectorType(_INT, LANES)) for c in range(3)]
    for channel in (1, 2):
        moved = builder.shl(whole[channel], ir.Constant(whole[0].type, [8 * channel] * LANES))
        whole[0] = builder.or_(whole[0], moved)
    padded = builder.bitcast(whole[0], ir.VectorType(ir.IntType(8), 4 * LANES))
    packed = _shuffle(builder, padded, padded, [place for place in range(4 * LANES) if place % 4 < 3])
    builder.store(packed, _vector_at(builder, pointer, _INT(0), 3 * LANES), align=1)


@_primitive(BLOCK)
def look_up(builder: Any, pointer: Any, places: Any) -> Any:
    """The floats at a block of places, which are truncated."""
    whole, found = builder.fptosi(places, ir.VectorType(_INT, LANES)), places
    for lane in map(_INT, range(LANES)):
        value = builder.load(builder.gep(pointer, [builder.extract_element(whole, lane)]))
        found = builder.insert_element(found, value, lane)
    return found


@_primitive(BLOCK)
def offsets(builder: Any, rows: Any, stride: Any, columns: Any, step: Any) -> Any:
    """`rows * stride + columns * step`, for `gather`: the lanes hold int32s, which floats could not."""
    whole, total = ir.VectorType(_INT, LANES), []
    for places, factor in ((rows, stride), (columns, step)):
        spread = _splat(builder, builder.bitcast(builder.trunc(factor, _INT), _FLOAT), LANES)
        total.append(builder.mul(builder.fptosi(places, whole), builder.bitcast(spread, whole)))
    return builder.bitcast(builder.add(*total), rows.type)


@_primitive(BLOCK)
def gather(builder: Any, pointer: Any, places: Any) -> Any:
    """The four bytes at each of some `offsets`, as a float. `byte_of` takes them apart."""
    whole, found = builder.bitcast(places, ir.VectorType(_INT, LANES)), places
    for lane in map(_INT, range(LANES)):
        address = builder.gep(pointer, [builder.zext(builder.extract_element(whole, lane), ir.IntType(64))])
        found = builder.insert_element(
            found, builder.load(builder.bitcast(address, _FLOAT.as_pointer()), align=1), lane
        )
    return found


@_primitive(BLOCK)
def byte_of(builder: Any, words: Any, number: Any) -> Any:
    whole = ir.VectorType(_INT, LANES)
    bits = builder.bitcast(builder.mul(builder.trunc(number, _INT), _INT(8)), _FLOAT)
    shifted = builder.lshr(
        builder.bitcast(words, whole), builder.bitcast(_splat(builder, bits, LANES), whole)
    )
    return builder.sitofp(builder.and_(shifted, ir.Constant(whole, [255] * LANES)), words.type)


@_primitive(types.void)
def stream(builder: Any, pointer: Any, index: Any, block: Any) -> None:
    """Store a block on a 64-byte boundary, past the cache and without first reading what was there."""
    instruction = builder.store(block, _vector_at(builder, pointer, index, LANES), align=64)
    instruction.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))


@_primitive(types.void)
def prefetch(builder: Any, pointer: Any, index: Any) -> None:
    """Start loading a cache line. Any address is harmless."""
    address = builder.bitcast(builder.gep(pointer, [index]), ir.IntType(8).as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, _INT(0), _INT(3), _INT(1)])


@_primitive(types.void)
def finish_streaming(builder: Any) -> None:
    builder.fence("seq_cst")
