"""Padding layers. `padding` is one width for all sides, or a pair for each dimension, from the last backwards."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.nn import functional as F
from fluvial.nn.functional.windows import Ints
from fluvial.nn.modules.module import Module
from fluvial.nn.modules.utils import as_tuple

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d",
    "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d",
    "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _PadNd(Module):
    _rank: int
    _mode: str

    def __init__(self, padding: Ints) -> None:
        super().__init__()
        self.padding = as_tuple(padding, 2 * self._rank)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: Ints, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, value=self.value)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class _ZeroPadNd(_ConstantPadNd):
    def __init__(self, padding: Ints) -> None:
        super().__init__(padding, 0.0)

    def extra_repr(self) -> str:
        return str(self.padding)


class _CircularPadNd(_PadNd):
    def forward(self, input: Tensor) -> Tensor:
        if input.ndim - self._rank not in (1, 2):
            expected = f"{self._rank + 1}D or {self._rank + 2}D"
            raise ValueError(f"{self._get_name()}: expected {expected} input, but got {list(input.shape)}.")
        return F.pad(input, self.padding, "circular")


class ConstantPad1d(_ConstantPadNd):
    """Pads the last dimension with `value`.

    >>> ConstantPad1d((2, 0), 9)(flow.tensor([[1, 2, 3]]))
    tensor([[9, 9, 1, 2, 3]])
    """

    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads the last two dimensions with `value`.

    >>> ConstantPad2d((2, 0, 0, 0), 9)(flow.tensor([[[1, 2, 3]]]))
    tensor([[[9, 9, 1, 2, 3]]])
    """

    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads the last three dimensions with `value`.

    >>> ConstantPad3d((2, 0, 0, 0, 0, 0), 9)(flow.tensor([[[[1, 2, 3]]]]))
    tensor([[[[9, 9, 1, 2, 3]]]])
    """

    _rank = 3


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pads the last dimension with zeros.

    >>> ZeroPad1d((2, 0))(flow.tensor([[1, 2, 3]]))
    tensor([[0, 0, 1, 2, 3]])
    """


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pads the last two dimensions with zeros.

    >>> ZeroPad2d((2, 0, 0, 0))(flow.tensor([[[1, 2, 3]]]))
    tensor([[[0, 0, 1, 2, 3]]])
    """


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pads the last three dimensions with zeros.

    >>> ZeroPad3d((2, 0, 0, 0, 0, 0))(flow.tensor([[[[1, 2, 3]]]]))
    tensor([[[[0, 0, 1, 2, 3]]]])
    """


class ReflectionPad1d(_PadNd):
    """Pads the last dimension with a mirror image, which leaves out the edge.

    >>> ReflectionPad1d((2, 0))(flow.tensor([[1, 2, 3]]))
    tensor([[3, 2, 1, 2, 3]])
    """

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    """Pads the last two dimensions with a mirror image, which leaves out the edge.

    >>> ReflectionPad2d((2, 0, 0, 0))(flow.tensor([[[1, 2, 3]]]))
    tensor([[[3, 2, 1, 2, 3]]])
    """

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    """Pads the last three dimensions with a mirror image, which leaves out the edge.

    >>> ReflectionPad3d((2, 0, 0, 0, 0, 0))(flow.tensor([[[[1, 2, 3]]]]))
    tensor([[[[3, 2, 1, 2, 3]]]])
    """

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    """Pads the last dimension with copies of the edge.

    >>> ReplicationPad1d((2, 0))(flow.tensor([[1, 2, 3]]))
    tensor([[1, 1, 1, 2, 3]])
    """

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    """Pads the last two dimensions with copies of the edge.

    >>> ReplicationPad2d((2, 0, 0, 0))(flow.tensor([[[1, 2, 3]]]))
    tensor([[[1, 1, 1, 2, 3]]])
    """

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    """Pads the last three dimensions with copies of the edge.

    >>> ReplicationPad3d((2, 0, 0, 0, 0, 0))(flow.tensor([[[[1, 2, 3]]]]))
    tensor([[[[1, 1, 1, 2, 3]]]])
    """

    _rank, _mode = 3, "replicate"


class CircularPad1d(_CircularPadNd):
    """Pads the last dimension with what lies at the other end.

    >>> CircularPad1d((2, 0))(flow.tensor([[1, 2, 3]]))
    tensor([[2, 3, 1, 2, 3]])
    """

    _rank = 1


class CircularPad2d(_CircularPadNd):
    """Pads the last two dimensions with what lies at the other end.

    >>> CircularPad2d((2, 0, 0, 0))(flow.tensor([[[1, 2, 3]]]))
    tensor([[[2, 3, 1, 2, 3]]])
    """

    _rank = 2


class CircularPad3d(_CircularPadNd):
    """Pads the last three dimensions with what lies at the other end.

    >>> CircularPad3d((2, 0, 0, 0, 0, 0))(flow.tensor([[[[1, 2, 3]]]]))
    tensor([[[[2, 3, 1, 2, 3]]]])
    """

    _rank = 3
