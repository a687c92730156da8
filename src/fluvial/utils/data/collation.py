"""From a list of examples to a batch."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ops import as_tensor, stack, tensor


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSU"


def _mapping_like(model: Mapping[Any, Any], entries: dict[Any, Any]) -> Any:
    with contextlib.suppress(TypeError):
        if not isinstance(model, MutableMapping):
            return type(model)(entries)  # type: ignore[call-arg]
        (result := copy.copy(model)).update(entries)  # a copy keeps its other attributes
        return result
    return entries


def _sequence_like(model: Sequence[Any], items: list[Any]) -> Any:
    """As in PyTorch, a plain tuple becomes a list."""
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    with contextlib.suppress(TypeError):
        return type(model)(items)  # type: ignore[call-arg]
    return items


def default_convert(data: Any) -> Any:
    """One example, with tensors in place of its NumPy arrays.

    >>> default_convert({"x": np.arange(2), "y": 1})
    {'x': tensor([0, 1]), 'y': 1}
    """
    if _is_numeric_array(data):
        return as_tensor(data)
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _sequence_like(data, [default_convert(item) for item in data])
    return data


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the examples' tensors, arrays and numbers, wherever they lie in their dicts, lists and tuples.

    >>> default_collate([{"x": 1, "name": "a"}, {"x": 2, "name": "b"}])
    {'x': tensor([1, 2]), 'name': ['a', 'b']}
    """
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(list(batch))
    if _is_numeric_array(first):
        if len(shapes := set(map(np.shape, batch))) > 1:
            raise RuntimeError(f"default_collate: cannot stack arrays of shapes {sorted(shapes)}. Pass a `collate_fn`.")
        return tensor(np.array(batch))
    if isinstance(first, float | int):
        return tensor(batch, dtype=dtypes.float64 if isinstance(first, float) else None)
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        return _mapping_like(first, {key: default_collate([example[key] for example in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"default_collate: the examples have lengths {sorted(lengths)}. Pass a `collate_fn`.")
        return _sequence_like(first, [default_collate(column) for column in zip(*batch)])
    kind = f"array of {first.dtype}" if isinstance(first, np.ndarray) else type(first).__name__
    raise TypeError(f"default_collate: expected tensors, arrays or numbers, but found {kind}. Pass a `collate_fn`.")
