"""The top level's windows. They are periodic by default, as `stft` wants them."""

from __future__ import annotations

from typing import Unpack

from fluvial.core.errors import error
from fluvial.core.tensor import Tensor
from fluvial.ops.arguments import real_number
from fluvial.ops.creation import Options
from fluvial.ops.signal import curves

__all__ = ["bartlett_window", "blackman_window", "hamming_window", "hann_window", "kaiser_window"]


def _window(curve: curves.Curve, length: int, periodic: bool, options: Options) -> Tensor:
    if not isinstance(periodic, bool):
        raise error(TypeError, f"`periodic` must be True or False, but got {periodic!r}.")
    return curves.sampled(curve, length, not periodic, options, RuntimeError)


def bartlett_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """The triangular window.

    >>> bartlett_window(4)
    tensor([0.0000, 0.5000, 1.0000, 0.5000])
    """
    return _window(curves.triangle, window_length, periodic, options)


def blackman_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """Blackman's window, a sum of three cosines.

    >>> blackman_window(4)[1:]
    tensor([0.3400, 1.0000, 0.3400])
    """
    return _window(curves.cosines(curves.BLACKMAN), window_length, periodic, options)


def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Unpack[Options]
) -> Tensor:
    """`alpha` less `beta` times one period of a cosine.

    >>> hamming_window(4)
    tensor([0.0800, 0.5400, 1.0000, 0.5400])
    """
    weights = real_number(alpha, "alpha"), real_number(beta, "beta")
    return _window(curves.cosines(weights), window_length, periodic, options)


def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """One period of a cosine, raised to lie between 0 and 1.

    >>> hann_window(4)
    tensor([0.0000, 0.5000, 1.0000, 0.5000])
    """
    return _window(curves.cosines(curves.HANN), window_length, periodic, options)


def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]) -> Tensor:
    """Kaiser's window, which narrows as `beta` grows.

    >>> kaiser_window(2, beta=1)
    tensor([0.7898, 1.0000])
    """
    return _window(curves.bessel(real_number(beta, "beta")), window_length, periodic, options)
