from tests.ops.rows import WITH_NAN, Op, call, each, x

SHAPES = ((5, 19), (19, 7)), ((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((2, 5, 3), (3, 4))
SHAPES += ((2, 1, 4, 3), (3, 3, 2)), ((2, 0), (0, 3)), ((0, 2, 3), (3, 4))
BAD = [call(x(2, 3), x(2, 3)), call(x(), x(2)), call(x(2, 2), x(2, 2).to("float64")), call(x(2, 2, 2), x(3, 2, 2))]

OPS = [
    *each("matmul Tensor.__matmul__", *(call(x(*a), x(*b)) for a, b in SHAPES), call(WITH_NAN, x(3, 2).constant),
          bad=BAD),
    Op("mm", call(x(5, 19), x(19, 7)), call(x(2, 0), mat2=x(0, 3)), bad=BAD),
    Op("bmm", call(x(2, 5, 3), x(2, 3, 4)), call(x(0, 2, 3), x(0, 3, 1)), bad=[*BAD, call(x(1, 2, 2), x(3, 2, 2))]),
    Op("mv", call(x(5, 19), x(19)), call(x(2, 0), x(0)), bad=[call(x(2, 3), x(2)), call(x(2, 2), x(2, 2))]),
    Op("dot", call(x(37), x(37)), call(x(0), x(0)), bad=[call(x(2), x(3)), call(x(2, 2), x(2))]),
    Op("outer", call(x(3), x(4)), call(x(0), x(2).to("float64")), bad=[call(x(2, 2), x(2))]),
    Op("addmm", call(x(4), x(2, 3), x(3, 4)), call(x(2, 4), x(2, 3), x(3, 4), beta=2, alpha=3),
       call(WITH_NAN, x(3, 2), x(2, 3), beta=0), call(x(), x(2, 0), x(0, 3)),
       bad=[call(x(3), x(2, 3), x(3, 4)), call(x(2, 2, 4), x(2, 3), x(3, 4)), call(x(4), x(3), x(3, 4))]),
    Op("F.linear", call(x(2, 5, 19), x(7, 19), x(7)), call(x(3), x(4, 3)), call(x(2, 3), x(3)), call(x(0, 3), x(4, 3)),
       call(x(2, 3), x(4, 3), bias=x(2, 1)),
       bad=[call(x(2, 3), x(3, 4)), call(x(), x(1, 1)), call(x(2, 3), x(4, 3), x(3)), BAD[2]]),
]  # fmt: skip
