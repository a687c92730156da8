"""Activation functions and dropout, as layers."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.nn import functional as F
from fluvial.nn.modules.module import Module

__all__ = ["GELU", "Dropout", "LeakyReLU", "LogSoftmax", "ReLU", "SiLU", "Sigmoid", "Softmax", "Softplus", "Tanh"]


class _MaybeInPlace(Module):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [super().extra_repr(), "inplace=True" if self.inplace else ""]))


class ReLU(_MaybeInPlace):
    """`max(input, 0)`.

    >>> ReLU()(flow.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


class LeakyReLU(_MaybeInPlace):
    """`input` where it is positive, and `negative_slope * input` elsewhere.

    >>> LeakyReLU(0.5)(flow.tensor([-2.0, 2.0]))
    tensor([-1.,  2.])
    """

    _repr_attributes = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class SiLU(_MaybeInPlace):
    """`input * sigmoid(input)`.

    >>> SiLU()(flow.ones(1))
    tensor([0.7311])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


class GELU(Module):
    """`input` times the normal distribution function at `input`: exact, or with `approximate="tanh"`.

    >>> GELU()(flow.ones(1))
    tensor([0.8413])
    """

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class Softplus(Module):
    """`log(1 + exp(beta * input)) / beta`, or `input` itself where `beta * input` exceeds `threshold`.

    >>> Softplus()(flow.zeros(1))
    tensor([0.6931])
    """

    _repr_attributes = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class Tanh(Module):
    """The hyperbolic tangent.

    >>> Tanh()(flow.ones(1))
    tensor([0.7616])
    """

    def forward(self, input: Tensor) -> Tensor:
        return input.tanh()


class Sigmoid(Module):
    """The logistic function.

    >>> Sigmoid()(flow.zeros(1))
    tensor([0.5000])
    """

    def forward(self, input: Tensor) -> Tensor:
        return input.sigmoid()


class _AlongDimension(Module):
    _repr_attributes = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim


class Softmax(_AlongDimension):
    """Turns scores into probabilities along `dim`.

    >>> Softmax(0)(flow.zeros(2))
    tensor([0.5000, 0.5000])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


class LogSoftmax(_AlongDimension):
    """Turns scores into log-probabilities along `dim`.

    >>> LogSoftmax(0)(flow.zeros(2))
    tensor([-0.6931, -0.6931])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)


class Dropout(Module):
    """In training, zeroes each element with probability `p`, and scales the others so that the mean stays.

    >>> Dropout(0.9).eval()(flow.ones(2))
    tensor([1., 1.])
    """

    _repr_attributes = "p", "inplace"

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"Dropout: the probability has to be between 0 and 1, but got {p}.")
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)
