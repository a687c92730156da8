"""Initial values for parameters. Each function writes in place, outside the tape, and returns its tensor."""

from __future__ import annotations

import math

from fluvial import linalg
from fluvial.autograd.modes import no_grad
from fluvial.core.errors import error
from fluvial.core.generator import Generator
from fluvial.core.meta import MAX_DIMS
from fluvial.core.namespaces import publish
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ops import empty_like
from fluvial.primitives.creation import indices_along

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip

_LINEAR = "linear", "sigmoid", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))
_GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4} | dict.fromkeys(_LINEAR, 1)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights' deviation that makes up for a nonlinearity. `param` is leaky_relu's slope.

    >>> calculate_gain("leaky_relu", 1.0)
    1.0
    """
    if nonlinearity == "leaky_relu":
        if isinstance(param, bool) or not isinstance(param, int | float | None):
            raise ValueError(f"calculate_gain: the negative slope must be a number, but got {param!r}.")
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: expected one of {['leaky_relu', *_GAINS]}, but got {nonlinearity!r}.")
    return _GAINS[nonlinearity]


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw uniformly between `a` and `b`.

    >>> uniform_(flow.empty(2), 3, 4).floor()
    tensor([3., 3.])
    """
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw from a normal distribution.

    >>> normal_(flow.empty(2), 3.5, 0.01).floor()
    tensor([3., 3.])
    """
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one number.

    >>> constant_(flow.empty(2), 3)
    tensor([3., 3.])
    """
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros.

    >>> zeros_(flow.ones(2))
    tensor([0., 0.])
    """
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones.

    >>> ones_(flow.empty(2))
    tensor([1., 1.])
    """
    return constant_(tensor, 1)


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise error(
            ValueError, f"fan-in and fan-out need a weight of 2 or more dimensions, but got {list(tensor.shape)}."
        )
    taps = math.prod(tensor.shape[2:])
    return tensor.shape[1] * taps, tensor.shape[0] * taps


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor)))
    if mode.lower() not in fans:
        raise error(ValueError, f"mode must be 'fan_in' or 'fan_out', but got {mode!r}.")
    return fans[mode.lower()]


def _kaiming_deviation(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw uniformly, with a variance of `2 * gain**2 / (fan_in + fan_out)`.

    >>> round(xavier_uniform_(flow.empty(100, 100)).std().item(), 2)
    0.1
    """
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw normally, with a variance of `2 * gain**2 / (fan_in + fan_out)`.

    >>> round(xavier_normal_(flow.empty(100, 100)).std().item(), 2)
    0.1
    """
    return normal_(tensor, 0.0, _xavier_deviation(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw uniformly, with a variance of `calculate_gain(nonlinearity, a)**2 / fan`.

    >>> round(kaiming_uniform_(flow.empty(50, 200)).std().item(), 2)
    0.1
    """
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw normally, with a variance of `calculate_gain(nonlinearity, a)**2 / fan`.

    >>> round(kaiming_normal_(flow.empty(50, 200)).std().item(), 2)
    0.1
    """
    return normal_(tensor, 0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from the part of a normal distribution that lies between `a` and `b`, however far out that is.

    >>> trunc_normal_(flow.empty(2), a=20, b=21).floor()
    tensor([20., 20.])
    """
    if not (std > 0 and a <= b):
        raise ValueError(f"trunc_normal_: expected std > 0 and a <= b, but got std={std}, a={a} and b={b}.")
    from fluvial import special  # loaded on first use

    scale = -std if a + b > 2 * mean else std  # mirrored into the left tail, where the distribution keeps its digits
    low, high = sorted(math.erfc((mean - bound) / scale / math.sqrt(2)) / 2 for bound in (a, b))
    shares = empty_like(tensor, dtype=dtypes.float64).uniform_(low, high, generator=generator)
    return tensor.copy_((special.ndtri(shares.clamp(2.0**-1022, 1 - 2.0**-53)) * scale + mean).clamp(a, b))


def _check_ndim(name: str, tensor: Tensor, least: int, most: int) -> None:
    if not least <= tensor.ndim <= most:
        expected = least if least == most else f"{least} to {most}"
        raise ValueError(f"{name}: expected a tensor of {expected} dimensions, but got {list(tensor.shape)}.")


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with the identity.

    >>> eye_(flow.empty(1, 2))
    tensor([[1., 0.]])
    """
    _check_ndim("eye_", tensor, 2, 2)
    return tensor.copy_(indices_along(tensor, 0) == indices_along(tensor, 1))


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's filters so that each group hands its input channels on unchanged.

    >>> dirac_(flow.empty(1, 1, 3))
    tensor([[[0., 1., 0.]]])
    """
    _check_ndim("dirac_", tensor, 3, 5)
    if groups <= 0 or len(tensor) % groups:
        raise ValueError(f"dirac_: {len(tensor)} filters do not divide into {groups} groups.")
    is_one = indices_along(tensor, 0) % max(len(tensor) // groups, 1) == indices_along(tensor, 1)
    for dim in range(2, tensor.ndim):
        is_one = is_one & (indices_along(tensor, dim) == tensor.shape[dim] // 2)
    return tensor.copy_(is_one)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Draw a matrix with orthonormal rows or columns, times `gain`. All dimensions after the first count as one.

    >>> round(orthogonal_(flow.empty(4, 2, 3)).norm().item(), 4)
    2.0
    """
    _check_ndim("orthogonal_", tensor, 2, MAX_DIMS)
    if not tensor.numel():
        return tensor
    drawn = empty_like(tensor, dtype=dtypes.widened(tensor.dtype)).normal_(generator=generator).flatten(1)
    is_wide = drawn.shape[0] < drawn.shape[1]
    q, r = linalg.qr(drawn.T if is_wide else drawn)
    q = q * r.diagonal().sgn()  # without this, the factorization's signs would bias the draw
    return tensor.copy_((q.T if is_wide else q).reshape(tensor.shape) * gain)


@no_grad()
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Draw a matrix normally, with a share `sparsity` of each column set to zero.

    >>> sparse_(flow.empty(4, 2), 0.5).count_nonzero(0)
    tensor([2, 2])
    """
    _check_ndim("sparse_", tensor, 2, 2)
    places = empty_like(tensor, dtype=dtypes.float32).uniform_(generator=generator).argsort(0)
    return tensor.normal_(0, std, generator=generator).masked_fill_(places < math.ceil(sparsity * len(tensor)), 0)


publish(globals())
