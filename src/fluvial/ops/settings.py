"""Switches that trade exactness for speed on a GPU. The CPU is deterministic and exact under any of them."""

from __future__ import annotations

from fluvial.backends.cuda.switches import algorithms, matmul
from fluvial.core.errors import error

__all__ = [
    "are_deterministic_algorithms_enabled", "get_float32_matmul_precision",
    "is_deterministic_algorithms_warn_only_enabled", "set_float32_matmul_precision", "use_deterministic_algorithms",
]  # fmt: skip


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask for the same bits on every run. On the CPU every op gives them anyway."""
    if not isinstance(mode, bool) or not isinstance(warn_only, bool):
        raise error(TypeError, f"expected True or False, but got {mode!r} and {warn_only!r}.")
    algorithms.are_deterministic, algorithms.only_warn = mode, warn_only


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given.

    >>> are_deterministic_algorithms_enabled()
    False
    """
    return algorithms.are_deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given as `warn_only`."""
    return algorithms.only_warn


def set_float32_matmul_precision(precision: str) -> None:
    """The least precision that float32 products may have. On the CPU they always have the highest."""
    if precision not in ("highest", "high", "medium"):
        raise error(RuntimeError, f"expected 'highest', 'high' or 'medium', but got {precision!r}.")
    matmul.precision = precision


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last given.

    >>> get_float32_matmul_precision()
    'highest'
    """
    return matmul.precision
