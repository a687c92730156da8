import fluvial as flow
from tests.ops.rows import Op, call, each, exactly, index, mask, x

ONCE_EACH = exactly([[2, 0], [1, 3]], "int64")
SCATTERS = call(x(2, 4), 1, ONCE_EACH, x(2, 2)), call(x(4, 3), 0, ONCE_EACH, x(2, 2))
SCATTERS += (
    call(x(2, 4), -1, ONCE_EACH, x(3, 3).constant),
    call(x(), 0, index(1), x()),
    call(x(3), 0, index(1, 0), x(0)),
)
BAD_SCATTERS = [call(x(2, 3), 1, ONCE_EACH, x(2, 2)), call(x(2, 4), 1, ONCE_EACH, x(2, 1)), call(x(2), 0, x(2), x(2))]
BAD_SCATTERS += [call(x(2, 4), 1, ONCE_EACH, x(2, 2).to("float64")), call(x(2, 4), 2, ONCE_EACH, x(2, 2))]
ALL = slice(None)
PICKS, REPEATED = exactly([2, 0], "int64"), exactly([1, 0, 1, 1], "int64")
SLICES = call(x(2, 3, 2), 1, PICKS, x(2, 2, 2)), call(x(), 0, index(1), x()), call(x(3), 0, index(1, 0), x(0))
BAD_SLICES = [call(x(2), 0, PICKS, x(2)), call(x(3), 0, PICKS, x(3)), call(x(3, 2), 0, PICKS, x(2, 3))]
BAD_SLICES += [call(x(3), 0, PICKS, x(2).to("float64")), call(x(3), 1, PICKS, x(2))]
COUNTS, ALTERNATE = exactly([2, 0, 3], "int64"), exactly([True, False, True], "bool")


class Assignment(Op):
    def function(self, library):
        return lambda tensor, subscript, value: tensor.__setitem__(subscript, value) or tensor


OPS = [
    Op("gather", call(x(3, 4), 1, index(4, 3, 6)), call(x(3, 4), 0, index(3, 2, 2)), call(x(), 0, index(1)),
       call(x(3), 0, index(3, 0)), call(x(3), -1, index(3, 2).to("int32"), sparse_grad=False),
       bad=[call(x(2), 0, exactly([2], "int64")), call(x(2), 0, exactly([-1], "int64")), call(x(2), 0, x(2)),
            call(x(2, 2), 0, index(2, 2)), call(x(2, 2), 0, index(2, 2, 3))],
       refused=[call(x(2), 0, index(2, 2), sparse_grad=True)]),
    Op("index_select", call(x(3, 4, 2), 1, index(4, 5)), call(x(3, 2), 0, index(3)), call(x(), 0, index(1, 1)),
       call(x(3), 0, index(3, 0)),
       bad=[call(x(2), 0, exactly([2], "int64")), call(x(2), 0, index(2, 2, 2)), call(x(2), 0, x(2)),
            call(x(), 0, index(1, 2))]),
    Op("scatter", *SCATTERS, call(x(2, 4), 1, ONCE_EACH, 2), call(x(2, 4), 1, ONCE_EACH, value=1),
       call(x(2, 4).constant, 1, index(4, 2, 5), 1, reduce="add"),
       call(x(2, 4).constant, 1, index(4, 2, 5), 2, reduce="multiply"),
       bad=[*BAD_SCATTERS, call(x(2, 4), 1, ONCE_EACH, 1, reduce="max")]),
    Op("scatter_add", *SCATTERS, call(x(2, 3), 1, index(3, 2, 7), x(2, 7)), bad=BAD_SCATTERS),
    Op("scatter_reduce", *(call(x(2, 3), 1, index(3, 2, 4), x(2, 4), how) for how in ("sum", "prod", "amax")),
       *(call(x(3, 2), 0, index(2, 4, 1), x(4, 1), how, include_self=False) for how in ("mean", "amin", "prod")),
       call(exactly([1, 2, 2]), 0, REPEATED, exactly([2, 1, 2, 0]), "amax"),
       bad=[call(x(3), 0, PICKS, x(2), "add"), call(x(2), 0, PICKS, x(2), "amax")], unlike=["tangents"]),
    Op("index_add", *SLICES, call(x(2, 3), 0, REPEATED, x(4, 3), alpha=2), bad=BAD_SLICES),
    Op("index_copy", *SLICES, bad=BAD_SLICES),
    Op("index_reduce", call(x(2, 3), 0, REPEATED, x(4, 3), "prod"), call(x(), 0, index(1, 1), x(), "amax"),
       call(x(2, 3), 1, REPEATED, x(2, 4), "mean", include_self=False),
       bad=[call(x(3), 0, PICKS, x(2), "sum"), call(x(2), 0, PICKS, x(2), "amin")]),
    Op("index_fill", call(x(2, 3, 2), 1, exactly([-1, 0], "int64"), 2), call(x(3), 0, REPEATED, x()),
       call(x(), 0, index(1), 1), bad=[call(x(2), 0, PICKS, 1), call(x(3), 0, PICKS, x(2)), call(x(3), 0, x(2), 1)]),
    Op("index_put", call(x(3, 2), (PICKS,), x(2)), call(x(2, 3), (REPEATED, index(3, 4)), x(4), True),
       call(x(3, 2), [index(3)], x(), accumulate=True), call(x(3, 2), (ALTERNATE,), x(), True),
       bad=[call(x(2), (PICKS,), x(2)), call(x(3), (PICKS,), x(3)), call(x(3), (PICKS,), x(2).to("float64"))]),
    Op("put", call(x(2, 3), exactly([[-1], [2]], "int64"), x(2)), call(x(2), REPEATED, x(4), True),
       bad=[call(x(2), PICKS, x(2)), call(x(3), PICKS, x(3))]),
    Op("take", call(x(2, 3), exactly([[-1, 2], [2, 0]], "int64")), call(x(), index(1)), call(x(0), index(1, 0)),
       bad=[call(x(2), PICKS), call(x(2), x(2))]),
    Op("take_along_dim", call(x(2, 3), index(3, 1, 4), 1), call(x(1, 3), index(3, 2, 2), -1), call(x(6), PICKS),
       bad=[call(x(2, 3), PICKS, 0), call(x(2), x(2), 0), call(x(2, 3), index(2, 3, 1), 1)]),
    Op("masked_select", call(x(2, 3), mask(3)), call(x(3), mask(2, 1)), call(x(), mask()),
       bad=[call(x(2), x(2)), call(x(2), mask(3))], reads_values=True),
    Op("masked_scatter", call(x(2, 3), mask(3), x(7)), call(x(3), mask(2, 1), x(2, 3)), call(x(), mask(), x()),
       bad=[call(x(3), ALTERNATE, x(1)), call(x(2), x(2), x(2)), call(x(3), ALTERNATE, x(3).to("float64"))]),
    Op("repeat_interleave", call(x(2, 3), 2), call(x(2, 3), 3, 0), call(x(2, 3), COUNTS, 1, output_size=5),
       call(x(), 0),
       bad=[call(x(2), -1), call(x(2), COUNTS), call(x(3), COUNTS, output_size=4), call(x(2), 2, output_size=3),
            call(x(2), exactly([3, -1], "int64"))]),
    Op("select_scatter", call(x(2, 3), x(2), 1, -1), call(x(3), x().to("float64"), 0, 1),
       bad=[call(x(2, 3), x(3), 1, 0), call(x(2), x(), 0, 2)], unlike=["strides"]),
    Op("slice_scatter", call(x(2, 5), x(2, 2), 1, 1, None, 2), call(x(3), x(3)), call(x(3), x(0), start=2, end=1),
       bad=[call(x(3), x(2)), call(x(3), x(3), step=0), call(x(3), x(3), 1)], unlike=["strides"]),
    Op("diagonal_scatter", call(x(3, 4), x(2), -1), call(x(2, 3, 2), x(3, 2), 0, 2, 0), bad=[call(x(2, 2), x(3))],
       unlike=["strides"]),
    Op("Tensor.fill_diagonal_", call(x(3, 4).constant, 1), call(x(7, 2).laid("contiguous").constant, 1, True),
       call(x(2, 2, 2).constant, 0), bad=[call(x(2), 1), call(x(2, 2, 3), 1)]),
    Op("unravel_index", call(index(24, 2, 3), (2, 3, 4)), call(index(5), 5), bad=[call(x(2), (2,)), call(PICKS, (-3,))],
       unlike=["strides"]),
    *each("tril_indices triu_indices", call(3, 4), call(4, 3, -2), call(3, 5, 2, dtype=flow.int32), call(3, 2, 9),
          call(3, 2, -9), call(0, 2), bad=[call(-1, 2), call(2, 1.5), call(2**40, 2**40)]),
    Op("Tensor.__reversed__", call(x(3, 2)), call(x())),
    # test_indexing.py has every form of subscript. These take the main ones through every mode.
    Assignment("Tensor.__setitem__", call(x(3, 4).constant, PICKS, 1), call(x(3, 4).constant, (ALL, REPEATED), 0),
       call(x(3, 4).constant, (PICKS, PICKS), 1), call(x(3, 4).constant, [0, -1], 1),
       call(x(3, 2).constant, ALTERNATE, 1), call(x(3, 4).constant, PICKS, x(4)),
       bad=[call(x(2), PICKS, 1), call(x(3), PICKS, x(3)), call(x(3), x(2), 1)]),
    Op("Tensor.__getitem__", call(x(3, 4), 1), call(x(3, 4, 5), (slice(1, None), None, ..., slice(None, None, 2))),
          call(x(3, 4), index(3, 2, 5)), call(x(3, 4, 5), (index(3, 2, 1), ALL, index(5, 4))),
          call(x(3, 4), [0, -1, 0]),
          bad=[call(x(3), 3), call(x(3), (0, 0)), call(x(3), [3]), call(x(3), mask(2)), call(x(3), x(2))],
          unlike=["strides"]),
    Op("F.one_hot", call(index(4, 2, 3), 4), call(index(1, 0), num_classes=2),
       bad=[call(exactly([2], "int64"), 2), call(exactly([-1], "int64"), 2), call(x(2), 2), call(index(1, 0))]),
]  # fmt: skip
