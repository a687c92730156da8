"""Between tensors and tensor buffers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fluvial.core.tensor import Tensor
from fluvial.extras.data import checks
from fluvial.extras.data.buffers import TensorBuffer, assembled, dense_like, elements, origin
from fluvial.extras.data.exchange import LOCAL, Spread
from fluvial.ir import dtypes


def tensor_to_tensor_buffer(x: Tensor, instance_dims: int) -> TensorBuffer:
    """Move the last `instance_dims` dimensions into the elements. The result is a copy, and has no gradient.

    >>> tensor_to_tensor_buffer(flow.ones(4, 5, 6), 2)
    TensorBuffer(shape=(4,))
    """
    caller = "tensor_to_tensor_buffer"
    if not isinstance(x, Tensor):
        raise TypeError(f"{caller}: expected a tensor, but got {type(x).__name__}.")
    if (kept := x.ndim - checks.whole(caller, "instance_dims", instance_dims, 0)) < 1:
        raise RuntimeError(f"{caller}: instance_dims={instance_dims} leaves no dimension of {list(x.shape)} over.")
    spread = Spread.checked(caller, x.placement, x.sbp) if x.is_global else LOCAL
    piece = spread.piece(caller, x).copy()
    rows = piece.reshape(math.prod(piece.shape[:kept]), *x.shape[kept:]) if spread.shard is not None else piece[:0]
    return assembled((rows[i, ...] for i in range(len(rows))), x.shape[:kept], spread)


def _check_element(caller: str, name: str, array: np.ndarray, shape: tuple[int, ...], dtype: dtypes.dtype) -> None:
    if (array.shape, array.dtype) != (shape, checks.dense_dtype(caller, dtype)._numpy):
        raise RuntimeError(
            f"{caller}: {name} is {array.dtype} of shape {list(array.shape)}, not {dtype} of shape {list(shape)}."
            " Pass its own dtype and shape, or pad with `image.batch_align`."
        )


def tensor_buffer_to_tensor(x: TensorBuffer, dtype: dtypes.dtype, instance_shape: Sequence[int]) -> Tensor:
    """Stack elements that all have this dtype and shape.

    >>> tensor_buffer_to_tensor(TensorBuffer([[1, 2], [3, 4]]), flow.int64, (2,)).tolist()
    [[1, 2], [3, 4]]
    """
    caller = "tensor_buffer_to_tensor"
    arrays, shape = elements(caller, x), checks.sizes(caller, "instance_shape", instance_shape)
    for index, array in enumerate(arrays):
        _check_element(caller, origin(x, index), array, shape, dtype)
    return dense_like(x, arrays, shape, checks.dense_dtype(caller, dtype))


def tensor_buffer_to_list_of_tensors(
    tensor: TensorBuffer, out_shapes: Sequence[Sequence[int]], out_dtypes: Sequence[dtypes.dtype]
) -> list[Tensor]:
    """A local tensor for each of this rank's elements, which must have these shapes and dtypes.

    >>> tensor_buffer_to_list_of_tensors(TensorBuffer([[1], [2, 3]]), [(1,), (2,)], [flow.int64] * 2)
    [tensor([1]), tensor([2, 3])]
    """
    caller = "tensor_buffer_to_list_of_tensors"
    arrays = elements(caller, tensor)
    if not len(arrays) == len(out_shapes) == len(out_dtypes):
        raise RuntimeError(
            f"{caller}: {len(arrays)} elements got {len(out_shapes)} shapes and {len(out_dtypes)} dtypes."
        )
    for index, (array, shape, dtype) in enumerate(zip(arrays, out_shapes, out_dtypes)):
        _check_element(caller, origin(tensor, index), array, checks.sizes(caller, "out_shapes", shape), dtype)
    return [LOCAL.tensor(array.copy()) for array in arrays]


def gen_tensor_buffer(
    shape: Sequence[int],
    shape_list: Sequence[Sequence[int]],
    value_list: Sequence[float],
    data_type: dtypes.dtype = dtypes.float32,
    dynamic_out: bool = False,
) -> TensorBuffer:
    """Element i has the shape `shape_list[i]`, and is full of `value_list[i]`.

    >>> gen_tensor_buffer((2,), [(1,), (2,)], [5, 7], flow.int64).numpy()
    [array([5]), array([7, 7])]
    """
    caller = "gen_tensor_buffer"
    shape, kind = checks.sizes(caller, "shape", shape), checks.dense_dtype(caller, data_type)._numpy
    if dynamic_out:
        raise NotImplementedError(f"{caller}: no shape is fixed ahead of time, so leave dynamic_out out.")
    if not math.prod(shape) == len(shape_list) == len(value_list):
        raise RuntimeError(
            f"{caller}: shape {list(shape)} needs {math.prod(shape)} shapes and values,"
            f" but got {len(shape_list)} and {len(value_list)}."
        )
    shapes = [checks.sizes(caller, "shape_list", each) for each in shape_list]
    return assembled((np.full(each, value, kind) for each, value in zip(shapes, value_list)), shape)
