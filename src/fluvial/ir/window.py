"""The geometry of a window that slides over an array's last dimensions, as in convolution and pooling."""

from __future__ import annotations

from typing import NamedTuple


class Window(NamedTuple):
    """Tap `t` of output `o` reads input `o * stride - padding + t * dilation`, in each spatial dimension.

    The output's size is the operand's own. Taps beyond either end of the input are skipped.
    """

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
