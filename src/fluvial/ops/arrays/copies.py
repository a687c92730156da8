"""For each view, the function that copies it, and the one that puts other values in its place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fluvial.core.errors import error, published
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.algebra.matrices import diagonal
from fluvial.ops.arguments import flag, integer
from fluvial.ops.arrays.shapes import split_with_sizes, unbind
from fluvial.ops.arrays.strides import as_strided, unfold
from fluvial.ops.forms import with_numpy_names, with_out
from fluvial.ops.maths.complex_numbers import view_as_complex, view_as_real
from fluvial.primitives.creation import CONTIGUOUS, copy_of, indices_along
from fluvial.primitives.mutation import copy_to_write, write

__all__ = [
    "alias_copy", "as_strided_copy", "detach_copy", "diagonal_copy", "diagonal_scatter", "expand_copy", "narrow_copy",
    "permute_copy", "select_copy", "select_scatter", "slice_copy", "slice_scatter", "split_copy",
    "split_with_sizes_copy", "squeeze_copy", "t_copy", "transpose_copy", "unbind_copy", "unfold_copy", "unsqueeze_copy",
    "view_as_complex_copy", "view_as_real_copy", "view_copy",
]  # fmt: skip


def _slice(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    if integer(step, "step") <= 0:
        raise error(RuntimeError, f"`step` must be positive, but got {step}.")
    input.size(integer(dim, "dim"))
    return input[(*[slice(None)] * (dim % input.ndim), slice(start, end, step))]


def _alias(input: Tensor) -> Tensor:
    return input


def _view(input: Tensor, *shape: Any, size: Sequence[int] | None = None, dtype: DType | None = None) -> Tensor:
    return input.contiguous().view(*shape, size=size, dtype=dtype)


def _view_as_complex(input: Tensor) -> Tensor:
    return view_as_complex(input.contiguous())


def _copying(name: str, arguments: str, shape: str, view: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """`name_copy`. Its example shows that `arguments` turn a 3 by 2 matrix into `shape`."""
    view = view or getattr(Tensor, name)

    def copying(input: Tensor, *args: Any, **kwargs: Any) -> Tensor | Any:
        tensor_argument(input)
        views = view(input, *args, **kwargs)
        if isinstance(views, tuple):
            return tuple(copy_of(part, order=CONTIGUOUS) for part in views)
        return copy_of(views, order=CONTIGUOUS)

    published(copying, f"{name}_copy")
    copying.__wrapped__ = view  # type: ignore[attr-defined]  # for its signature
    has_parts = name.startswith(("split", "unbind"))
    given = "flow.zeros(3, 2, dtype=flow.complex64)" if name == "view_as_real" else "flow.zeros(3, 2)"
    example = f"flow.{name}_copy({', '.join(filter(None, [given, arguments]))}){'[0]' * has_parts}.shape"
    copying.__doc__ = f"A contiguous copy of what `{name}` would view.\n\n>>> {example}\nfluvial.Size([{shape}])\n"
    return copying if has_parts else with_out(copying)


alias_copy = _copying("alias", "", "3, 2", _alias)
as_strided_copy = _copying("as_strided", "(4,), (1,)", "4", as_strided)
detach_copy = _copying("detach", "", "3, 2")
diagonal_copy = _copying("diagonal", "", "2", diagonal)
expand_copy = _copying("expand", "(4, 3, 2)", "4, 3, 2")
narrow_copy = _copying("narrow", "0, 1, 2", "2, 2")
permute_copy = _copying("permute", "(1, 0)", "2, 3")
select_copy = _copying("select", "0, 1", "2")
slice_copy = _copying("slice", "0, 1", "2, 2", _slice)
split_copy = _copying("split", "2", "2, 2")
split_with_sizes_copy = _copying("split_with_sizes", "[1, 2]", "1, 2", split_with_sizes)
squeeze_copy = _copying("squeeze", "", "3, 2")
t_copy = _copying("t", "", "2, 3")
transpose_copy = _copying("transpose", "0, 1", "2, 3")
unbind_copy = _copying("unbind", "", "2", unbind)
unfold_copy = _copying("unfold", "0, 2, 1", "2, 2, 2", unfold)
unsqueeze_copy = _copying("unsqueeze", "0", "1, 3, 2")
view_as_complex_copy = _copying("view_as_complex", "", "3", _view_as_complex)
view_as_real_copy = _copying("view_as_real", "", "3, 2, 2", view_as_real)
view_copy = _copying("view", "(6,)", "6", _view)
method(narrow_copy)


def _replaced(input: Tensor, src: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    tensor_argument(input), tensor_argument(src)
    result = copy_to_write(input, src)
    part = view(result)
    if part.shape != src.shape:
        raise error(RuntimeError, f"`src` is {list(src.shape)}, but the part that it replaces is {list(part.shape)}.")
    write(part, src)
    return result


@method
@with_numpy_names
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy of `input`, with `src` in the part that `select` would view.

    >>> select_scatter(flow.zeros(3), flow.tensor(7.0), 0, 1)
    tensor([0., 7., 0.])
    """
    return _replaced(input, src, lambda x: x.select(dim, index))


@with_out
@method
@with_numpy_names
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy of `input`, with `src` as its slice `start:end:step` along `dim`.

    >>> slice_scatter(flow.zeros(4), flow.ones(2), step=2)
    tensor([1., 0., 1., 0.])
    """
    return _replaced(input, src, lambda x: _slice(x, dim, start, end, step))


@method
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy of `input`, with `src` in the part that `diagonal` would view.

    >>> diagonal_scatter(flow.zeros(2, 2), flow.ones(1), 1)
    tensor([[0., 1.],
            [0., 0.]])
    """
    return _replaced(input, src, lambda x: x.diagonal(offset, dim1, dim2))


@method
def fill_diagonal_(input: Tensor, fill_value: complex, wrap: bool = False) -> Tensor:
    """Set the elements whose indices are all equal. With `wrap`, a tall matrix's diagonal starts again after a row.

    >>> flow.zeros(4, 2).fill_diagonal_(1, wrap=True)[:, 0]
    tensor([1., 0., 0., 1.])
    """
    shape = tensor_argument(input).shape
    if len(shape) < 2 or (len(shape) > 2 and len(set(shape)) > 1):
        raise error(RuntimeError, f"expected a matrix, or more dimensions of one size, but got {list(shape)}.")
    if flag(wrap, "wrap") and len(shape) == 2:
        rows, columns = (indices_along(input, dim) for dim in (0, 1))
        return input.masked_fill_(rows % (shape[1] + 1) == columns, fill_value)
    diagonal = input
    while diagonal.ndim > 1:
        diagonal = diagonal.diagonal()
    diagonal.fill_(fill_value)
    return input
