"""The integers that floats are rounded to."""

from __future__ import annotations

from typing import NamedTuple

from fluvial import nn, ops
from fluvial.core.tensor import Tensor


class Grid(NamedTuple):
    formula: str
    bits: int
    scheme: str

    @property
    def is_affine(self) -> bool:
        return self.scheme == "affine"

    def bounds(self) -> tuple[int, int]:
        return (0, 2**self.bits - 1) if self.is_affine else (-(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1)

    def extremes(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's least and greatest value. A symmetric grid needs only its greatest magnitude, for both."""
        return (rows.amin(-1), rows.amax(-1)) if self.is_affine else (rows.abs().amax(-1),) * 2

    def fitted(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """The scale and zero point for those `extremes`. The range always holds 0, and if empty it spans 1."""
        low = low.clamp(max=0) if self.is_affine else ops.zeros_like(low)
        span = high.clamp(min=0) - low
        span = ops.where(span == 0, 1, span)
        if self.formula == "cambricon":
            return span.log2().floor() - (self.bits - 2), low
        scale = span / self.bounds()[1]
        return scale, (low / scale).round().abs()


class OnGrid(nn.Module):
    _repr_attributes: tuple[str, ...] = "quantization_formula", "quantization_bit", "quantization_scheme"

    def __init__(
        self, quantization_formula: str = "google", quantization_bit: int = 8, quantization_scheme: str = "symmetric"
    ) -> None:
        super().__init__()
        modes = ("google", "symmetric"), ("google", "affine"), ("cambricon", "symmetric")
        if (mode := (quantization_formula, quantization_scheme)) not in modes:
            raise ValueError(f"{self._get_name()}: the formula and scheme must be one of {modes}, but got {mode}.")
        if type(quantization_bit) is not int or not 2 <= quantization_bit <= 16:
            raise ValueError(f"{self._get_name()}: quantization_bit must be from 2 to 16, not {quantization_bit!r}.")
        self.quantization_formula, self.quantization_scheme = mode
        self.quantization_bit = quantization_bit

    @property
    def _grid(self) -> Grid:
        return Grid(self.quantization_formula, self.quantization_bit, self.quantization_scheme)

    def _check_floats(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise TypeError(f"{self._get_name()}: expected a tensor, but got {type(tensor).__name__}.")
            if not tensor.is_floating_point():
                raise RuntimeError(f"{self._get_name()}: expected floats, but got {tensor.dtype}. Use `float()`.")
