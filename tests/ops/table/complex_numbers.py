from tests.ops.rows import EXTREMES, Op, call, each, exactly, positive, x


def z(*shape):
    return x(*shape).to("complex128")


NOT_A_TENSOR = [call(1j)]

OPS = [
    # By keyword, since the tensor has a property of that name where other ops have a method.
    Op("real", call(input=z(2, 3)), call(input=z()), call(input=x(3)), bad=NOT_A_TENSOR),
    Op("imag", call(input=z(2, 3)), call(input=z(0, 2)), bad=[call(x(2)), *NOT_A_TENSOR]),
    *each("Tensor.real Tensor.imag", call(z(2, 3))),
    Op("view_as_real", call(z()), call(z(2, 3).laid("transposed")), bad=[call(x(2)), *NOT_A_TENSOR]),
    Op("view_as_complex", call(x(3, 2).laid("contiguous")), call(x(2).laid("contiguous")), unlike=["float16"],
       bad=[call(x(3)), call(x()), call(x(3, 2).laid("transposed")), call(x(2).to("int64")), *NOT_A_TENSOR]),
    *each("complex polar", call(positive(2, 3), x(3)), call(positive(), x()), unlike=["float16"],
          bad=[call(x(2), x(2).to("float64")), call(x(2), x(3)), call(x(2), 1.0), call(z(2), z(2))]),
    Op("complex", call(exactly([[0.0], [-0.0]]), EXTREMES), unlike=["float16"]),
    *each("angle sgn isreal", call(z(2, 3)), call(exactly([0, -2], "complex128").constant), call(x(3)),
          call(EXTREMES), bad=NOT_A_TENSOR, unlike=["strides"]),
    *each("conj_physical resolve_conj resolve_neg", call(z(2, 3)), call(x(3)), bad=NOT_A_TENSOR),
    *each("is_conj is_neg", call(z(2)), bad=NOT_A_TENSOR, reads_values=True),
    Op("Tensor.H", call(z(2, 3)), call(x(2, 3)), call(x()), bad=[call(x(3))], unlike=["strides", "aliasing"]),
]  # fmt: skip
