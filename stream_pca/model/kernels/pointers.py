"""Pointer and BLAS intrinsics for the kernels.

Kernels take the header `h` and address a region as `get_pointer(h, h.mean)`. Unlike arrays,
pointers add no reference counting and no negative-index checks to the row loop.
"""

from typing import Any, cast

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import get_cython_function_address

from stream_pca.jit.compiler import intrinsic, types
from stream_pca.model.kernels.layout import Header

Pointer = Any

_POINTER = types.CPointer(types.float64)


def create_header_getter(structure: type) -> Any:
    """Return an intrinsic that views the start of an array as the ctypes `structure`."""
    record_type = cast(Any, numba).from_dtype(np.dtype(structure))

    @intrinsic
    def get_record(_: Any, array: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            data = context.make_array(array)(context, builder, args[0]).data
            return builder.bitcast(data, context.get_value_type(record_type))

        return record_type(array), build

    return get_record


get_header = create_header_getter(Header)


@intrinsic
def get_pointer(_: Any, base: Any, offset: Any) -> Any:
    """Return a pointer `offset` doubles after `base`: an array, the header or a pointer."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = args[0]
        if isinstance(base, types.Array):
            start = context.make_array(base)(context, builder, start).data
        return builder.gep(builder.bitcast(start, ir.DoubleType().as_pointer()), [args[1]])

    return _POINTER(base, types.int64), build


# Explicit, so that the row loop releases the GIL only for calls long enough to repay the cost.
release_gil = types.ExternalFunction("PyEval_SaveThread", types.intp())
acquire_gil = types.ExternalFunction("PyEval_RestoreThread", types.none(types.intp))


def _bind_blas_routine(name: str) -> Any:
    """Bind SciPy's routine by symbol name, because code with a raw address cannot be cached."""
    symbol = f"stream_pca_{name}"
    binding.add_symbol(symbol, get_cython_function_address("scipy.linalg.cython_blas", name))

    @intrinsic
    def call(_: Any, arguments: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            references = []
            for argument_type, value in zip(
                arguments, cgutils.unpack_tuple(builder, args[0]), strict=True
            ):
                if isinstance(argument_type, types.Integer):
                    value = builder.trunc(value, ir.IntType(32))
                if argument_type != _POINTER:
                    value = cgutils.alloca_once_value(builder, value)
                references.append(builder.bitcast(value, cgutils.voidptr_t))
            function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(references))
            builder.call(
                cgutils.get_or_insert_function(builder.module, function_type, symbol), references
            )
            return context.get_dummy_value()

        return types.none(arguments), build

    return call


# Each takes one tuple of Fortran arguments. Fortran reads row-major matrices as transposed.
dgemm = _bind_blas_routine("dgemm")
dsyrk = _bind_blas_routine("dsyrk")
PLAIN, TRANSPOSED, UPPER = ord("N"), ord("T"), ord("U")
