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
    Op("logsumexp", *SEVERAL_DIMS, call(x(0, 3), 0), call(MASKED, 1), bad=BAD_DIMS, unlike=["complex64"]),
    *each("softmax log_softmax F.softmax F.log_softmax", call(x(3, 37), -1), call(x(2, 3, 4), dim=1), call(x(), 0),
          call(x(0, 3), 0), call(x(2, 3), 1, dtype=flow.float64), call(MASKED, 1), call(WITH_NAN, 0), bad=BAD_DIM[:3]),
]  # fmt: skip
