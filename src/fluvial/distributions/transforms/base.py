"""What all transforms share: inverses, caching and comparison."""

from __future__ import annotations

import copy
from typing import Any

from fluvial.core.meta import Size
from fluvial.core.tensor import Tensor
from fluvial.distributions.constraints import Constraint
from fluvial.distributions.distribution import Shape


class Transform:
    """A function from `domain` to `codomain`. A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` it remembers its last argument and result, so that inverting that result is exact and free:

    >>> squash, x = flow.distributions.TanhTransform(cache_size=1), flow.tensor(20.0)
    >>> squash.inv(squash(x))
    tensor(20.)
    """

    bijective = False
    domain: Constraint
    codomain: Constraint
    _cache_size = 0
    _cached_x_y: tuple[Any, Any] = None, None

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, but got {cache_size!r}.")
        self._cache_size = cache_size

    @property
    def event_dim(self) -> int:
        """The number of dimensions of an event, if that is the same before and after."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{type(self).__name__} changes event_dim. Use that of its `domain` or `codomain`.")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse transform."""
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """1 where a transform of numbers rises, and -1 where it falls."""
        raise NotImplementedError(f"{type(self).__name__} has no `sign`.")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """This transform with that `cache_size`. With 1, it remembers its last input and output."""
        if cache_size == self._cache_size:
            return self
        new = copy.copy(self)
        Transform.__init__(new, cache_size)
        new._cached_x_y = None, None
        return new

    def __call__(self, x: Tensor) -> Tensor:
        last_x, y = self._cached_x_y
        if x is not last_x:
            y = self._call(x)
            self._remember(x, y)
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        x, last_y = self._cached_x_y
        if y is not last_y:
            x = self._inverse(y)
            self._remember(x, y)
        return x

    def _remember(self, x: Tensor, y: Tensor) -> None:
        if self._cache_size:
            self._cached_x_y = x, y

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no `_call` method. Define one.")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse.")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of how much each event's volume grows at `x`, whose image is `y`."""
        raise NotImplementedError(f"{type(self).__name__} has no `log_abs_det_jacobian`.")

    def forward_shape(self, shape: Shape) -> Size:
        """The shape of the result, for an input of `shape`."""
        return Size(shape)

    def inverse_shape(self, shape: Shape) -> Size:
        """The shape of the input, for a result of `shape`."""
        return Size(shape)

    def __eq__(self, other: object) -> bool:
        """Transforms are equal if they are of one kind, and have equal public attributes."""
        return self is other or (type(self) is type(other) and _are_equal(_settings(self), _settings(other)))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _settings(transform: Any) -> list[Any]:
    if not type(transform).__module__.startswith(__package__):  # a user's may keep anything anywhere
        return [id(transform)]
    public = {name: value for name, value in vars(transform).items() if name[0] != "_"}
    return [value.event_dim if isinstance(value, Constraint) else value for value in public.values()]


def _are_equal(a: Any, b: Any) -> bool:
    if isinstance(a, list):
        return len(a) == len(b) and all(map(_are_equal, a, b))
    same = a is b or a == b
    return bool(same.all()) if isinstance(same, Tensor) else same


class _InverseTransform(Transform):
    def __init__(self, transform: Transform) -> None:
        self.transform, self.bijective = transform, transform.bijective

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        return self.transform.codomain

    @property
    def codomain(self) -> Constraint:  # type: ignore[override]
        return self.transform.domain

    @property
    def inv(self) -> Transform:
        return self.transform

    @property
    def sign(self) -> Any:
        return self.transform.sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self.transform.with_cache(cache_size).inv

    def _call(self, x: Tensor) -> Tensor:
        return self.transform._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.transform.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Size:
        return self.transform.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Size:
        return self.transform.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{self.transform}.inv"
