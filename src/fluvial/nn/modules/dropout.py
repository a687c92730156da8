"""Dropout, as layers."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.nn import functional as F
from fluvial.nn.modules.module import Module

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class _DropoutNd(Module):
    _repr_attributes = ("p", "inplace")

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: the probability has to be between 0 and 1, but got {p}.")
        self.p, self.inplace = p, inplace


class Dropout(_DropoutNd):
    """In training, zeroes each element with probability `p`, and scales the others so that the mean stays.

    >>> Dropout(0.9).eval()(flow.ones(2))
    tensor([1., 1.])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_DropoutNd):
    """`Dropout` of whole channels of sequences.

    >>> Dropout1d()(flow.ones(1, 1, 9)).unique().numel()
    1
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_DropoutNd):
    """`Dropout` of whole channels of images.

    >>> Dropout2d()(flow.ones(1, 1, 3, 3)).unique().numel()
    1
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(_DropoutNd):
    """`Dropout` of whole channels of volumes.

    >>> Dropout3d()(flow.ones(1, 1, 2, 2, 2)).unique().numel()
    1
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training, self.inplace)


class AlphaDropout(_DropoutNd):
    """Dropout for `SELU`, which keeps a mean of 0 and a variance of 1.

    >>> AlphaDropout()(flow.zeros(99)).unique()
    tensor([-0.7792,  0.7792])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.alpha_dropout(input, self.p, self.training, self.inplace)


class FeatureAlphaDropout(_DropoutNd):
    """`AlphaDropout` of whole channels.

    >>> FeatureAlphaDropout()(flow.zeros(1, 1, 9)).unique().numel()
    1
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.feature_alpha_dropout(input, self.p, self.training, self.inplace)
