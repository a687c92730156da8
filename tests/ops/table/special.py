from tests.ops.rows import EXTREMES, Op, call, each, exactly, mask, positive, x


def special(names):
    return " ".join(f"special.{name}" for name in names.split())


def probability(*shape):
    return x(*shape, low=0.05, high=0.95)


NOT_REAL = [call(1.5), call(x(2).to("complex64"))]
MISMATCHED = [call(x(2), x(3)), call(x(2), "1"), call(1.0, 2.0)]
ORDERS = range(4)
FINITE = exactly([0.0, -0.0, 1.0, 1e-30, 50.5, -2.5]).constant
ZERO_TIMES_ANYTHING = call(exactly([[0], [2]]).constant, EXTREMES)
DEGREES = exactly([[-1], [0], [1], [2.7], [5], [12]])
POLYNOMIALS = [f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"]
POLYNOMIALS += "hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"

OPS = [
    *each(f"erfc {special('erfcx log_ndtr ndtr i0e i1e')}", call(x(3, 37)), call(x()), call(EXTREMES), bad=NOT_REAL),
    *each("lgamma digamma", call(positive(3, 37)), call(x(9)), call(EXTREMES), bad=NOT_REAL),
    *each(f"erfinv logit {special('ndtri entr')}", call(probability(3, 37)), call(EXTREMES), bad=NOT_REAL),
    Op("logit", call(probability(9), 0.3), call(EXTREMES, eps=0.25), call(probability(3), -1), bad=[call(x(2), "1")]),
    *each("i0 special.i1", call(x(3, 37)), call(exactly([0, 20])), bad=NOT_REAL),
    *each("polygamma special.polygamma", *(call(n, positive(9)) for n in ORDERS), call(2, exactly([-0.3, -7.6])),
          bad=[call(-1, x(2)), call(0.5, x(2)), call(1, 1.5)], unlike=["int64", "int32", "int8"]),
    Op("Tensor.polygamma", call(positive(9), 2), bad=[call(x(2), -1)]),
    *each("mvlgamma special.multigammaln", call(x(2, 3, low=2, high=9), 3), call(positive(), 1),
          bad=[call(x(2), 0), call(x(2), 1.5), call(mask(2), 1)], unlike=["strides"]),
    *each(f"igamma igammac {special('gammainc gammaincc')}", call(positive(2, 3).constant, positive(3)),
          call(exactly([[0], [1], [-1]]).constant, FINITE), bad=[*MISMATCHED, call(x(2), 1)]),
    *each("xlogy special.xlog1py", call(x(2, 3), positive(3)), call(2, positive(3)), call(x(3), 2), ZERO_TIMES_ANYTHING,
          bad=MISMATCHED),
    Op("special.zeta", call(x(2, 3, low=1.5, high=5).constant, positive(3)), call(2, positive(3)),
       call(exactly([[0.5], [1], [2], [2.5], [3]]).constant, FINITE), bad=MISMATCHED),
    *each(special("bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0 modified_bessel_i1"
                  " modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1"
                  " spherical_bessel_j0"), call(positive(2, 3)), call(FINITE), bad=NOT_REAL),
    Op("special.airy_ai", call(x(2, 3, low=-2, high=2)), call(exactly([0, 50.5, 1e9]).constant), bad=NOT_REAL),
    *each(special(" ".join(POLYNOMIALS)), call(x(9), DEGREES), call(exactly([-1, 0, 0.3, 1]), DEGREES), call(x(), 3),
          call(0.5, positive(2)), bad=MISMATCHED),
    *each(special("digamma psi gammaln erf erfc exp2 expit expm1 log1p i0 round sinc"), call(positive(2, 3)),
          bad=[call(1.5)]),
    *each(special("erfinv logit"), call(probability(2, 3)), bad=[call(1.5)]),
    Op("special.xlogy", call(x(2, 3), positive(3))),
    *each(special("softmax log_softmax logsumexp"), call(x(2, 3).to("float32"), 1), bad=[call(x(2), 1)],
          unlike=["strides"]),
]  # fmt: skip
