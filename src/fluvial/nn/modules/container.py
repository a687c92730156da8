"""Modules that hold other modules, or parameters."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, MutableMapping, ValuesView
from typing import Any, Self

from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.nn.modules.changes import watch
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


def _position(container: Any, index: int) -> int:
    count = len(container)
    if not -count <= operator.index(index) < count:
        raise IndexError(f"index {index} is out of range for a {container._get_name()} of length {count}.")
    return operator.index(index) % count


class _Container(Module):
    def _entries(self) -> dict[str, Any]:
        if state.recorder is not None:  # a container is read without being called
            watch(self)
        return self._modules

    def __len__(self) -> int:
        return len(self._entries())


class _ModuleSequence(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries().values())

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return self._sliced(list(self._entries().items())[idx])
        return list(self)[_position(self, idx)]

    def _sliced(self, entries: list[tuple[str, Module]]) -> Self:
        raise NotImplementedError

    def __setitem__(self, idx: int, module: Module) -> None:
        self.add_module(list(self._modules)[_position(self, idx)], module)

    def __delitem__(self, idx: int | slice) -> None:
        modules = list(self)
        del modules[idx]
        self._renumber(modules)

    def _renumber(self, modules: list[Module]) -> None:
        self._modules = {str(number): module for number, module in enumerate(modules)}

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        # A slice of a Sequential keeps its names, so the next number may be taken.
        self.add_module(next(str(n) for n in itertools.count(len(self)) if str(n) not in self._modules), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        for module in list(modules):
            self.append(module)
        return self

    __iadd__ = extend

    def insert(self, index: int, module: Module) -> Self:
        """Add a module before position `index`."""
        if not isinstance(module, Module):
            raise TypeError(f"insert: expected a module, but got {type(module).__name__}.")
        modules = list(self)
        modules.insert(index, module)
        self._renumber(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove the module at a position, or those of a slice, and return what was removed."""
        removed = self[key]
        del self[key]
        return removed


class Sequential(_ModuleSequence):
    """Calls its modules in turn. An `OrderedDict` gives them names.

    >>> Sequential(flow.nn.ReLU(), flow.nn.Flatten(0))(flow.tensor([[-1.0], [2.0]]))
    tensor([0., 2.])
    """

    def __init__(self, *args: Any) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        named = args[0] if is_named else {str(number): module for number, module in enumerate(args)}
        for name, module in named.items():
            self.add_module(name, module)

    def _sliced(self, entries: list[tuple[str, Module]]) -> Self:
        return type(self)(OrderedDict(entries))

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"only a Sequential can be added to a Sequential, but got {type(other).__name__}.")
        return Sequential(*self, *other)

    def __mul__(self, count: int) -> Sequential:
        if not isinstance(count, int):
            return NotImplemented
        if count <= 0:
            raise ValueError(f"a Sequential can be repeated only once or more, but got {count}.")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Tensor | Any:
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_ModuleSequence):
    """A list whose modules are registered.

    >>> ModuleList(flow.nn.Tanh() for _ in range(3))
    ModuleList(
      (0-2): 3 x Tanh()
    )
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def _sliced(self, entries: list[tuple[str, Module]]) -> Self:
        return type(self)([module for _, module in entries])

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return lines


class ModuleDict(_Container):
    """A dict whose modules are registered.

    >>> list(ModuleDict({"head": flow.nn.Linear(2, 1)}).state_dict())
    ['head.weight', 'head.bias']
    """

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def __getitem__(self, key: str) -> Any:
        return self._entries()[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __contains__(self, key: str) -> bool:
        return key in self._entries()

    def keys(self) -> KeysView[str]:
        """The names, in the order in which they were added."""
        return self._entries().keys()

    def values(self) -> ValuesView[Any]:
        """The modules, in the order of `keys`."""
        return self._entries().values()

    def items(self) -> ItemsView[str, Any]:
        """Each name with its module."""
        return self._entries().items()

    def pop(self, key: str) -> Any:
        """Remove the module of that name, and return it."""
        return self._modules.pop(key)

    def clear(self) -> None:
        """Remove all the modules."""
        self._modules.clear()

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Add or replace modules, from a mapping or from pairs."""
        for key, module in dict(modules).items():
            self[key] = module


def _learned(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


def _described(value: Any) -> str:
    if not isinstance(value, Tensor):
        return f"Object of type: {type(value).__name__}"
    return f"Parameter containing: [{value.dtype} of size {'x'.join(map(str, value.shape))}]"


class ParameterList(Module):
    """A list whose tensors become registered parameters.

    >>> list(ParameterList([flow.ones(1), flow.ones(2)]).state_dict())
    ['0', '1']
    """

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self.extend(values)

    def __len__(self) -> int:
        watch(self)
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, idx: int | slice) -> Any:
        return type(self)(list(self)[idx]) if isinstance(idx, slice) else getattr(self, str(_position(self, idx)))

    def __setitem__(self, idx: int, param: Any) -> None:
        setattr(self, str(_position(self, idx)), _learned(param))

    def append(self, value: Any) -> Self:
        """Add a value at the end. A tensor becomes a parameter."""
        setattr(self, str(self._size), _learned(value))
        self._size += 1
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        """`append` each of the values."""
        if isinstance(values, Tensor):
            raise TypeError("ParameterList: expected an iterable of tensors, but got one tensor. Put it in a list.")
        for value in list(values):
            self.append(value)
        return self

    __iadd__ = extend

    def extra_repr(self) -> str:
        return "\n".join(f"  ({index}): {_described(value)}" for index, value in enumerate(self))


class ParameterDict(Module):
    """A dict whose tensors become registered parameters. As in PyTorch, a plain dict is taken in sorted order.

    >>> list(ParameterDict({"b": flow.ones(1), "a": flow.ones(2)}).state_dict())
    ['a', 'b']
    """

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"ParameterDict: a key must be a string, but got {key!r}.")
        setattr(self, key, _learned(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def keys(self) -> KeysView[str]:
        """The names, in the order in which they were added."""
        watch(self)
        return self._keys.keys()

    def __len__(self) -> int:
        return len(self.keys())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __reversed__(self) -> Iterator[str]:
        return reversed(list(self))

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    values, items, get, setdefault = Mapping.values, Mapping.items, Mapping.get, MutableMapping.setdefault

    def pop(self, key: str) -> Any:
        """Remove the entry of that name, and return its value."""
        value = self[key]
        del self[key]
        return value

    def popitem(self) -> tuple[str, Any]:
        """Remove the last entry, and return its name and its value."""
        if not self._keys:
            raise KeyError("popitem: the ParameterDict is empty")
        key = list(self)[-1]
        return key, self.pop(key)

    def clear(self) -> None:
        """Remove all the entries."""
        for key in list(self):
            del self[key]

    def update(self, parameters: Any) -> None:
        """Add or replace entries. Those of a mapping come in sorted order, unless it is an `OrderedDict`."""
        entries = dict(parameters)
        is_unordered = isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict)
        for key in sorted(entries) if is_unordered else entries:
            self[key] = entries[key]

    def copy(self) -> ParameterDict:
        """Another `ParameterDict` of the same parameters."""
        return ParameterDict(self)

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        """A new `ParameterDict`, with `default` under each of `keys`."""
        return ParameterDict((key, default) for key in keys)

    def __ior__(self, other: ParameterDict) -> Self:
        self.update(other)
        return self

    def __or__(self, other: ParameterDict) -> ParameterDict:
        return self.copy().__ior__(other)

    def extra_repr(self) -> str:
        return "\n".join(f"  ({key}): {_described(self[key])}" for key in self)
