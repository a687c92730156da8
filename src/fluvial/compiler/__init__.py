"""The compiler: it records primitives, simplifies and fuses them, and plans their memory."""

from fluvial.backends.cuda import runtime as _runtime
from fluvial.backends.llvm import jit as _jit
from fluvial.core.namespaces import publish
from fluvial.core.state import state as _state

__all__ = ["is_compiling", "kernel_count"]


def kernel_count() -> int:
    """The number of distinct kernels that this process has loaded. New shapes do not raise it."""
    return _jit.kernel_count() + len(_runtime.kernels)


def is_compiling() -> bool:
    """Whether this thread is inside a compiled function.

    >>> flow.compile(is_compiling)(), is_compiling()
    (True, False)
    """
    return _state.recorder is not None


publish(globals())
