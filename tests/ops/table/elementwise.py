import math

from tests.ops.rows import EXTREMES, Op, call, each, exactly, mask, positive, x

TIED = call(exactly([1, 2, 3]), exactly([3, 2, 1]))
ALL_PAIRS_OF_EXTREMES = call(exactly([[value] for value in EXTREMES.values]).constant, EXTREMES)
MISMATCHED = [call(x(2, 3), x(4)), call(x(2), "1")]


def within_one(*shape):
    return x(*shape, low=-0.95, high=0.95)


def above_one(*shape):
    return x(*shape, low=1.1, high=9)


def unary(a):
    return call(a(3, 37)), call(a()), call(a(0, 3)), call(a(2, 3).laid("expanded")), call(EXTREMES)


def of_tensors(a, b):
    shapes = ((3, 37), (3, 37)), ((2, 1, 3), (4, 1)), ((2, 3), ()), ((), ()), ((0, 3), (3,))
    mixed = call(a(2, 3), b(3).to("float64")), call(a(2, 3), b(2, 3).to("int32"))
    return *(call(a(*left), b(*right)) for left, right in shapes), *mixed


def binary(a, b):
    return *of_tensors(a, b), call(a(2, 3), 2), call(a(2, 3), 1.5)


def operators(names):
    return " ".join(f"Tensor.__{name}__" for name in names.split())


POWERS = [call(positive(5), exponent) for exponent in (0, 1, 3, 0.5, -0.5, -1.0, -2.0)]
ROUNDED = [call(x(3, 9), positive(9), rounding_mode=mode) for mode in ("floor", "trunc", None)]
BY_ZERO = call(x(2).to("int64"), 0)
BITS = call(mask(2, 3), mask(3)), call(x(2, 3).to("int64"), x(3).to("int8")), call(x(3).to("int32"), 5)
SHIFTS = [call(x(9).to(dtype), exactly([[-1], [0], [3], [8], [64]], dtype)) for dtype in ("int64", "int8", "uint8")]
CLOSE = call(x(2, 3), x(3), 0.5, 1.0), call(EXTREMES, EXTREMES), call(EXTREMES, EXTREMES, equal_nan=True)

OPS = [
    *each("abs neg sign floor ceil trunc relu square logical_not", *unary(x), bad=[call(1.5)]),
    Op("conj", *unary(x), bad=[call(1.5)], unlike=["strides", "aliasing"]),
    *each("exp expm1 tanh sigmoid erf sin cos isnan isinf isfinite", *unary(x), bad=[call([1.0])]),
    *each("sqrt rsqrt log log1p reciprocal", *unary(positive), bad=[call(None)]),
    *each("tan atan sinh cosh asinh exp2 sinc", *unary(x), bad=[call(1.5)]),
    *each("asin acos atanh", *unary(within_one), bad=[call(1.5)]),
    *each("acosh log2 log10", *unary(above_one), bad=[call(1.5)]),
    *each("arcsin arccos arctan arcsinh arctanh", call(within_one(3, 37))),
    Op("arccosh", call(above_one(3, 37))),
    *each("atan2 hypot", *of_tensors(x, x), TIED, ALL_PAIRS_OF_EXTREMES, bad=[*MISMATCHED, call(x(2), 1)]),
    Op("arctan2", call(x(2, 3), x(3))),
    Op("logaddexp", *of_tensors(x, x), TIED, ALL_PAIRS_OF_EXTREMES, bad=[*MISMATCHED, call(x(2), 1)]),
    Op("F.softplus", *unary(x), call(x(9), 2, 1), call(x(9), beta=-0.5), call(exactly([0, 30, -30])),
       bad=[call(1.5), call(x(2), "1")]),
    *each(operators("neg abs"), *unary(x)),
    *each("Tensor.__pos__ positive", call(x(2, 3)), call(x()), bad=[call(mask(2))]),
    *each("add sub", *binary(x, x), call(x(3), x(3), alpha=2), call(2, x(3)), call(2, 1.5), ALL_PAIRS_OF_EXTREMES,
          bad=[*MISMATCHED, call(x(2).to("int64"), 1, alpha=0.5), call(x(2), 1, alpha=1j), call(x(2), 1, alpha=True)]),
    Op("mul", *binary(x, x), call(2, x(3)), ALL_PAIRS_OF_EXTREMES, bad=MISMATCHED),
    Op("div", *binary(x, positive), *ROUNDED, call(x(9), -2, rounding_mode="trunc"), ALL_PAIRS_OF_EXTREMES,
       bad=[*MISMATCHED, call(x(2), 1, rounding_mode="up"), call(x(2).to("int64"), 0, rounding_mode="trunc")]),
    *each("floor_divide remainder", *binary(x, positive), call(x(9), -2), ALL_PAIRS_OF_EXTREMES, bad=[BY_ZERO]),
    Op("pow", *binary(positive, x), call(2, x(3)), call(x(5), 3.0), *POWERS,
       bad=[*MISMATCHED, call(x(2).to("int64"), -1), call(2, 2)]),
    Op("pow", ALL_PAIRS_OF_EXTREMES, unlike=["complex64"]),
    *each(operators("add sub mul truediv floordiv mod pow"), *binary(positive, positive), bad=MISMATCHED[:1]),
    *each(operators("radd rsub rmul rtruediv rfloordiv rmod"), call(positive(2, 3), 2), call(positive(), 1.5)),
    Op("Tensor.__rpow__", call(x(2, 3), 2), call(x(), 1.5), unlike=["strides"]),
    *each(operators("and or xor"), *BITS, bad=[call(x(2), x(2))]),
    *each(operators("rand ror rxor"), call(mask(3), True), call(x(3).to("int32"), 5)),
    Op("Tensor.__invert__", call(mask(2, 3)), call(x(3).to("int64")), bad=[call(x(2))]),
    *each("minimum maximum", *of_tensors(x, x), TIED, ALL_PAIRS_OF_EXTREMES, bad=[*MISMATCHED, call(x(2), 1)]),
    *each("eq ne lt le gt ge", *binary(x, x), TIED, ALL_PAIRS_OF_EXTREMES, bad=MISMATCHED),
    *each(operators("eq ne lt le gt ge"), *binary(x, x), TIED),
    *each("logical_and logical_or", *of_tensors(x, x), ALL_PAIRS_OF_EXTREMES, bad=[*MISMATCHED, call(x(2), 1)]),
    Op("isclose", *CLOSE, ALL_PAIRS_OF_EXTREMES, bad=[call(x(2), x(2).to("float64")), call(x(2), x(2), -1.0)]),
    Op("allclose", *CLOSE, call(x(0), x(0)), reads_values=True),
    Op("equal", TIED, call(x(2), x(3)), call(exactly([1]), exactly([1])), call(EXTREMES, EXTREMES), reads_values=True),
    *each("clamp clip", call(x(3, 9), -1, 1), call(x(9), max=0.5), call(x(9), 2, 1), call(x(2, 9), x(9), x(2, 1)),
          call(exactly([0, 1, 2, 3]), 1, 2), call(x(), min=x(3)), call(EXTREMES, -1, 1), call(x(3), math.nan),
          bad=[call(x(2)), call(x(2), x(3)), call(x(2).to("int8"), 300)], unlike=["uint8"]),
    *each("clamp_min clamp_max", *binary(x, x), call(exactly([0, 1, 2]), 1), call(EXTREMES, 0), bad=MISMATCHED),
    Op("lerp", call(x(2, 3), x(3), 0.3), call(x(2, 3), x(3), 1), call(x(3), x(), x(2, 3)),
       bad=[call(x(2), x(2).to("float64"), 0.5), call(x(2), x(2), x(2).to("float64"))]),
    *each("addcmul addcdiv", call(x(2, 3), x(3), positive(2, 1), value=2), call(x(), x(), positive()),
          bad=[call(x(2), x(3), x(2)), call(x(2), 1, x(2))]),
    Op("where", call(mask(2, 3), x(3), x(2, 1)), call(mask(3), x(3), 1.5), call(mask(3), 1, 0), call(mask(), 1.0, x()),
       call(mask(3), x(3).to("int64"), x(3)), call(mask(10), EXTREMES, 0),
       bad=[call(x(2), x(2), x(2)), call(mask(2), x(2).to("int8"), 300)]),
    Op("Tensor.where", call(x(3), mask(2, 3), x(2, 1)), call(x(3), mask(3), 2)),
    Op("masked_fill", call(x(2, 3), mask(3), 2), call(x(2, 3), mask(2, 1), x()), call(x(3), mask(2, 3), 1),
       call(x(), mask(), 1), call(x(9), mask(9), -math.inf),
       bad=[call(x(2), x(2), 1), call(x(2), mask(2), x(2)), call(x(2).to("int8"), mask(2), 300),
            call(x(2).to("float16"), mask(2), -1e9)]),
    *each("tril triu", call(x(3, 4)), call(x(2, 4, 3), 1), call(x(3, 3), diagonal=-1), call(x(0, 2)),
          bad=[call(x(3)), call(x(3, 3), 0.5)]),
    Op("where", call(x(2, 3).to("int64")), call(mask()), bad=[call(mask(2), x(2))], reads_values=True,
       unlike=["strides"]),
    Op("fill", call(x(2, 3), 2), call(x(3), x()), bad=[call(x(2), x(2)), call(x(2).to("int8"), 300)]),
    *each("absolute negative fix", call(x(2, 3)), bad=[call(1.5)]),
    *each("subtract multiply divide true_divide rsub not_equal less less_equal greater greater_equal",
          call(x(2, 3), positive(3)), call(x(2, 3), 2), bad=MISMATCHED),
    Op("rsub", call(x(3), x(3), alpha=2)),
    *each(operators("div rdiv"), call(positive(2, 3), 2)),
    Op("Tensor.__rmatmul__", call(x(3, 2), x(4, 3))),
    *each("round frac deg2rad rad2deg signbit isposinf isneginf nan_to_num", call(x(3, 37)), call(x()), call(EXTREMES),
          bad=[call(1.5)]),
    Op("round", call(x(9), decimals=2), call(exactly([5, 15, 26]), decimals=-1), bad=[call(x(2), decimals=0.5)]),
    Op("nan_to_num", call(EXTREMES, 1, 2, -3), call(EXTREMES, None, neginf=0), bad=[call(x(2), "1")]),
    Op("frexp", call(x(2, 3)), call(EXTREMES), bad=[call(x(2).to("int64"))]),
    Op("ldexp", call(x(2, 3), x(3)), call(x(2, 3).constant, x(3).to("int32")), bad=[*MISMATCHED, call(x(2), 1)]),
    Op("fmod", call(x(2, 3), positive(3)), call(x(9), -2), ALL_PAIRS_OF_EXTREMES, bad=[BY_ZERO, call(2, x(2))]),
    *each("fmax fmin", call(x(2, 3), x(3)), TIED, ALL_PAIRS_OF_EXTREMES, bad=[*MISMATCHED, call(x(2), 1)],
          unlike=["tangents"]),
    *each("nextafter logaddexp2 logical_xor", call(x(2, 3), x(3)), TIED, ALL_PAIRS_OF_EXTREMES,
          bad=[*MISMATCHED, call(x(2), 1)]),
    Op("copysign", call(x(2, 3), x(3)), call(x(3), -0.0), ALL_PAIRS_OF_EXTREMES, bad=[*MISMATCHED, call(1, x(2))]),
    Op("heaviside", call(exactly([-1, 0, 2]), x(2, 1)), call(EXTREMES, x().constant),
       bad=[call(x(2), x(2).to("float64")), call(x(2), 1)]),
    Op("float_power", call(positive(2, 3), x(3)), call(2, x(3)), call(x(3), 2), bad=[*MISMATCHED, call(2, 2)],
       unlike=["strides"]),
    *each("bitwise_and bitwise_or bitwise_xor", *BITS, call(5, x(3).to("int32")), bad=[call(x(2), x(2)), call(1, 1)]),
    Op("bitwise_not", call(mask(2, 3)), call(x(3).to("int64")), bad=[call(x(2))]),
    *each(f"bitwise_left_shift bitwise_right_shift {operators('lshift rshift')}", *SHIFTS, bad=[call(x(2), 1)]),
    *each(operators("rlshift rrshift"), call(x(9).to("int32"), 5)),
    *each("gcd lcm", call(x(3, 9, low=-30, high=30).to("int64"), x(9).to("int32")),
          bad=[call(x(2), x(2)), call(mask(2), mask(2)), call(x(2).to("int64"), 1)]),
]  # fmt: skip
