"""The compiler: it records primitives, simplifies and fuses them, and plans their memory."""

from fluvial.backends.llvm.jit import kernel_count
from fluvial.core.state import state as _state

__all__ = ["is_compiling", "kernel_count"]


def is_compiling() -> bool:
    """Whether this thread is inside a compiled function.

    >>> flow.compile(is_compiling)(), is_compiling()
    (True, False)
    """
    return _state.recorder is not None
