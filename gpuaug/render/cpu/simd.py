"""Raw pointers and four-float vectors, which Numba lacks. LLVM lowers them for whatever CPU it runs on.

One vector holds one pixel (R, G, B and a spare), so a filter tap is one load and one multiply-add.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, models, register_model

# No "nnan" or "ninf": users' float images may hold either, and must not turn into undefined behaviour.
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"contract", "arcp", "nsz", "reassoc"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
compiled = njit(no_cpython_wrapper=True, **OPTIONS)
inlined = njit(no_cpython_wrapper=True, forceinline=True, **OPTIONS)

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_QUAD, _OCTET = ir.VectorType(_FLOAT, 4), ir.VectorType(_FLOAT, 8)


class _QuadType(types.Type):
    def __init__(self) -> None:
        super().__init__("float32x4")


@register_model(_QuadType)
class _QuadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _QUAD)


quad = _QuadType()
Floats = types.CPointer(types.float32)


def _primitive(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *arguments)` callable from compiled code."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            result = emit(builder, *values)
            return context.get_dummy_value() if result is None else result

        typers: list[Callable[..., Any]] = [
            lambda context: (signature, generate),
            lambda context, a: (signature, generate),
            lambda context, a, b: (signature, generate),
            lambda context, a, b, c: (signature, generate),
            lambda context, a, b, c, d: (signature, generate),
        ]
        return intrinsic(typers[len(signature.args)])

    return define


def _pointer_to(element: Any, llvm_element: Any) -> Any:
    cast = _primitive(types.CPointer(element)(types.int64))
    return cast(lambda builder, address: builder.inttoptr(address, llvm_element.as_pointer()))


bytes_at = _pointer_to(types.uint8, ir.IntType(8))
floats_at = _pointer_to(types.float32, _FLOAT)
longs_at = _pointer_to(types.int64, ir.IntType(64))
doubles_at = _pointer_to(types.float64, ir.DoubleType())


@_primitive(types.CPointer(types.int32)(Floats))
def as_ints(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, _INT.as_pointer())


def _advance(_: Any, pointer: Any, count: Any) -> Any:
    """`pointer + count`, in elements."""
    return pointer(pointer, types.int64), lambda context, builder, _, values: builder.gep(
        values[0], values[1:]
    )


advance: Any = intrinsic(_advance)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _as_vector(builder: Any, pointer: Any, vector: Any) -> Any:
    return builder.bitcast(pointer, vector.as_pointer())


@_primitive(quad(types.float32, types.float32, types.float32))
def pixel(builder: Any, *channels: Any) -> Any:
    vector = ir.Constant(_QUAD, [0.0] * 4)
    for position, value in enumerate(channels):
        vector = builder.insert_element(vector, value, _INT(position))
    return vector


@_primitive(types.float32(quad, types.int64))
def lane(builder: Any, vector: Any, position: Any) -> Any:
    return builder.extract_element(vector, position)


@_primitive(quad(Floats))
def load(builder: Any, pointer: Any) -> Any:
    return builder.load(_as_vector(builder, pointer, _QUAD), align=4)


@_primitive(quad(types.CPointer(types.uint8)))
def load_bytes(builder: Any, pointer: Any) -> Any:
    """Four bytes as floats."""
    packed = builder.load(_as_vector(builder, pointer, ir.VectorType(ir.IntType(8), 4)), align=1)
    return builder.uitofp(packed, _QUAD)


@_primitive(quad(quad, quad, types.float32))
def add_scaled(builder: Any, total: Any, vector: Any, weight: Any) -> Any:
    """`total + vector * weight`."""
    single = builder.insert_element(ir.Constant(_QUAD, ir.Undefined), weight, _INT(0))
    product = builder.fmul(vector, _shuffle(builder, single, single, [0] * 4), flags=("contract", "nsz"))
    return builder.fadd(total, product, flags=("contract", "nsz"))


@_primitive(types.void(Floats, types.int64, types.UniTuple(quad, 4)))
def store_planar(builder: Any, planes: Any, plane_stride: Any, pixels: Any) -> None:
    """Write four pixels as four neighbours in each of three planes."""
    a, b, c, d = (builder.extract_value(pixels, index) for index in range(4))
    front, back = _shuffle(builder, a, b, list(range(8))), _shuffle(builder, c, d, list(range(8)))
    for channel in range(3):
        values = _shuffle(builder, front, back, list(range(channel, 16, 4)))
        builder.store(values, _as_vector(builder, planes, _QUAD), align=4)
        planes = builder.gep(planes, [plane_stride])


@_primitive(types.void(Floats, Floats))
def stream_eight(builder: Any, target: Any, source: Any) -> None:
    """Copy eight floats to a 32-byte boundary, past the cache and without first reading what was there."""
    values = builder.load(_as_vector(builder, source, _OCTET), align=4)
    store = builder.store(values, _as_vector(builder, target, _OCTET), align=32)
    store.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))


@_primitive(types.void())
def finish_streaming(builder: Any) -> None:
    builder.fence("seq_cst")


@inlined
def larger(a: Any, b: Any) -> Any:
    """One instruction, unlike `max`, and `b` if `a` is NaN."""
    return a if a > b else b


@inlined
def smaller(a: Any, b: Any) -> Any:
    return a if a < b else b


@inlined
def clamp(value: Any, low: Any, high: Any) -> Any:
    return smaller(larger(value, low), high)
