"""Version 1 of the checkpoint format: a nested object, as JSON and a flat dict of tensors. See docs/checkpoints.md."""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from fluvial.core.tensor import Tensor
from fluvial.nn.parameter import Parameter
from fluvial.serialization.copying import attributes_of, memory_of

_RESERVED_NAME = "__metadata__"
_SEQUENCES = {"list": list, "tuple": tuple}
_MAPPINGS = {"ordered_dict": OrderedDict, "dict": dict}


def is_plain_data(value: Any, enclosing: tuple[int, ...] = ()) -> bool:
    """Whether the format would keep every type and attribute in `value`, but for those of NumPy's scalars."""
    kind = type(value)
    if kind in (Tensor, Parameter):
        return not value.is_meta and not attributes_of(value)
    if isinstance(value, np.generic):
        return value.dtype.kind in "biufcU"
    if kind not in (list, tuple, dict, OrderedDict):
        return value is None or kind in (bool, int, float, complex, str)
    items = itertools.chain(value, value.values()) if isinstance(value, dict) else value
    return id(value) not in enclosing and all(is_plain_data(item, (*enclosing, id(value))) for item in items)


def check_is_local(tensor: Tensor, name: str) -> None:
    if tensor._meta.layout is not None:
        raise NotImplementedError(
            f"save: {name} is a global tensor. Gather it on one rank by passing `global_dst_rank` on all, or let"
            " each write its own pieces with `fluvial.parallel.save`."
        )


def storable(array: np.ndarray) -> np.ndarray:
    """Safetensors takes the bytes as they lie, and has no complex128."""
    array = np.asarray(array, order="C")
    return array[..., None].view(np.float64) if array.dtype == np.complex128 else array


class Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[Hashable, str] = {}  # by the memory that a tensor views

    def encode(self, value: Any, path: tuple[str, ...] = ()) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufcU":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, complex):
            return {"complex": [self.encode(value.real), self.encode(value.imag)]}
        if isinstance(value, Tensor) and not value.is_meta:
            return self._tensor(value, ".".join(path))
        for tag, kind in _SEQUENCES.items():
            if isinstance(value, kind):
                return {tag: [self.encode(item, (*path, str(index))) for index, item in enumerate(value)]}
        for tag, mapping in _MAPPINGS.items():
            if isinstance(value, mapping):
                return {tag: [[self.encode(key, path), self.encode(value[key], (*path, str(key)))] for key in value]}
        raise TypeError(
            f"save: {'.'.join(path) or 'the object'} is a {type(value).__name__}, but a safetensors file holds only"
            " tensors, numbers, strings and None, in dicts, lists and tuples. Save a module's or optimizer's"
            " `state_dict()`, or name the file *.pt."
        )

    def _tensor(self, tensor: Tensor, path: str) -> dict[str, Any]:
        name = self._names.get(memory := memory_of(tensor))
        if name is None:
            name = self._names[memory] = self._free_name(path or "tensor")
            self.tensors[name] = tensor
        flags = {
            "complex128": tensor.dtype._numpy == np.complex128,
            "parameter": isinstance(tensor, Parameter),
            "requires_grad": tensor.requires_grad,
        }
        return {"tensor": {"name": name} | {flag: True for flag, holds in flags.items() if holds}}

    def _free_name(self, path: str) -> str:
        path = path.encode(errors="backslashreplace").decode()
        candidates = itertools.chain([path], (f"{path}#{number}" for number in itertools.count(1)))
        return next(name for name in candidates if name not in self.tensors and name != _RESERVED_NAME)


class Decoder:
    def __init__(self, data: Mapping[str, Tensor]) -> None:
        self._data = dict(data)
        self._tensors: dict[tuple[str, bool, bool], Tensor] = {}

    def decode(self, node: Any) -> Any:
        if node is None or isinstance(node, bool | int | float | str):
            return node
        [(tag, content)] = node.items()
        if tag == "tensor":
            return self.tensor(**content)
        if tag == "float":
            return float(content)
        if tag == "complex":
            return complex(*map(self.decode, content))
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](map(self.decode, content))
        return _MAPPINGS[tag]((self.decode(key), self.decode(value)) for key, value in content)

    def tensor(
        self, name: str, complex128: bool = False, parameter: bool = False, requires_grad: bool = False
    ) -> Tensor:
        """Tied tensors come back as one object, or where their flags differ, on one memory."""
        key = name, parameter, requires_grad
        if key not in self._tensors:
            data = self._stored(name, complex128).detach()
            self._tensors[key] = Parameter(data, requires_grad) if parameter else data.requires_grad_(requires_grad)
        return self._tensors[key]

    def _stored(self, name: str, complex128: bool) -> Tensor:
        return self._data[name]
