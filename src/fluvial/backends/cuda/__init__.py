"""The CUDA backend. `matmul` is PyTorch's `backends.cuda.matmul`."""

from fluvial.backends.cuda.switches import matmul

__all__ = ["matmul"]


def __dir__() -> list[str]:
    return __all__
