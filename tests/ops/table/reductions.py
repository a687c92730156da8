import math

import fluvial as flow
from tests.ops.rows import WITH_NAN, Op, call, each, exactly, x

TIES = exactly([[1, 3, 3], [0, 0, 2]])
ONE_DIM = call(x(3, 37), 1), call(x(2, 3, 4), -2, True), call(x(), 0), call(x(0, 3), 1), call(WITH_NAN, 1)
ONE_DIM += (call(x(2, 3), axis=0, keepdims=True),)
SEVERAL_DIMS = *ONE_DIM, call(x(2, 3, 4), (0, 2)), call(x(2, 3, 4), dim=[-1, 1], keepdim=True)
WHOLE = call(x(5, 37)), call(x()), call(WITH_NAN)
OF_NOTHING = call(x(0, 3), 0), call(x(0))
BAD_DIM = [call(x(2, 3), 2), call(x(), 1), call(x(2), 0.5), call([1.0], 0)]
BAD_DIMS = [*BAD_DIM, call(x(2, 3), (1, -1))]
ZEROS = exactly([[2, 3, 4, 5], [2, 0, 4, 5], [0, 3, 0, 5], [0, 0, 4, 0]])
MASKED = exactly([[0, -math.inf], [-math.inf, -math.inf], [1000, 1000]]).constant

OPS = [
    *each("sum mean", *SEVERAL_DIMS, *WHOLE, *OF_NOTHING, call(x(2, 3), ()), call(x(2, 3), 0, dtype=flow.float64),
          call(x(2, 3), None, True), bad=[*BAD_DIMS, call(x(2), dtype=str), call(x(2), 0, dim=0)]),
    Op("prod", *ONE_DIM, call(x(3, 4)), call(x()), call(WITH_NAN), *OF_NOTHING, call(ZEROS, 1), call(ZEROS, 0, True),
       call(x(3, 1), 1), call(x(2, 3), 0, dtype=flow.float64), bad=[*BAD_DIM, call(x(2, 3), (0, 1))]),
    *each("cumsum cumprod", call(x(3, 9), 1), call(x(5, 37), 0), call(x(2, 3, 4), -2), call(x(2, 300), axis=0),
          call(x(), 0), call(x(0, 3), 1), call(x(0, 3), 0), call(x(3, 1), 1), call(WITH_NAN, 1), call(ZEROS, 1),
          call(x(2, 3).laid("expanded"), 0), call(x(2, 3).to("int32"), 0, dtype=flow.float64),
          bad=[*BAD_DIM, call(x(2), None)]),
    *each("var std", call(x(3, 37), 1), call(x(2, 3, 4), (0, 2), False, True), call(x(5, 3)), call(x(5), False),
          call(x(4, 5), 1, correction=2.5, keepdim=True), call(x(4), correction=None), call(x().constant), call(x(0)),
          call(exactly([2, 2]).constant), bad=[*BAD_DIMS, call(x(3), 0, unbiased=True, correction=0)]),
    *each("amax amin", *SEVERAL_DIMS, *WHOLE, call(TIES, 1), call(TIES), bad=[*BAD_DIMS, *OF_NOTHING]),
    *each("argmax argmin", *ONE_DIM, *WHOLE, call(TIES, 1), call(TIES, keepdim=True), bad=[*BAD_DIM, *OF_NOTHING],
          unlike=["bool"]),
    *each("max min", *ONE_DIM, *WHOLE, call(TIES, 1), call(TIES), call(x(2, 3), x(3)), call(x(3), other=x(3)),
          bad=[*BAD_DIM, *OF_NOTHING, call(x(2), x(2), True)]),
    *each("any all", *SEVERAL_DIMS, *WHOLE, *OF_NOTHING, call(TIES, 0), call(TIES, ()), bad=BAD_DIMS),
    Op("logsumexp", *SEVERAL_DIMS, call(x(0, 3), 0), call(MASKED, 1), bad=BAD_DIMS),
    *each("nansum nanmean", call(x(3, 9), 1), call(WITH_NAN), call(exactly([[math.nan, 1], [2, 3]]), (0,), True),
          call(x(2, 3), 0, dtype=flow.float64), call(x(0)), bad=BAD_DIMS, unlike=["complex64"]),
    *each("var_mean std_mean", call(x(3, 9), 1), call(x(5), False),
          call(x(2, 3, 4), (0, 2), correction=2, keepdim=True),
          bad=BAD_DIMS),
    Op("aminmax", call(x(3, 9), dim=1), call(x(2, 3), keepdim=True), call(WITH_NAN, dim=0), call(x(), dim=0),
       bad=[call(x(0)), call(x(0, 2), dim=0), call(x(2), dim=1)]),
    *each("cummax cummin", call(x(3, 9), 1), call(x(5, 19), 0), call(TIES, 1), call(WITH_NAN, 1), call(x(), 0),
          call(x(0, 2), 0), bad=BAD_DIM),
    Op("logcumsumexp", call(x(3, 9), 1), call(x(5, 19), 0), call(MASKED, 1), call(WITH_NAN, 1), call(x(), 0),
       call(x(0, 2), 0), bad=BAD_DIM, unlike=["tangents"]),
    Op("segment_reduce", *(call(x(4, 2), how, lengths=exactly([1, 3], "int64")) for how in ("max", "prod", "mean")),
       call(x(2, 4), "sum", offsets=exactly([[0, 0, 4], [0, 3, 4]], "int64"), axis=1, initial=1),
       call(x(2).constant, "mean", lengths=exactly([0, 2], "int64")),
       bad=[call(x(2), "sum"), call(x(2), "sum", lengths=exactly([1], "int64"))]),
    Op("diff", call(x(2, 5)), call(x(3, 2), 2, 0, x(1, 2), x(2, 2)), call(x(3), 5), call(x(3), 0),
       bad=[call(x()), call(x(3), -1), call(x(3), prepend=x())]),
    Op("gradient", call(x(3, 4)), call(x(2, 5), spacing=0.5, dim=1, edge_order=2),
       call(x(4), spacing=[exactly([0, 1, 3, 7])], edge_order=2), call(x(2, 2), spacing=[2, 3]),
       bad=[call(x(1)), call(x(3), edge_order=3), call(x(3), spacing=[1, 2]), call(x(3), dim=(0, 0))],
       unlike=["strides"]),
    *each("trapezoid trapz cumulative_trapezoid", call(x(2, 5)), call(x(4, 2), x(4), dim=0), call(x(2, 3), x(1, 3)),
          call(x(3), dx=0.5), call(x(2, 1)), bad=[call(x(3), x(2)), call(x(3), dim=1), call(x(3), x(3), dx=1)],
          unlike=["uint8"]),
    *each("softmax log_softmax F.softmax F.log_softmax", call(x(3, 37), -1), call(x(2, 3, 4), dim=1), call(x(), 0),
          call(x(0, 3), 0), call(x(2, 3), 1, dtype=flow.float64), call(MASKED, 1), call(WITH_NAN, 0), bad=BAD_DIM[:3]),
]  # fmt: skip
