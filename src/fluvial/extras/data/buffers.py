"""Ragged batches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fluvial.core.device import CPU
from fluvial.core.meta import Size
from fluvial.core.state import forbid_replay
from fluvial.core.tensor import Tensor
from fluvial.extras.data.exchange import LOCAL, Spread, array_of
from fluvial.ir import dtypes


class _BufferType:
    """The `dtype` of every `TensorBuffer`. No tensor can have it.

    >>> TensorBuffer([[1], [2, 3]]).dtype
    fluvial.tensor_buffer
    """

    def __repr__(self) -> str:
        return "fluvial.tensor_buffer"

    def __reduce__(self) -> str:
        return "tensor_buffer"


tensor_buffer = _BufferType()


class TensorBuffer:
    """A batch of arrays, each with its own shape and dtype. It copies the tensors, arrays or lists that it is given.

    A global one comes from a reader or a global tensor. Its `shape` is the whole's, and its elements are this rank's.

    >>> ragged = TensorBuffer([flow.ones(2), np.arange(3)])
    >>> ragged.shape, ragged.numpy()
    (fluvial.Size([2]), [array([1., 1.], dtype=float32), array([0, 1, 2])])
    """

    dtype, device = tensor_buffer, CPU

    def __init__(self, elements: Iterable[Any]) -> None:
        self._arrays = [np.frombuffer(e, np.uint8) if isinstance(e, bytes) else array_of(e).copy() for e in elements]
        if odd := [array.dtype for array in self._arrays if not dtypes.is_known(array.dtype)]:
            raise TypeError(f"TensorBuffer: elements must be bytes, or arrays of numbers, but one holds {odd[0]}.")
        self.shape, self._spread = Size([len(self._arrays)]), LOCAL
        self._origins: Sequence[Any] = ()  # where each element was read, for errors

    @property
    def is_global(self) -> bool:
        """Whether its elements are spread over the ranks of a placement."""
        return self._spread.placement is not None

    @property
    def placement(self) -> Any:
        """The ranks that hold it, or None if it is local."""
        return self._spread.placement

    @property
    def sbp(self) -> tuple[Any, ...]:
        """How its elements are spread over those ranks."""
        return self._spread.sbp

    def numpy(self) -> list[np.ndarray]:
        """This rank's elements, in a flat list whatever the shape.

        >>> TensorBuffer([b"ab"]).numpy()
        [array([97, 98], dtype=uint8)]
        """
        forbid_replay()
        return list(self._arrays)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len: the tensor buffer has no dimensions.")
        return self.shape[0]

    def __repr__(self) -> str:
        where = f", placement={self.placement}, sbp={self.sbp}" if self.is_global else ""
        return f"TensorBuffer(shape={tuple(self.shape)}{where})"


def assembled(
    arrays: Iterable[np.ndarray], shape: Sequence[int], spread: Spread = LOCAL, origins: Sequence[Any] = ()
) -> TensorBuffer:
    made = TensorBuffer(())
    made._arrays, made.shape, made._spread, made._origins = list(arrays), Size(shape), spread, origins
    return made


def ragged_like(buffer: TensorBuffer, arrays: Iterable[np.ndarray]) -> TensorBuffer:
    return assembled(arrays, buffer.shape, buffer._spread, buffer._origins)


def dense_like(buffer: TensorBuffer, rows: Sequence[Any], shape: Sequence[int], dtype: dtypes.dtype) -> Tensor:
    """A tensor with one of `rows`, which have `shape`, in the place of each element."""
    with np.errstate(invalid="ignore", over="ignore"):
        piece = np.array(rows, dtype._numpy)
    leading = list(buffer.shape)
    if buffer.is_global and leading:
        leading[0] = len(rows) // max(int(np.prod(leading[1:])), 1)
    return buffer._spread.tensor(piece.reshape((*leading, *shape)))


def elements(caller: str, buffer: Any) -> list[np.ndarray]:
    if not isinstance(buffer, TensorBuffer):
        raise TypeError(
            f"{caller}: expected a tensor buffer, but got {type(buffer).__name__}. Use `tensor_to_tensor_buffer`."
        )
    return buffer.numpy()


def origin(buffer: TensorBuffer, index: int) -> str:
    return str(buffer._origins[index]) if buffer._origins else f"element {index}"


def row_for_each(caller: str, name: str, value: Any, buffer: TensorBuffer, shape: tuple[int, ...] = ()) -> np.ndarray:
    """`value`, which has one row of `shape` for each element, for this rank's elements."""
    wanted = (*buffer.shape, *shape)
    if (given := tuple(value.shape if isinstance(value, Tensor) else np.shape(value))) != wanted:
        raise RuntimeError(f"{caller}: {name} must have the shape {list(wanted)}, but has {list(given)}.")
    rows = buffer._spread.piece(caller, value)
    if not dtypes.is_known(rows.dtype) or rows.dtype.kind == "c":
        raise TypeError(f"{caller}: {name} must hold real numbers, but holds {rows.dtype}.")
    return rows.reshape(-1, *shape)
