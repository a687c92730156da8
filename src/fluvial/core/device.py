"""Devices."""

from __future__ import annotations

from typing import Any

from fluvial.backends.cpu import CpuBackend, cpu
from fluvial.core.errors import error

_TYPES = "cpu", "meta", "cuda"


class device:
    """Where a tensor's data lives. Tensors on `meta` have shapes and dtypes, but no data.

    >>> device("cpu")
    device(type='cpu')
    """

    __slots__ = ("index", "type")

    def __init__(self, type: str | device, index: int | None = None) -> None:
        if not isinstance(type, str | device):
            raise TypeError(f"device: expected a string such as 'cpu', but got {type!r}.")
        name, colon, number = str(type).partition(":")
        if name not in _TYPES or (colon and (not number.isdecimal() or index is not None)) or (index or 0) < 0:
            raise RuntimeError(f"device: expected one of {_TYPES} and at most one index, but got {type!r}, {index}.")
        self.type: str = name
        self.index: int | None = int(number) if colon else index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type, self.index)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"


CPU, META = device("cpu"), device("meta")


def usable(requested: str | device | None) -> device:
    """The one object that tensors on that device carry."""
    if requested is None or requested is CPU:
        return CPU
    kind = device(requested).type
    if kind == "cuda":
        raise error(RuntimeError, "this version of fluvial has no CUDA backend. Use device='cpu'.")
    return CPU if kind == "cpu" else META


def backend_of(where: device) -> CpuBackend:
    assert where is CPU
    return cpu
