import fluvial as flow
from tests.ops.rows import Op, call, each, x

RESHAPES = call(x(2, 3, 4), (6, -1)), call(x(), (1, 1)), call(x(1), ()), call(x(0, 3), (3, 0, 2))
BAD_SHAPES = [call(x(2, 3), (4, -1)), call(x(2, 3), (-1, -1)), call(x(0), (0, -1)), call(x(2), (2.0,))]
BAD_SHAPES += [call(x(2, 3), (-2, -3))]
EXPANSIONS = call(x(3, 1), (2, -1, 4)), call(x(), (2,)), call(x(1), size=(0,))
BAD_EXPANSIONS = [call(x(3), (4,)), call(x(3), (-1, 3)), call(x(2, 3), (3,))]
IMAGES = x(2, 3, 4, 5).laid("channels_last")

OPS = [
    Op("reshape", *RESHAPES, call(x(2, 3), shape=[3, 2]), call(x(2, 3).laid("expanded"), (6,)), bad=BAD_SHAPES),
    Op("Tensor.view", *RESHAPES, call(x(2, 3), 3, 2), call(x(2, 3), size=(6,)), call(x(2, 4).constant, flow.int32),
       bad=[*BAD_SHAPES, call(x(2, 3).laid("transposed"), 6), call(x(3), flow.float64), call(x(1))]),
    *each("Tensor.view_as Tensor.reshape_as", call(x(2, 3), x(3, 2).constant), bad=[call(x(2), x(3))]),
    Op("flatten", call(x(2, 3, 4)), call(x(2, 3, 4), 1), call(x(2, 3), 1, 1), call(x()), call(x(2, 0, 3), 0, -2),
       bad=[call(x(2, 3), 1, 0), call(x(2), 1)]),
    Op("unflatten", call(x(2, 6), 1, (2, -1)), call(x(0, 2), 0, (3, 0)),
       bad=[call(x(6), 0, (4, 2)), call(x(6), 0, ()), call(x(6), 1, (6,))]),
    Op("squeeze", call(x(1, 3, 1)), call(x(1, 3, 1), axis=-1), call(x(1, 3, 1), (0, 1)), call(x(), 0),
       bad=[call(x(1), 1), call(x(1), (0, 0))]),
    Op("unsqueeze", call(x(2, 3), 1), call(x(2, 3), -1), call(x(), 0), call(x(0), dim=0), bad=[call(x(2), 2)]),
    *each("Tensor.expand broadcast_to", *EXPANSIONS, bad=BAD_EXPANSIONS),
    Op("Tensor.expand_as", call(x(3, 1), x(2, 3, 4).constant), bad=[call(x(3), x(2))]),
    Op("permute", call(x(2, 3, 4), (2, 0, -2)), call(x(), ()), call(x(2, 3), dims=[1, 0]),
       bad=[call(x(2, 3), (0, 0)), call(x(2, 3), (0,)), call(x(2, 3), (0, 2))]),
    *each("transpose swapaxes", call(x(2, 3, 4), 0, -1), call(x(2), 0, 0), call(x(), 0, -1), bad=[call(x(2), 0, 1)]),
    Op("movedim", call(x(2, 3, 4), 0, -1), call(x(2, 3, 4), (2, 0), (0, 1)), call(x(), 0, 0),
       bad=[call(x(2, 3), (0, 1), (0,)), call(x(2, 3), (0, 0), (0, 1)), call(x(2), 0, 1)]),
    Op("t", call(x(2, 3)), call(x(2)), call(x()), bad=[call(x(2, 3, 4))]),
    Op("Tensor.T", call(x(2, 3)), call(x(2))),
    Op("Tensor.mT", call(x(2, 3, 4)), bad=[call(x(2))]),
    Op("select", call(x(2, 3, 4), 1, -1), call(x(3), 0, 1), bad=[call(x(3), 0, 3), call(x(), 0, 0),
       call(x(3), 0, 0.0)]),
    Op("narrow", call(x(2, 5), 1, 1, 3), call(x(5), 0, -2, 2), call(x(5), 0, 5, 0),
       bad=[call(x(5), 0, 6, 0), call(x(5), 0, 3, 3), call(x(5), 0, 0, -1), call(x(), 0, 0, 1)]),
    Op("split", call(x(5, 2), 2), call(x(2, 5), [1, 0, 4], -1), call(x(0), 0), call(x(3), 9),
       bad=[call(x(5), [1, 2]), call(x(5), 0), call(x(5), -1), call(x(), 1)]),
    Op("chunk", call(x(5, 2), 2), call(x(2, 6), 4, dim=1), call(x(0), 2), bad=[call(x(5), 0), call(x(), 1)]),
    Op("unbind", call(x(2, 3)), call(x(2, 3), -1), call(x(0, 2)), bad=[call(x()), call(x(2), 1)]),
    *each("cat concat", call([x(2, 3), x(1, 3)]), call((x(2, 1), x(2, 0), x(2, 4)), axis=-1), call([x(0), x(2, 3)], 1),
          call([x(2), x(3).to("float64")]), call([IMAGES, IMAGES], 1), call([x(0), x(0)]),
          bad=[call([]), call([x(2, 3), x(2, 4)]), call([x(), x()]), call([x(2), 1]), call([x(2)], 1), call(x(2, 2))]),
    Op("stack", call([x(2, 3), x(2, 3)], -1), call([x(), x()]), call([x(0), x(0).to("float64")], dim=1),
       bad=[call([]), call([x(2), x(3)]), call([x(2)], 2)]),
    Op("Tensor.repeat", call(x(2, 3), 2, 1, 3), call(x(2, 3), (1, 1)), call(x(), 3), call(x(2), repeats=[0]),
       bad=[call(x(2, 3), 2), call(x(2), -1)]),
    Op("flip", call(x(2, 3, 4), (0, -1)), call(x(3), dims=[0]), call(x(2, 3), ()), call(x(), (0,)), call(x(0, 2), (0,)),
       bad=[call(x(2), (0, 0)), call(x(2), (1,))], unlike=["strides"]),
    Op("Tensor.__iter__", call(x(2, 3)), call(x(0)), bad=[call(x())]),
]  # fmt: skip
