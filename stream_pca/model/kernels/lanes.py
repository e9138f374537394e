"""A SIMD type of eight doubles, for loops that are too short for the auto-vectorizer.

Arithmetic and comparisons are element-wise and broadcast a float operand. LLVM splits the value to
fit the processor's registers.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numba.extending
from llvmlite import ir
from numba.core import cgutils

from stream_pca.jit.compiler import intrinsic, types
from stream_pca.model.kernels.layout import LANES

_extending = cast(Any, numba.extending)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: str) -> None:
        self.element = element
        super().__init__(name=f"lanes({element})")


_VALUES, _MASK = _Vector("double"), _Vector("bit")


def _create_data_model(manager: Any, vector_type: _Vector) -> Any:
    vector = _DOUBLES if vector_type == _VALUES else ir.VectorType(ir.IntType(1), LANES)
    return _extending.models.PrimitiveModel(manager, vector_type, vector)


_extending.register_model(_Vector)(_create_data_model)


def _emit_broadcast(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(_DOUBLES(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _wrap_emitter(emit: Callable[..., Any]) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(_emit_broadcast(builder, value) for value in args))

    return build


def _define_operator(operation: Any, result: _Vector, emit: Callable[..., Any]) -> None:
    def infer_type(a: Any, b: Any) -> Any:
        return result if isinstance(a, _Vector) or isinstance(b, _Vector) else None

    _extending.type_callable(operation)(lambda context: infer_type)
    for sides in ((_Vector, _Vector), (_Vector, types.Float), (types.Float, _Vector)):
        _extending.lower_builtin(operation, *sides)(_wrap_emitter(emit))


_define_operator(
    operator.add, _VALUES, lambda builder, a, b: builder.fadd(a, b, flags=["contract"])
)
_define_operator(
    operator.sub, _VALUES, lambda builder, a, b: builder.fsub(a, b, flags=["contract"])
)
_define_operator(
    operator.mul, _VALUES, lambda builder, a, b: builder.fmul(a, b, flags=["contract"])
)
_define_operator(operator.truediv, _VALUES, lambda builder, a, b: builder.fdiv(a, b))
_define_operator(operator.gt, _MASK, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define_operator(operator.eq, _MASK, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
_define_operator(operator.and_, _MASK, lambda builder, a, b: builder.and_(a, b))


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    return _VALUES(types.float64), _wrap_emitter(lambda builder, lanes: lanes)


@intrinsic
def get_lane_indices(_: Any) -> Any:
    return _VALUES(), _wrap_emitter(lambda builder: _DOUBLES([float(i) for i in range(LANES)]))


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    return _VALUES(mask, a, b), _wrap_emitter(lambda builder, *args: builder.select(*args))


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    def emit(builder: Any, bits: Any) -> Any:
        return cgutils.is_not_null(builder, builder.bitcast(bits, ir.IntType(LANES)))

    return types.boolean(mask), _wrap_emitter(emit)


@intrinsic
def square_root(_: Any, values: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        function_type = ir.FunctionType(_DOUBLES, [_DOUBLES])
        root = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.sqrt.v{LANES}f64"
        )
        return builder.call(root, [lanes])

    return _VALUES(values), _wrap_emitter(emit)


@intrinsic
def sum_lanes(_: Any, values: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        for shift in LANES // 2, LANES // 4, LANES // 8:
            order = ir.VectorType(ir.IntType(32), LANES)([i ^ shift for i in range(LANES)])
            lanes = builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, order))
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return types.float64(values), _wrap_emitter(emit)


def _emit_address(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), _DOUBLES.as_pointer())


@intrinsic
def load(_: Any, pointer: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_address(builder, *args), align=8)

    return _VALUES(pointer, types.int64), build


@intrinsic
def store(_: Any, pointer: Any, offset: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _emit_address(builder, args[0], args[1]), align=8)
        return context.get_dummy_value()

    return types.none(pointer, types.int64, values), build
