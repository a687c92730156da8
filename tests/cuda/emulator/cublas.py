"""cuBLAS, as its manual describes it: matrices are stored by columns."""

import ctypes

import numpy as np
from ml_dtypes import bfloat16

from tests.cuda.emulator import device

_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16, 4: np.complex64, 5: np.complex128, 14: bfloat16}
settings = {}


def cublasCreate_v2(handle):
    handle._obj.value = 1


def cublasSetMathMode(handle, mode):
    settings["mode"] = mode


def cublasSetStream_v2(handle, stream):
    settings.update(stream=stream, workspace=None)


def cublasSetWorkspace_v2(handle, address, nbytes):
    assert address % 256 == 0
    device.pool.check(address, nbytes)
    settings["workspace"] = address


def _matrices(count, is_transposed, rows, columns, address, code, leading, stride):
    if is_transposed:
        return _matrices(count, False, columns, rows, address, code, leading, stride).mT
    assert leading >= rows
    size = np.dtype(_DTYPES[code]).itemsize
    return device.array_at(address, (count, rows, columns), _DTYPES[code], (stride * size, size, leading * size))


def cublasGemmStridedBatchedEx(handle, transpose_a, transpose_b, m, n, k, alpha, *others):
    of_a, of_b, beta, of_c, (count, compute, _) = others[:4], others[4:8], others[8], others[9:13], others[13:]
    a, b = _matrices(count, transpose_a, m, k, *of_a), _matrices(count, transpose_b, k, n, *of_b)
    c = _matrices(count, False, m, n, *of_c)
    wide = np.dtype(np.float32) if c.itemsize == 2 else c.dtype
    assert a.dtype == b.dtype and c.dtype in (a.dtype, wide) and settings["workspace"]
    assert compute in ([70] if wide.char in "dD" else [68] if a.itemsize == 2 else [68, 77])
    settings["compute"] = compute
    alpha, beta = (np.frombuffer(ctypes.string_at(address, wide.itemsize), wide)[0] for address in (alpha, beta))

    @np.errstate(all="ignore")
    def multiply():
        c[...] = alpha * (a.astype(wide) @ b.astype(wide)) + (beta * c.astype(wide) if beta else 0)

    device.enqueue(settings["stream"], multiply)
