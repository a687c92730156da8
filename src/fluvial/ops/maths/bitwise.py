"""Operations on the bits of integers and booleans."""

from __future__ import annotations

from collections.abc import Callable

from fluvial.core.errors import error, published
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.forms import pointwise
from fluvial.ops.maths.arguments import operands
from fluvial.primitives import logic
from fluvial.primitives.pointwise import Pointwise

__all__ = ["bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor"]


def _bitwise(name: str, primitive: Pointwise, symbol: str, result: int) -> Callable[..., Tensor]:
    def combine(input: Tensor | int, other: Tensor | int) -> Tensor:
        return primitive(*operands(input, other))

    published(combine, name)
    combine.__doc__ = f"`input {symbol} other`.\n\n>>> flow.{name}(flow.tensor([10]), 3)\ntensor([{result}])\n"
    return pointwise(primitive)(combine)


bitwise_and = _bitwise("bitwise_and", logic.and_, "&", 2)
bitwise_or = _bitwise("bitwise_or", logic.or_, "|", 11)
bitwise_xor = _bitwise("bitwise_xor", logic.xor, "^", 9)
bitwise_left_shift = _bitwise("bitwise_left_shift", logic.shift_left, "<<", 80)
bitwise_right_shift = _bitwise("bitwise_right_shift", logic.shift_right, ">>", 1)


@pointwise()
def bitwise_not(input: Tensor) -> Tensor:
    """`~input`.

    >>> bitwise_not(flow.tensor([10]))
    tensor([-11])
    """
    if dtypes.is_inexact(tensor_argument(input).dtype):
        raise error(RuntimeError, f"expected integers or booleans, but got {input.dtype}. Use `logical_not`.")
    return ~input
