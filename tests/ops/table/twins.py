"""Top-level names for what `nn.functional` has too. Those that are the very same functions need no rows."""

from tests.ops.rows import Op, call, index, positive, x

OPS = [
    Op("constant_pad_nd", call(x(2, 3), (1, -1, 0, 2), 0.5), bad=[call(x(2), (1,)), call(x(2), (1, 1, 1, 1))]),
    Op("convolution", call(x(1, 2, 5), x(3, 2, 2), x(3), [2], [1], [1], False, [0], 1),
       call(x(1, 2, 5), x(2, 3, 2), None, [2], [0], [1], True, [1], 1),
       bad=[call(x(1, 2, 5), x(3, 2, 2), None, [0], [0], [1], False, [0], 1)]),
    Op("dropout", call(x(2, 3), 0.5, True), call(x(2), 0.5, train=False), is_random=True),
    Op("embedding", call(x(4, 3), index(4, 5)), call(x(4, 3), index(4, 5), 1), unlike=["tangents"]),
    Op("layer_norm", call(x(2, 3), [3], x(3), x(3), 0.1, False)),
    Op("group_norm", call(x(2, 4, 3), 2, x(4), x(4), 0.1, False)),
    Op("batch_norm", call(x(4, 3), x(3), x(3), x(3).constant, positive(3).constant, False, 0.1, 1e-5, False)),
]  # fmt: skip
