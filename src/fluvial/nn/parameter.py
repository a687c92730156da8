"""Tensors that register themselves with the module that they are assigned to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self, TypeAlias, TypeVar

from fluvial.core.namespaces import publish
from fluvial.core.tensor import Tensor, alias
from fluvial.distributed.defaults import is_global_by_default
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops import empty

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]

T = TypeVar("T", bound=Tensor)


def _leaf(cls: type[T], data: Tensor | None, requires_grad: bool) -> T:
    if data is not None and not isinstance(data, Tensor):
        raise TypeError(f"{cls.__name__}: expected a tensor, but got {type(data).__name__}. Use `fluvial.tensor`.")
    leaf = object.__new__(cls)
    alias(empty(0) if data is None else data.detach(), into=leaf).requires_grad_(requires_grad)
    return leaf


class Parameter(Tensor):
    """A tensor that a module learns. It shares the memory of `data`.

    >>> Parameter(flow.ones(2))
    Parameter containing:
    tensor([1., 1.], requires_grad=True)
    """

    __slots__ = ()

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return _leaf(cls, data, requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


# One that a layer's options may leave out. Unlike `| None`, it lets `init.zeros_(layer.bias)` pass a type checker.
OptionalParameter: TypeAlias = Parameter | Any


class Buffer(Tensor):
    """A tensor that a module keeps but does not learn. It is in the state dict if it is `persistent`.

    >>> module = flow.nn.Module()
    >>> module.total = Buffer(flow.zeros(1))
    >>> list(module.state_dict())
    ['total']
    """

    __slots__ = ()
    persistent = True

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer = _leaf(cls, data, getattr(data, "requires_grad", False))
        buffer.persistent = persistent
        return buffer


class _Uninitialized(Tensor):
    """A tensor whose shape is not known yet. It has a dtype and a device, which it keeps in an empty stand-in."""

    __slots__ = ()
    cls_to_become: type[Tensor]
    _stand_in: Tensor

    @classmethod
    def _like(cls, stand_in: Tensor, requires_grad: bool) -> Self:
        made = _leaf(cls.cls_to_become, stand_in, requires_grad)
        made.__class__, made._stand_in = cls, stand_in  # type: ignore[attr-defined]
        return made  # type: ignore[return-value]

    def materialize(self, shape: Sequence[int], device: Any = None, dtype: DType | None = None) -> None:
        """Become an ordinary tensor of `shape`, still to be filled. Whoever holds this object sees that."""
        if device is None and not is_global_by_default():
            device = self.device
        data = empty(shape, device=device, dtype=dtype or self.dtype)
        del self._stand_in
        self.__class__ = self.cls_to_become  # type: ignore[assignment]
        alias(data, self._node, into=self)

    def _refuse(self, kind: type[Exception] = ValueError) -> Any:
        raise kind(f"this {type(self).__name__} has no shape yet. Call its module once, or load a state dict into it.")

    def _replace_stand_in(self, data: Tensor) -> None:
        self._stand_in = getattr(data, "_stand_in", data)

    _meta: Any = property(_refuse)  # every op reads it
    shape: Any = property(lambda self: self._refuse(RuntimeError))
    dtype: Any = property(lambda self: self._stand_in.dtype)
    device: Any = property(lambda self: self._stand_in.device)
    ndim: Any = 1
    data: Any = property(lambda self: self._stand_in, _replace_stand_in)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Another uninitialized tensor, with the dtype and the device that `Tensor.to` would give."""
        return self._like(self._stand_in.to(*args, **kwargs), self.requires_grad)

    def detach(self) -> Self:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._like, (self._stand_in, self.requires_grad)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        return self.to()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(_Uninitialized, Parameter):
    """A parameter of a lazy module.

    >>> weight = UninitializedParameter()
    >>> weight.materialize((2, 3))
    >>> type(weight).__name__, weight.shape
    ('Parameter', fluvial.Size([2, 3]))
    """

    __slots__ = ()
    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: DType | None = None) -> Self:
        return cls._like(empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(_Uninitialized, Buffer):
    """A buffer of a lazy module.

    >>> UninitializedBuffer()
    <UninitializedBuffer>
    """

    __slots__ = ()
    cls_to_become = Buffer

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: DType | None = None, persistent: bool = True
    ) -> Self:
        buffer = cls._like(empty(0, device=device, dtype=dtype), requires_grad)
        buffer.persistent = persistent
        return buffer


def is_lazy(param: Any) -> bool:
    """Whether a parameter or buffer still waits for its shape.

    >>> is_lazy(UninitializedParameter())
    True
    """
    return isinstance(param, _Uninitialized)


publish(globals())
