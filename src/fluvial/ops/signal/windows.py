"""What `fluvial.signal.windows` holds. Each window has `M` points, and is symmetric unless `sym` is False."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Unpack

from fluvial.core.errors import error
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ops.arguments import real_number
from fluvial.ops.creation import Options
from fluvial.ops.memory import strided
from fluvial.ops.signal import curves
from fluvial.primitives.transcendental import cos, exp

__all__ = [
    "bartlett", "blackman", "cosine", "exponential", "gaussian", "general_cosine", "general_hamming", "hamming", "hann",
    "kaiser", "nuttall",
]  # fmt: skip

_NUTTALL = 0.3635819, 0.4891775, 0.1365995, 0.0106411


def _window(curve: curves.Curve, length: int, sym: bool, options: Options) -> Tensor:
    if options.get("dtype") not in (None, dtypes.float32, dtypes.float64):
        raise error(ValueError, f"expected float32 or float64, but got {options['dtype']}. Convert the window later.")
    if options.get("layout") not in (None, strided):
        raise error(ValueError, f"a window is always strided, but got the layout {options['layout']}.")
    return curves.sampled(curve, length, sym, options, ValueError)


def _positive(name: str, value: float) -> float:
    if not real_number(value, name) > 0:
        raise error(ValueError, f"`{name}` must be positive, but got {value}.")
    return float(value)


def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """The triangular window.

    >>> bartlett(3)
    tensor([0., 1., 0.])
    """
    return _window(curves.triangle, M, sym, options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Blackman's window, a sum of three cosines.

    >>> blackman(5)[1:-1]
    tensor([0.3400, 1.0000, 0.3400])
    """
    return _window(curves.cosines(curves.BLACKMAN), M, sym, options)


def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Half of a period of the sine.

    >>> cosine(3)
    tensor([0.5000, 1.0000, 0.5000])
    """
    return _window(lambda offset, span: cos(offset * (math.pi / (span + 1))), M, sym, options)


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """`exp(-|n - center| / tau)`. The centre is the middle by default.

    >>> exponential(3)
    tensor([0.3679, 1.0000, 0.3679])
    """
    tau = _positive("tau", tau)
    if sym and center is not None:
        raise error(ValueError, f"a symmetric window cannot have its centre at {center}. Pass `sym=False`.")

    def curve(offset: Tensor, span: int) -> Tensor:
        return exp(-abs(offset if center is None else offset + (span / 2 - real_number(center, "center"))) / tau)

    return _window(curve, M, sym, options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """The bell curve with a deviation of `std` points.

    >>> gaussian(3)
    tensor([0.6065, 1.0000, 0.6065])
    """
    std = _positive("std", std)
    return _window(lambda offset, span: exp((offset / std) ** 2 / -2), M, sym, options)


def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A sum of cosines about the middle, of which the k-th has k periods and the weight `a[k]`.

    >>> general_cosine(3, a=[2, 1])
    tensor([1., 3., 1.])
    """
    if not isinstance(a, Iterable):
        raise error(TypeError, f"`a` must be a sequence of numbers, but got {a!r}.")
    weights = [real_number(weight, "a") for weight in a]
    if not weights:
        raise error(ValueError, "`a` is empty. Give at least one weight.")
    return _window(curves.cosines(weights), M, sym, options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """`general_cosine` with the weights `alpha` and `1 - alpha`.

    >>> general_hamming(3, alpha=0.75)
    tensor([0.5000, 1.0000, 0.5000])
    """
    alpha = real_number(alpha, "alpha")
    return _window(curves.cosines((alpha, 1 - alpha)), M, sym, options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Hamming's window.

    >>> hamming(3)
    tensor([0.0800, 1.0000, 0.0800])
    """
    return general_hamming(M, sym=sym, **options)


def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """One period of a cosine, raised to lie between 0 and 1.

    >>> hann(3)
    tensor([0., 1., 0.])
    """
    return _window(curves.cosines(curves.HANN), M, sym, options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Kaiser's window, which narrows as `beta` grows.

    >>> kaiser(3, beta=1)
    tensor([0.7898, 1.0000, 0.7898])
    """
    if not real_number(beta, "beta") >= 0:
        raise error(ValueError, f"`beta` cannot be negative, but got {beta}.")
    return _window(curves.bessel(float(beta)), M, sym, options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Nuttall's window, a sum of four cosines with low side lobes.

    >>> nuttall(5)[1:-1]
    tensor([0.2270, 1.0000, 0.2270])
    """
    return _window(curves.cosines(_NUTTALL), M, sym, options)
