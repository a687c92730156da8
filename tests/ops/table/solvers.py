from tests.ops.rows import Op, call, each, exactly, x
from tests.ops.table.factorizations import (
    NO_MATRIX,
    NOT_SQUARE,
    WITH_NAN,
    Factoring,
    hermitian,
    magnitudes,
    positive_definite,
    well_conditioned,
)

NOT_OPS = "svd_lowrank pca_lowrank"  # random: see test_linalg.py

SQUARE = call(x(3, 3)), call(x(2, 4, 4)), call(x(2, 0, 0))
ANY = call(x(3, 3)), call(x(2, 4, 2)), call(x(2, 4)), call(x(0, 2))
SINGULAR = exactly([[1, 2], [2, 4]])
FACTOR = exactly([[3, 0, 0], [1, 4, 0], [-1, 2, 5]])
DEFINITE = exactly([[4, 1], [1, 3]])
PIVOTS, BLOCK_PIVOTS = exactly([3, 3, 3], "int32"), exactly([1, -3, -3], "int32")
STRIDES = {"unlike": ["strides"]}


def solving(name, *samples, **options):
    return Factoring(name, *samples, **{"prepares": well_conditioned, **STRIDES, **options})


OPS = [
    Factoring("linalg.eig", *SQUARE, keeps=magnitudes, bad=NOT_SQUARE, **STRIDES),
    Factoring("linalg.eigvals", *SQUARE, keeps=lambda values: values.abs().sort().values, bad=NOT_SQUARE),
    Factoring("linalg.cholesky_ex", *SQUARE, call(x(3, 3), upper=True), prepares=positive_definite, bad=NOT_SQUARE),
    Factoring("cholesky", call(DEFINITE), call(DEFINITE, True), prepares=hermitian, bad=NOT_SQUARE, **STRIDES),
    Op("cholesky_solve", call(x(2, 3, 2), FACTOR), call(x(2, 1), exactly([[2, 1], [0, 3]]), True),
       bad=[call(x(2, 2), FACTOR), call(x(3), FACTOR)], **STRIDES),
    Op("cholesky_inverse", call(FACTOR), call(exactly([[2, 1], [0, 3]]), True),
       bad=[*NOT_SQUARE, call(exactly([[1, 0], [1, 0]]))], unlike=["strides", "tangents"]),
    Op("triangular_solve", call(x(2, 3, 2), FACTOR, False), call(x(3, 2), x(2, 3, 3), True, True, True),
       bad=[call(x(2, 2), FACTOR)], unlike=["strides", "tangents"]),
    solving("linalg.inv_ex", *SQUARE, bad=NOT_SQUARE),
    solving("linalg.solve_ex", call(x(3, 3), x(2, 3, 2)), call(x(2, 3, 3), x(2, 3)), call(x(3, 3), x(2, 3), left=False),
            bad=[call(x(3, 3), x(2))]),
    Op("linalg.tensorinv", call(exactly([[[4, 1], [0, 1]], [[1, 5], [1, 0]], [[0, 1], [3, 1]], [[1, 0], [1, 6]]]), 1),
       bad=[call(x(2, 3), 1), call(x(2, 2), 0)], **STRIDES),
    Op("linalg.tensorsolve", call(FACTOR, x(3)), call(exactly([[[4], [1]], [[1], [5]]]), x(2, 1), [0]),
       bad=[call(x(2, 3), x(2))], **STRIDES),
    *each("linalg.lu linalg.lu_factor_ex lu", *ANY, bad=NO_MATRIX, **STRIDES),
    Op("linalg.lu_factor", *ANY, bad=[*NO_MATRIX, call(SINGULAR), call(x(2, 2), pivot=False)]),
    Op("lu_unpack", call(x(3, 4), PIVOTS), call(x(4, 3), PIVOTS), call(x(3, 3).constant, PIVOTS, False),
       bad=[call(x(3, 3), PIVOTS.to("int64")), call(x(2, 2), exactly([3, 2], "int32"))], **STRIDES),
    solving("linalg.lu_solve", *(call(x(3, 3), PIVOTS, x(2, 3, 3), left=left, adjoint=adjoint)
                                 for left in (True, False) for adjoint in (False, True)),
            bad=[call(x(3, 3), PIVOTS, x(2, 2)), call(x(2, 2), exactly([0, 2], "int32"), x(2, 2))]),
    Op("lu_solve", call(x(3, 2), FACTOR, PIVOTS), bad=[call(x(3, 2), FACTOR, PIVOTS.to("int64"))], **STRIDES),
    *(Factoring(name, call(x(4, 4).constant), call(x(2, 3, 3).constant, hermitian=True), prepares=hermitian,
                bad=NOT_SQUARE) for name in ("linalg.ldl_factor", "linalg.ldl_factor_ex")),
    Op("linalg.ldl_solve", call(FACTOR.constant, BLOCK_PIVOTS, x(2, 3, 2).constant),
       bad=[call(FACTOR, BLOCK_PIVOTS, x(2, 2))], **STRIDES),
    Factoring("svd", call(x(4, 2)), call(x(2, 3, 3), False), call(x(2, 3).constant, compute_uv=False), keeps=magnitudes,
              bad=NO_MATRIX, **STRIDES),
    Op("qr", call(x(4, 2)), call(x(2, 3), False), bad=NO_MATRIX),
    Op("geqrf", *ANY, bad=NO_MATRIX),
    *each("orgqr linalg.householder_product", call(x(4, 3), x(3)), call(x(2, 3, 3), x(2, 2)), call(x(3, 2), x(0)),
          bad=[call(x(2, 3), x(2)), call(x(3, 2), x(3)), call(x(2, 3, 2), x(2))], **STRIDES),
    Op("ormqr", call(x(3, 2), x(2), x(3, 4)), call(x(2, 3, 3), x(2, 3), x(2, 2, 3), False),
       call(x(3, 2), x(2), x(3, 4), transpose=True), bad=[call(x(3, 2), x(2), x(2, 2))], **STRIDES),
    # Under autocast, PyTorch rounds the pseudoinverse of float32 to 16 bits.
    Op("linalg.pinv", call(x(2, 2).to("float64")), *ANY, call(x(2, 3, 4), atol=1e-3, rtol=1e-4),
       bad=[*NO_MATRIX, call(WITH_NAN)], **STRIDES),
    Op("pinverse", call(x(4, 2)), bad=NO_MATRIX, **STRIDES),
    Op("linalg.matrix_rank", call(x(2, 3, 4)), call(SINGULAR, hermitian=True), call(x(4, 4), 2.0), call(x(2, 0, 3)),
       bad=[*NO_MATRIX, call(x(2, 3), hermitian=True)]),
    Op("linalg.lstsq", call(x(5, 3), x(5, 2)), call(x(2, 4, 2), x(2, 4), driver="gels"),
       call(x(2, 4), x(2, 1), driver="gelsd"), **STRIDES,
       bad=[call(x(3, 2), x(2, 2)), call(x(3), x(3)), call(x(3, 2), x(3), driver="qr")]),
    solving("linalg.cond", call(x(2, 3, 3)), call(x(3, 3).constant, 1), call(x(3, 3).constant, "fro"),
            call(x(4, 2), -2),
            bad=[*NO_MATRIX, call(x(2, 3), 1), call(x(2, 2), 3)]),
    *(solving(name, call(x(2, 3, 3), 3), call(x(3, 3), -2), call(x(3, 3), 0), bad=[call(x(2, 3), 2), call(x(2), 2)])
      for name in ("matrix_power", "linalg.matrix_power")),
    *each("matrix_exp linalg.matrix_exp", *SQUARE, call(x(1, 1)), bad=NOT_SQUARE,
          unlike=["strides", "float16", "bfloat16"]),
    solving("logdet", *SQUARE, bad=NOT_SQUARE),
]  # fmt: skip
