"""Matrix products by cuBLAS. It is called directly, since CuPy refuses its own calls while a graph is captured."""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
import threading
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

import numpy as np

from fluvial.backends.allocator import OutOfMemoryError
from fluvial.backends.cuda import switches
from fluvial.ir import dtypes, grid
from fluvial.ir.steps import LibraryCall, Operand, Step
from fluvial.kernels.batch import merged_batch

# From library_types.h and cublas_api.h.
DATA_TYPES = {
    dtypes.float32: 0, dtypes.float64: 1, dtypes.float16: 2, dtypes.complex64: 4, dtypes.complex128: 5,
    dtypes.bfloat16: 14,
}  # fmt: skip
_COMPUTE_32, _COMPUTE_64, _COMPUTE_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM, _ALLOCATION_FAILED, _FULL_PRECISION_SUMS = -1, 3, 16
_LARGEST, _WORKSPACE_BYTES, _WORKSPACE_ALIGNMENT = 2**31 - 1, 32 << 20, 256
_MATRIX = [c_void_p, c_int, c_int, c_longlong]  # an address, a dtype, a leading dimension and the batch's stride
_SIGNATURES = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmStridedBatchedEx": [c_void_p, *[c_int] * 5, c_void_p, *_MATRIX * 2, c_void_p, *_MATRIX, *[c_int] * 3],
}


@functools.cache
def _library() -> Any:
    library = ctypes.CDLL(importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas").abs_path)
    for name, parameters in _SIGNATURES.items():
        getattr(library, name).argtypes, getattr(library, name).errcheck = parameters, _checked
    return library


def _checked(status: int, function: Any, arguments: Any) -> int:
    if status:
        kind = OutOfMemoryError if status == _ALLOCATION_FAILED else RuntimeError
        raise kind(f"{function.__name__} failed with cuBLAS's status {status}.")
    return status


class _Handles(threading.local):
    """A handle has one stream at a time, so each thread needs its own."""

    handle: c_void_p | None = None

    def on(self, stream: int, workspace: int) -> c_void_p:
        if self.handle is None:
            _library().cublasCreate_v2(ctypes.byref(handle := c_void_p()))
            _library().cublasSetMathMode(handle, _FULL_PRECISION_SUMS)
            self.handle = handle
        _library().cublasSetStream_v2(self.handle, stream)
        # Setting the stream forgets the workspace. Without one, cuBLAS would allocate inside a graph.
        _library().cublasSetWorkspace_v2(self.handle, workspace + -workspace % _WORKSPACE_ALIGNMENT, _WORKSPACE_BYTES)
        return self.handle


_handles = _Handles()


def _leading(x: Operand) -> int | None:
    """The distance between rows, if cuBLAS can read `x` as the transpose of a matrix that is stored by columns."""
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    if (across == 1 or columns == 1) and (rows == 1 or columns <= down <= _LARGEST):
        return down if rows > 1 else columns
    return None


def transposed(x: Operand) -> Operand:
    return x.permute([*range(len(x.shape) - 2), -1, -2])


def plan_gemm(backend: Any, out: Operand, a: Operand, b: Operand, scale: float = 1.0, adds: bool = False) -> list[Step]:
    """`out = scale * a @ b`, plus `out` if it `adds`. None is empty. `out` may be float32 beside 16-bit operands."""
    if max(*a.shape[-2:], b.shape[-1], math.prod(out.shape[:-2])) > _LARGEST:
        raise RuntimeError(f"cuBLAS takes sizes under 2**31, but got {list(a.shape)} and {list(b.shape)}. Split them.")
    batch = merged_batch([out, a, b], len(out.shape) - 2)
    if len(batch) == 1 and batch[0][1:] == [x.shape[-2] * x.strides[-2] for x in (out, a)] + [0]:
        rows = batch[0][0] * out.shape[-2]  # the batch is more rows for one matrix `b`
        if rows <= _LARGEST:
            out, a = (x.view((rows, x.shape[-1]), x.strides[-2:]) for x in (out, a))
            b, batch = b.view(b.shape[-2:], b.strides[-2:]), []
    if _leading(out) is None and _leading(transposed(out)) is not None:
        out, a, b = map(transposed, (out, b, a))

    def is_readable(x: Operand) -> bool:
        return len(merged_batch([x], len(x.shape) - 2)) < 2 and bool(_leading(x) or _leading(transposed(x)))

    operands = [out, a, b]
    usable = [x if is_readable(x) else grid.temporary(x.dtype, x.shape) for x in operands]
    steps = [
        step for x, own in list(zip(operands, usable))[not adds :] if own is not x for step in backend.copy(own, x)
    ]
    steps.append(_call(*usable, scale=scale, adds=adds))
    return steps if usable[0] is out else steps + backend.copy(out, usable[0])


def _call(out: Operand, a: Operand, b: Operand, *, scale: float, adds: bool) -> LibraryCall:
    """cuBLAS stores by columns, so it is asked for `out.T = b.T @ a.T`."""
    if _leading(out) is None:
        out, a, b = map(transposed, (out, b, a))
    (count, *strides), *_ = merged_batch([out, a, b], len(out.shape) - 2) or [[1, 0, 0, 0]]
    of_out, of_a, of_b = (
        (DATA_TYPES[x.dtype], _leading(x) or _leading(transposed(x)), stride) for x, stride in zip((out, a, b), strides)
    )
    sizes = int(_leading(b) is None), int(_leading(a) is None), out.shape[-1], out.shape[-2], a.shape[-1]
    factors = np.array([scale, adds], dtypes.widened(out.dtype)._numpy)
    if dtypes.real_part(a.dtype) is dtypes.float64:
        compute = _COMPUTE_64
    else:
        compute = (
            _COMPUTE_TF32 if dtypes.real_part(a.dtype) is dtypes.float32 and switches.matmul.allow_tf32 else _COMPUTE_32
        )

    def multiply(stream: int, out: int, a: int, b: int, workspace: int) -> None:
        alpha = factors.ctypes.data
        arrays = alpha, b, *of_b, a, *of_a, alpha + factors.itemsize, out, *of_out
        _library().cublasGemmStridedBatchedEx(
            _handles.on(stream, workspace), *sizes, *arrays, count, compute, _DEFAULT_ALGORITHM
        )

    return LibraryCall(multiply, (out, a, b, grid.temporary(dtypes.uint8, [_WORKSPACE_BYTES + _WORKSPACE_ALIGNMENT])))
