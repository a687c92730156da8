"""Copies that change which dimension is contiguous. They go tile by tile, so both sides move whole cache lines."""

from __future__ import annotations

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.nest import Convert, Load, LoopNest, Store
from fluvial.ir.steps import Launch
from fluvial.ir.target import Target
from fluvial.kernels.loops.cursor import Cursor, dims_table
from fluvial.kernels.loops.space import Space, volume
from fluvial.kernels.tile import Matrix, pack_columns, spans

_SIDE, _ELEMENTS_PER_TASK = 64, 1 << 15
_CARRIERS = {4: dtypes.float32, 8: dtypes.float64}  # only moved, so their bits do not matter


def plan_transposing(target: Target, nest: LoopNest, space: Space) -> Launch | None:
    """None unless `nest` is such a copy. Its launch has no tasks if the tiles would be too narrow to pay."""
    source, out = nest.operands[0], nest.operands[-1]
    is_copy = len(nest.operands) == 2 and all(isinstance(term, Load | Convert | Store) for term in nest.body)
    if not is_copy or source.dtype is not out.dtype or out.dtype.itemsize not in _CARRIERS or nest.positions:
        return None
    if any(isinstance(term, Convert) and term.dtype is not out.dtype for term in nest.body):
        return None
    dims = [space.inner, *space.kept]
    rows, columns = (next((dim for dim in dims if dim.strides[stream] == 1), None) for stream in (0, 1))
    if rows is None or columns is None or rows is columns:
        return None
    others, carrier = [dim for dim in dims if dim is not rows and dim is not columns], _CARRIERS[out.dtype.itemsize]
    tiles = volume(others) * -(-rows.size // _SIDE) * -(-columns.size // _SIDE)
    share = max(_ELEMENTS_PER_TASK // max(min(rows.size, _SIDE) * min(columns.size, _SIDE), 1), 1)
    return _transpose.launch(
        [source._replace(dtype=carrier), columns.strides[0], out._replace(dtype=carrier), rows.strides[1]],
        dims_table(others, 2),
        [rows.size, columns.size, tiles, share],
        tasks=-(-tiles // share) if min(rows.size, columns.size) >= target.lanes(carrier) else 0,
        lanes=target.lanes(carrier),
    )


@kl.kernel
def _transpose(arrays: list, others: kl.Pointer, sizes: list[kl.Value], *, lanes: int) -> None:
    (source, source_stride, out, out_stride), (rows, columns, tiles, share) = arrays, sizes
    across, down = ((size + (_SIDE - 1)) // _SIDE for size in (columns, rows))
    staged = Matrix(kl.local(out.dtype, _SIDE * _SIDE), _SIDE)
    for tile in kl.loop(kl.task() * share, kl.minimum(kl.task() * share + share, tiles)):
        left, top = tile % across * _SIDE, tile // across % down * _SIDE
        width, height = kl.minimum(columns - left, _SIDE), kl.minimum(rows - top, _SIDE)
        read_from, write_to = Cursor(others, tile // (across * down), [0, 0]).offsets
        pack_columns(staged.at, Matrix(source + read_from, 1, source_stride).skip(top, left), height, width, lanes)
        for row in kl.loop(height):
            line = out + (write_to + (top + row) * out_stride + left)
            for column, count in spans(width, lanes):
                (line + column).store(staged.at(row, column).load(count))
