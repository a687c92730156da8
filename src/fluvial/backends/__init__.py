"""Backends turn operations on strided operands into steps, and link steps into functions.

Only `cudnn` and `cuda.matmul` are public. They hold PyTorch's switches.
"""

from fluvial.backends import cuda
from fluvial.backends.cuda.switches import cudnn

__all__ = ["cuda", "cudnn"]


def __dir__() -> list[str]:
    return __all__
