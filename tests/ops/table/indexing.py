from tests.ops.rows import Op, call, exactly, index, mask, x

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
       bad=[*BAD_SCATTERS, call(x(2, 4), 1, ONCE_EACH, 1, reduce="max")],
       refused=[call(x(2, 4), 1, ONCE_EACH, 2, reduce="multiply")]),
    Op("scatter_add", *SCATTERS, call(x(2, 3), 1, index(3, 2, 7), x(2, 7)), bad=BAD_SCATTERS),
    # test_indexing.py has every form of subscript. These take the main ones through every mode.
    Op("Tensor.__getitem__", call(x(3, 4), 1), call(x(3, 4, 5), (slice(1, None), None, ..., slice(None, None, 2))),
          call(x(3, 4), index(3, 2, 5)), call(x(3, 4, 5), (index(3, 2, 1), ALL, index(5, 4))),
          call(x(3, 4), [0, -1, 0]),
          bad=[call(x(3), 3), call(x(3), (0, 0)), call(x(3), [3]), call(x(3), mask(2)), call(x(3), x(2))],
          unlike=["strides"]),
    Op("F.one_hot", call(index(4, 2, 3), 4), call(index(1, 0), num_classes=2),
       bad=[call(exactly([2], "int64"), 2), call(exactly([-1], "int64"), 2), call(x(2), 2), call(index(1, 0))]),
]  # fmt: skip
