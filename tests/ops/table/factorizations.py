import math

from tests.ops.rows import Op, call, each, exactly, x


class Factoring(Op):
    """A row that `prepares` a random matrix to suit the op, and `keeps` only what is unique of its results."""

    def __init__(self, name, *samples, prepares=lambda a: a, keeps=lambda results: results, **options):
        super().__init__(name, *samples, **options)
        self.prepares, self.keeps = prepares, keeps

    def function(self, library):
        function = super().function(library)

        def suited(a, *args, **kwargs):
            is_matrix = getattr(a, "ndim", 0) > 1 and (a.is_floating_point() or a.is_complex())
            is_square = is_matrix and a.shape[-2] == a.shape[-1]
            results = function(self.prepares(a) if is_square else a, *args, **kwargs)
            return results if "out" in kwargs else self.keeps(results)

        return suited


def hermitian(a):
    return a + a.mH


def well_conditioned(a):
    return a + (a.new_ones(a.shape[-1]) * 12).diag_embed()


def positive_definite(a):
    return well_conditioned(a @ a.mH)


def magnitudes(results):
    return tuple(result.abs() for result in results)


EMPTY = call(x(0, 0)), call(x(0, 3, 3)), call(x(2, 0, 0))
SQUARE = call(x(3, 3)), call(x(2, 1, 4, 4)), call(x(1, 1)), *EMPTY
OBLONG = x(4, 2), x(2, 2, 5), x(3, 0), x(0, 2)
NO_MATRIX = [call(x(3)), call(x()), call(x(2, 2).to("int64"))]
NOT_SQUARE = [*NO_MATRIX, call(x(2, 3))]
WITH_NAN = exactly([[1, math.nan, 3], [0, 1, 2]])
NO_SYSTEM = (x(2, 3), x(2, 1)), (x(3), x(3, 1)), (x(3, 3), x(2, 3)), (x(2, 3, 3), x(3, 3, 1)), (x(3, 3), x())

OPS = [
    Factoring("linalg.svd", *SQUARE, *(call(a, full_matrices=False) for a in OBLONG), call(x(3, 2)), call(x(2, 3)),
              call(x(2, 0)), keeps=magnitudes, bad=[*NO_MATRIX, call(WITH_NAN), call(x(2, 2), driver="gesvd")]),
    Factoring("linalg.svdvals", *SQUARE, *map(call, OBLONG), bad=[*NO_MATRIX, call(WITH_NAN)]),
    Factoring("linalg.qr", *SQUARE, *map(call, OBLONG), call(x(2, 3), "complete"), call(x(4, 2).constant, "complete"),
              call(x(2, 4, 2).constant, mode="r"), bad=[*NO_MATRIX, call(x(2, 2), "full")]),
    Factoring("linalg.eigh", *SQUARE, call(x(2, 3, 3), "U"), prepares=hermitian,
              keeps=lambda results: (results[0], results[1].abs()), bad=[*NOT_SQUARE, call(x(2, 2), "X")]),
    Factoring("linalg.eigvalsh", *SQUARE, call(x(2, 3, 3), UPLO="U"), prepares=hermitian,
              bad=[*NOT_SQUARE, call(x(2, 2), "X")]),
    Factoring("linalg.cholesky", *SQUARE, call(x(2, 3, 3), upper=True), prepares=positive_definite, bad=NOT_SQUARE),
    Factoring("linalg.solve", call(x(3, 3), x(3, 2)), call(x(3, 3), x(3)), call(x(2, 3, 3), x(2, 3)),
              call(x(2, 1, 3, 3), x(4, 3, 2)), call(x(3, 3), x(2, 4, 3), left=False), call(x(2, 3, 3), x(3)),
              call(x(0, 0), x(0, 2)), call(x(3, 3), x(3, 0)), call(x(0, 3, 3), x(3, 1)),
              prepares=well_conditioned, unlike=["strides"],
              bad=[*(call(*sides) for sides in NO_SYSTEM), call(x(2, 2), x(2, 1).to("float64")),
                   call(x(3, 3), x(3), left=False)]),
    Factoring("linalg.solve_triangular",
              *(call(x(*a), x(*b), upper=upper, left=left, unitriangular=unit)
                for a, b, left in [((3, 3), (2, 3, 2), True), ((2, 1, 5, 5), (3, 2, 5), False)]
                for upper in (True, False) for unit in (True, False)),
              call(x(0, 0), x(0, 2), upper=True), call(x(3, 3), x(3, 0), upper=False),
              prepares=well_conditioned, unlike=["strides"],
              bad=[*(call(*sides, upper=True) for sides in NO_SYSTEM), call(x(2, 2), x(2), upper=True)]),
    Factoring("linalg.inv", *SQUARE, prepares=well_conditioned, bad=NOT_SQUARE),
    *(Factoring(name, *SQUARE, bad=NOT_SQUARE) for name in ("linalg.det", "linalg.slogdet", "det", "slogdet")),
    Op("inverse", call(exactly([[4, 1, 0], [2, 5, 1], [0, -1, 3]])), *EMPTY,
       bad=[*NOT_SQUARE, call(exactly([[1, 2], [2, 4]]))]),
    Op("diagonal", call(x(3, 4)), call(x(3, 4), 2), call(x(4, 2), -1), call(x(3, 3), 5), call(x(3, 3), -4),
       call(x(2, 3, 4), 1, 2, 0), call(x(2, 0, 3), dim1=-2, dim2=-1),
       bad=[call(x(3)), call(x(3, 3), 0, 1, -1), call(x(3, 3), 0, 0, 2), call(x(3, 3), 0.5)]),
    Op("diag_embed", call(x(3)), call(x(2, 3), 1), call(x(2, 3), -2, 2, 0), call(x(0), 1),
       bad=[call(x(3), 0, 1, 1), call(x(3), 0, 0, 2)]),
    *each("adjoint Tensor.mH", call(x(2, 3)), call(x(2, 3, 4)), bad=[call(x(3))], unlike=["complex64"]),
]  # fmt: skip
