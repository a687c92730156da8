import math

import fluvial as flow
from tests.ops.rows import WITH_NAN, Op, call, exactly, x

INF = math.inf
VECTOR_ORDS = 2, 1, INF, -INF, 3, 4, 1.5, 0.5, -1, -2.5
MATRIX_ORDS = "fro", "nuc", 1, -1, 2, -2, INF, -INF
TIES = exactly([[1, -3, 3], [2, -2, 5]])
NOT_FLOATS = call(x(2, 3).to("int64")), call(x(2, 3), dtype=flow.float16), call(x(2, 3), dtype=flow.complex64)

OPS = [
    Op("linalg.vector_norm", *(call(x(3, 9), ord, 1) for ord in VECTOR_ORDS), call(x(5, 37)),
       call(x()), call(x(), 1, 0),
       call(x(2, 3, 4), 3, (0, 2), True), call(x(2, 3), keepdim=True), call(x(0, 3), 2, 0), call(x(0, 3), INF, 1),
       call(x(0), 3), call(TIES, INF, 1), call(TIES, -INF, 1), call(x(2, 3).constant, 0, 1),
       *(call(WITH_NAN, ord, 1) for ord in (0, 2, 3, INF, -1)), call(x(3).to("float32").constant, dtype=flow.float64),
       bad=[*NOT_FLOATS, call(x(0), INF), call(x(0, 3), -1, 0), call(x(2), 2, 1), call(x(2, 3), 2, (1, -1)),
            call(x(2), "fro"), call(x(2), 1j), call([1.0])]),
    Op("linalg.matrix_norm", *(call(x(2, 3, 4), ord) for ord in MATRIX_ORDS),
       *(call(x(3, 2, 4), ord, (2, 0), True) for ord in MATRIX_ORDS), call(x(0, 3)),
       call(x(3, 0).constant, 1),
       bad=[*NOT_FLOATS, call(x(3)), call(x(2, 2), 3), call(x(2, 2), "max"), call(x(2, 2), 1, (0, 0)),
            call(x(2, 2), 1, (0,)), call(x(2, 2), 1, (0, 2)), call(x(2, 0), -1)]),
    Op("linalg.norm", call(x(2, 3, 4)), call(x()), call(x(5), 3), call(x(3, 4), 1), call(x(3, 4), "nuc"),
       call(x(3, 4), INF, 0, True), call(x(2, 3, 4), dim=(0, 2)), call(x(2, 3, 4), -1, (2, 1), True),
       bad=[*NOT_FLOATS, call(x(2, 3, 4), 2), call(x(3), "fro"), call(x(2, 3, 4), dim=(0, 1, 2)), call(x(2, 2), 0)]),
    Op("norm", call(x(2, 3, 4)), call(x()), call(x(3, 4), 1), call(x(3, 4), "nuc"), call(x(3, 4), None, 1),
       call(x(3, 4), "fro", 0, True), call(x(2, 3, 4), 3, (0, 1, 2)), call(x(2, 3, 4), INF, [0, 2], True),
       bad=[*NOT_FLOATS, call(x(2, 3, 4), "nuc"), call(x(2, 3, 4), "fro", (0, 1, 2)), call(x(2, 2), "max")]),
]  # fmt: skip
