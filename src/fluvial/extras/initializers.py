"""The initializer of OneFlow's old layers."""

from __future__ import annotations

import math

from fluvial.core.generator import Generator
from fluvial.core.tensor import Tensor
from fluvial.nn import init

_TRUNCATED_STD = 0.8796256610342398  # of a standard normal distribution that is cut at 2


def variance_scaling_(
    tensor: Tensor,
    scale: float = 1.0,
    mode: str = "fan_in",
    distribution: str = "truncated_normal",
    generator: Generator | None = None,
) -> Tensor:
    """Fill `tensor` with draws of variance `scale / fan`.

    `mode` is "fan_in", "fan_out" or "fan_avg", and `distribution` "truncated_normal", "random_normal" or
    "random_uniform".

    >>> round(variance_scaling_(flow.empty(900, 100)).var().item(), 3)
    0.01
    """
    fan_in, fan_out = init._calculate_fan_in_and_fan_out(tensor)
    fans = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}
    if mode not in fans or distribution not in ("truncated_normal", "random_normal", "random_uniform") or not scale > 0:
        raise ValueError(
            f"variance_scaling_: expected a positive scale, a mode out of {list(fans)}, and 'truncated_normal',"
            f" 'random_normal' or 'random_uniform', but got {scale}, {mode!r} and {distribution!r}."
        )
    std = math.sqrt(scale / max(fans[mode], 1))
    if distribution == "random_normal":
        return init.normal_(tensor, 0, std, generator)
    if distribution == "random_uniform":
        return init.uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)
    std /= _TRUNCATED_STD
    return init.trunc_normal_(tensor, 0, std, -2 * std, 2 * std, generator)
