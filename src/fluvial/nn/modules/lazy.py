"""Layers that learn the size of their input from their first call, and then turn into ordinary layers."""

from __future__ import annotations

from typing import Any, ClassVar

from fluvial.autograd import no_grad
from fluvial.core.state import forbid_replay
from fluvial.core.tensor import Tensor
from fluvial.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = ["LazyModuleMixin"]


class LazyModuleMixin:
    """Put it before a module's other bases. `initialize_parameters` then gets the arguments of the first call."""

    cls_to_become: ClassVar[Any] = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(LazyModuleMixin._initialize, with_kwargs=True).id

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Override it to `materialize` the parameters and buffers, given the arguments of the first call."""
        raise NotImplementedError(f"{type(self).__name__} is lazy, so it must define `initialize_parameters`.")

    def has_uninitialized_params(self: Any) -> bool:
        """Whether a parameter or buffer of its own still waits for its shape."""
        return any(map(is_lazy, (self._parameters | self._buffers).values()))

    def _initialize(self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        forbid_replay()
        with no_grad():
            self.initialize_parameters(*args, **kwargs)
        if self.has_uninitialized_params():
            raise RuntimeError(f"{type(self).__name__}.initialize_parameters has left some of them without a shape.")
        del self._forward_pre_hooks[self._initialize_hook], self._initialize_hook
        self.__class__ = self.cls_to_become or type(self)


class _LazyLayer(LazyModuleMixin):
    """Builds the layer that it becomes with 0 for the first argument. A subclass names the other arguments."""

    _size_name: str
    _channel_dim: int  # of the input, counted from the back unless it is 1

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        self._shapes = {}
        for registry, kind in (self._parameters, UninitializedParameter), (self._buffers, UninitializedBuffer):
            for name, tensor in list(registry.items()):
                if tensor is not None and tensor.ndim:
                    self._shapes[name], registry[name] = tensor.shape, kind(device=tensor.device, dtype=tensor.dtype)

    def reset_parameters(self: Any) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def initialize_parameters(self: Any, input: Tensor) -> None:
        if not -input.ndim <= self._channel_dim < input.ndim:
            raise RuntimeError(f"{type(self).__name__}: an input of shape {list(input.shape)} has too few dimensions.")
        size, groups = input.shape[self._channel_dim], getattr(self, "groups", 1)
        if size % groups:
            raise ValueError(f"{type(self).__name__}: {size} channels do not divide into {groups} groups.")
        setattr(self, self._size_name, size)
        waiting = {name: shape for name, shape in vars(self).pop("_shapes").items() if is_lazy(getattr(self, name))}
        for name, shape in waiting.items():
            known = size if getattr(self, "transposed", False) else size // groups
            getattr(self, name).materialize([length or known for length in shape])
        if waiting:
            self.reset_parameters()


def lazy_form(base: type[_LazyLayer], layer: Any, channel_dim: int, arguments: str, shape: tuple[int, ...]) -> Any:
    """The class `Lazy<layer>`. Its example builds it from `arguments`, and calls it on an input of `shape`."""
    name, size_name = f"Lazy{layer.__name__}", base._size_name
    doc = f"""`{layer.__name__}` without `{size_name}`, which it takes from its first input.

    >>> layer = {name}({arguments})
    >>> _ = layer(flow.ones{shape})
    >>> type(layer).__name__, layer.{size_name}
    ('{layer.__name__}', 3)
    """
    facts = {"cls_to_become": layer, "_channel_dim": channel_dim}
    return type(name, (base, layer), facts | {"__doc__": doc, "__module__": layer.__module__})


def lazy_forms(base: type[_LazyLayer], *layers: Any, arguments: str = "", needs_batch: bool = False) -> list[Any]:
    """Those of a layer's classes for one, two and three dimensions."""
    return [
        lazy_form(base, layer, 1 if needs_batch else -1 - rank, arguments, (2, 3, *[2] * rank))
        for rank, layer in enumerate(layers, 1)
    ]
