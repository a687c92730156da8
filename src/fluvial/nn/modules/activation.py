"""Activation functions, as layers."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn import init as initializers
from fluvial.nn.functional.layers import FailedAssertion
from fluvial.nn.modules.attention import MultiheadAttention  # PyTorch has it here
from fluvial.nn.modules.linear import Where, add_parameters
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import Parameter

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU", "LogSigmoid",
    "LogSoftmax", "Mish", "MultiheadAttention", "PReLU", "RReLU", "ReLU", "ReLU6", "SELU", "SiLU", "Sigmoid", "Softmax",
    "Softmax2d", "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh", "Tanhshrink", "Threshold",
]  # fmt: skip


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


class Softmin(_AlongDimension):
    """`Softmax` of the negated scores.

    >>> Softmin(0)(flow.tensor([0.0, 1000.0]))
    tensor([1., 0.])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.softmin(input, self.dim)


class Softmax2d(Module):
    """`Softmax` over the channels of each pixel.

    >>> Softmax2d()(flow.zeros(2, 1, 1)).flatten()
    tensor([0.5000, 0.5000])
    """

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ValueError(f"Softmax2d: expected [N, C, H, W] or [C, H, W], but got {list(input.shape)}.")
        return F.softmax(input, -3)


class GLU(Module):
    """The first half of the input along `dim`, times the sigmoid of the second.

    >>> GLU()(flow.tensor([4.0, 0.0]))
    tensor([2.])
    """

    _repr_attributes = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


class Threshold(_MaybeInPlace):
    """`input` where it exceeds `threshold`, and `value` elsewhere.

    >>> Threshold(2, 9)(flow.tensor([1.0, 3.0]))
    tensor([9., 3.])
    """

    _repr_attributes = ("threshold", "value")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = threshold, value

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class Hardtanh(_MaybeInPlace):
    """Limits its input to a range. `min_value` and `max_value` are older names of the limits.

    >>> Hardtanh()(flow.tensor([-3.0, 3.0]))
    tensor([-1.,  1.])
    """

    _repr_attributes = ("min_val", "max_val")

    def __init__(
        self,
        min_val: float = -1.0,
        max_val: float = 1.0,
        inplace: bool = False,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        super().__init__(inplace)
        self.min_val = min_val if min_value is None else min_value
        self.max_val = max_val if max_value is None else max_value
        if not self.min_val < self.max_val:
            raise FailedAssertion(f"Hardtanh: max_val={self.max_val} must be greater than min_val={self.min_val}.")

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(Hardtanh):
    """Limits its input to [0, 6].

    >>> ReLU6()(flow.tensor([-1.0, 7.0]))
    tensor([0., 6.])
    """

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)

    def extra_repr(self) -> str:
        return "inplace=True" if self.inplace else ""


class Hardsigmoid(_MaybeInPlace):
    """`relu6(input + 3) / 6`.

    >>> Hardsigmoid()(flow.ones(1))
    tensor([0.6667])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input, self.inplace)

    def extra_repr(self) -> str:
        return ""


class Hardswish(_MaybeInPlace):
    """`input * hardsigmoid(input)`.

    >>> Hardswish()(flow.ones(1))
    tensor([0.6667])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input, self.inplace)

    def extra_repr(self) -> str:
        return ""


class Mish(_MaybeInPlace):
    """`input * tanh(softplus(input))`.

    >>> Mish()(flow.ones(1))
    tensor([0.8651])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input, self.inplace)


class SELU(_MaybeInPlace):
    """`ELU`, with the `alpha` and the scale that keep a mean of 0 and a variance of 1.

    >>> SELU()(flow.ones(1))
    tensor([1.0507])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input, self.inplace)


class ELU(_MaybeInPlace):
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere.

    >>> ELU()(flow.tensor([-1.0]))
    tensor([-0.6321])
    """

    _repr_attributes = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


class CELU(_MaybeInPlace):
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere.

    >>> CELU()(flow.tensor([-1.0]))
    tensor([-0.6321])
    """

    _repr_attributes = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


class RReLU(_MaybeInPlace):
    """`LeakyReLU` with a slope between `lower` and `upper`: drawn for each element in training, or else halfway.

    >>> RReLU(1.0, 3.0).eval()(flow.tensor([-1.0]))
    tensor([-2.])
    """

    _repr_attributes = ("lower", "upper")

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lower, self.upper = lower, upper

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class PReLU(Module):
    """`LeakyReLU` with a learned slope: one for all, or one for each channel.

    >>> PReLU()(flow.tensor([-4.0])).tolist()
    [-1.0]
    """

    weight: Parameter
    _repr_attributes = ("num_parameters",)

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Where = None, dtype: DType | None = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        add_parameters(self, device, dtype, weight=(num_parameters,))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set each slope to `init`."""
        initializers.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class _Shrink(Module):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def extra_repr(self) -> str:
        return str(self.lambd)


class Hardshrink(_Shrink):
    """Zeroes what is within `lambd` of zero.

    >>> Hardshrink()(flow.ones(1))
    tensor([1.])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.hardshrink(input, self.lambd)


class Softshrink(_Shrink):
    """Moves its input `lambd` towards zero, but not past it.

    >>> Softshrink()(flow.ones(1))
    tensor([0.5000])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.softshrink(input, self.lambd)


class Tanhshrink(Module):
    """`input - tanh(input)`.

    >>> Tanhshrink()(flow.ones(1))
    tensor([0.2384])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.tanhshrink(input)


class Softsign(Module):
    """`input / (1 + abs(input))`.

    >>> Softsign()(flow.ones(1))
    tensor([0.5000])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


class LogSigmoid(Module):
    """`log(sigmoid(input))`.

    >>> LogSigmoid()(flow.ones(1))
    tensor([-0.3133])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)
