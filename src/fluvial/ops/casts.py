"""The methods that are short for `Tensor.to`."""

from __future__ import annotations

from collections.abc import Callable

from fluvial.core.device import device as Device
from fluvial.core.errors import error, published
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.primitives.methods.conversion import MemoryFormat


@method
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """This tensor with the dtype and device of `other`."""
    tensor_argument(other)
    return input.to(other)


@method
def cuda(
    input: Tensor,
    device: str | Device | int | None = None,
    non_blocking: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """`self.to("cuda")`."""
    where = Device("cuda", device) if isinstance(device, int | None) else Device(device)
    if where.type != "cuda":
        raise error(RuntimeError, f"{where} is not a CUDA device. Use `to`.")
    return input.to(where, non_blocking=non_blocking, memory_format=memory_format)


def _converter(name: str, destination: DType | str) -> Callable[..., Tensor]:
    def convert(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
        return input.to(destination, memory_format=memory_format)

    published(convert, name)
    convert.__doc__ = f"`self.to({destination!r})`."
    return convert


for _name, _destination in {
    "bool": dtypes.bool,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "half": dtypes.float16,
    "bfloat16": dtypes.bfloat16,
    "float": dtypes.float32,
    "double": dtypes.float64,
    "cfloat": dtypes.complex64,
    "cdouble": dtypes.complex128,
    "cpu": "cpu",
}.items():
    method(_converter(_name, _destination))  # type: ignore[arg-type]
