"""A GPU made of the host's memory and a C++ compiler, which stands in for CuPy, cuBLAS, cuDNN and NCCL.

It runs the very CUDA C that the backend generates. Work is put off until something waits for it, and new memory is
filled with NaNs, so a missing wait or an unwritten element shows as a wrong value.
"""

import contextlib
import sys
from unittest import mock

from fluvial.backends.cuda import cublas as real_cublas
from fluvial.backends.cuda import cudnn as real_cudnn
from fluvial.backends.cuda import failures, kernels, runtime
from fluvial.core.caches import forget_plans
from tests.cuda.emulator import cublas, cudnn, cupy, nccl


@contextlib.contextmanager
def emulated_gpu():
    modules = {"cupy": cupy, "cupyx": cupy.cupyx, "cupy.cuda.nccl": nccl}
    outer = {name: sys.modules.get(name) for name in modules}
    with (
        mock.patch.object(kernels, "compiled", lambda source, architecture: source.encode()),
        mock.patch.object(real_cublas, "_library", lambda: cublas),
        mock.patch.object(real_cudnn, "front_end", lambda: None),
        mock.patch.object(runtime.process, "index", None),
    ):
        try:
            _switch_to(modules)
            yield
        finally:
            failures.unchecked.clear()
            _switch_to(outer)


@contextlib.contextmanager
def emulated_cudnn():
    with mock.patch.object(real_cudnn, "front_end", lambda: cudnn):
        try:
            forget_plans()
            yield cudnn.executed
        finally:
            forget_plans()


def _switch_to(modules):
    for name, module in modules.items():
        sys.modules.pop(name, None)
        sys.modules.update({name: module} if module else {})
    runtime.cupy.cache_clear()
    runtime.census.cache_clear()
    forget_plans()
