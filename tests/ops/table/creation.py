import math

import fluvial as flow
from tests.ops.rows import Op, call, each, exactly, positive, x

SIZES = call(2, 3), call((2, 0)), call(()), call(size=[3], dtype=flow.float64, device="cpu", layout=flow.strided)
SIZES += (call(2, requires_grad=True, pin_memory=False),)
BAD_SIZES = [call(-1), call(2.5), call(), call(2**40, 2**40), call(2, dtype="float32"), call(2, colour="red")]
BAD_SIZES += [call(2, dtype=flow.int64, requires_grad=True)]
LIKE = call(x(2, 3)), call(x()), call(x(2, 0), dtype=flow.float64), call(x(2, 3).laid("expanded"))
LIKE += (call(x(2, 3, 4, 5), memory_format=flow.channels_last),)
NEW = call(x(2), 2, 3), call(x(2), (), dtype=flow.int8), call(x(2), size=(0, 1))
DATA = call([[1, 2], [3, 4]]), call([1, 2.5]), call(True), call([]), call([1j]), call([1.7, -1.7], dtype=flow.int8)
DATA += call(range(3)), call([x().constant, x().constant]), call([2**53 + 1])
BAD_DATA = [call([[1], [2, 3]]), call([300], dtype=flow.int8), call(2**64), call(2**63), call([1j], dtype=flow.float32)]

OPS = [
    *each("zeros ones", *SIZES, bad=BAD_SIZES),
    Op("empty", *SIZES, call(2, 3, 4, 5, memory_format=flow.channels_last), bad=BAD_SIZES, is_undefined=True),
    Op("full", call((2, 3), 7), call((), 0.5), call([2], True), call((2,), 1j), call((2,), 2.7, dtype=flow.int8),
       bad=[call((2,), 300, dtype=flow.int8), call((2,), "1"), call((-1,), 1)]),
    Op("full", call((2,), x().constant), reads_values=True),
    *each("zeros_like ones_like", *LIKE, bad=[call([1])]),
    Op("empty_like", *LIKE, is_undefined=True),
    Op("full_like", call(x(2, 3), 2.5), call(x(2), fill_value=1, dtype=flow.int8), bad=[call(x(2), 1j)]),
    *each("Tensor.new_zeros Tensor.new_ones", *NEW, bad=[call(x(2), -1)]),
    Op("Tensor.new_empty", *NEW, bad=[call(x(2), -1)], is_undefined=True),
    Op("Tensor.new_full", call(x(2), (2, 3), 2.5), bad=[call(x(2), (-1,), 1)]),
    Op("Tensor.new_tensor", call(x(2), [1, 0]), call(x(2), 1.5, dtype=flow.float64), call(x(2), [1], dtype=None)),
    Op("tensor", *DATA, call(x(2, 3).constant), bad=BAD_DATA, reads_values=True),
    Op("as_tensor", *DATA, call(x(2, 3)), call(x(2), dtype=flow.float64), bad=BAD_DATA, reads_values=True),
    Op("arange", call(5), call(2, 11, 3), call(1, 0, -0.3), call(0), call(3, dtype=flow.float16), call(end=2.5),
       call(0, 4, step=2), call(0.5, 5.9, 2.5, dtype=flow.int64), call(2**53, 2**53 + 3),
       bad=[call(0, 1, 0), call(1, 0), call(math.inf), call(), call(2, dtype=flow.bool)]),
    Op("linspace", call(0, 1, 5), call(3, -3, 1), call(0, 1, 0), call(0, 10, steps=4, dtype=flow.int64), call(0, 1j, 3),
       bad=[call(0, 1, -1), call(0, 1, 2.0)]),
    Op("logspace", call(0, 2, 5), call(1, 3, 3, base=2, dtype=flow.int32), call(0, 1, 0), bad=[call(0, 1, -1)]),
    Op("range", call(1, 4), call(1, 4, 0.7), call(3, 3), call(4, 0, -2, dtype=flow.int64), bad=[call(0, 1, 0)]),
    Op("scalar_tensor", call(2), call(0.5, dtype=flow.int8), bad=[call([1])]),
    Op("empty_strided", call((2, 3), (1, 2)), call((2, 0), (5, 1)), call((), ()), is_undefined=True,
       bad=[call((2,), (-1,)), call((2,), ()), call((-1,), (1,))]),
    Op("Tensor.new_empty_strided", call(x(2), (2, 3), (1, 4)), bad=[call(x(2), (2,), (-1,))], is_undefined=True),
    Op("Tensor.new", call(x(2), [1, 0]), call(x(2)), reads_values=True),
    Op("eye", call(3), call(2, 4, dtype=flow.bool), call(0), bad=[call(-1), call(2, -1)]),
    *each("rand randn", *SIZES, call(3, dtype=flow.bfloat16), call(3, dtype=flow.complex64),
          bad=[*BAD_SIZES[:-1], call(2, dtype=flow.int64), call(2, generator=1)], is_random=True),
    *each("rand_like randn_like", *LIKE, is_random=True),
    Op("randint", call(5, (2, 3)), call(-2, 2, (3,), dtype=flow.int8), call(high=3, size=(2,)), call(3, size=()),
       call(0, 2**62, (2,)), call(2, (3,), dtype=flow.bool),
       bad=[call(2, 2, (1,)), call(0, (1,)), call(300, (1,), dtype=flow.uint8), call(3), call(3, 4)], is_random=True),
    Op("randperm", call(5), call(0), call(3, dtype=flow.int32), bad=[call(-1), call(300, dtype=flow.uint8)],
       is_random=True),
    Op("bernoulli", call(x(2, 3, low=0, high=1).constant), call(x(2).constant, 0.5), bad=[call(exactly([2]))],
       is_random=True),
    Op("multinomial", call(positive(2, 5), 1), call(positive(2, 5), 3), call(positive(5), 7, True), is_random=True,
       bad=[call(exactly([-1, 2]), 1), call(exactly([0, 0]), 1), call(positive(2), 0), call(positive(2), 3),
            call(positive(1, 1, 2), 1)]),
    Op("randint_like", call(x(2, 3), 5), call(x(2), -2, 2, dtype=flow.int8), bad=[call(x(2), 0)], is_random=True),
    Op("normal", call(x(2, 3), positive(3)), call(x(2), 0.5), call(1.0, positive(2)), call(1.0, 2.0, (2, 3)),
       bad=[call(x(2), -1.0), call(x(2), exactly([1, -1])), call(x(2), positive(3)), call(1.0, 2.0)], is_random=True),
    Op("poisson", call(positive(2, 3).constant), bad=[call(exactly([-1]))], is_random=True),
    Op("binomial", call(exactly([3, 0]), x(2, 1, low=0, high=1).constant), is_random=True),
    *each("Tensor.cauchy_ Tensor.log_normal_", call(x(2, 3).constant), call(x(2).constant, 1, 2),
          bad=[call(x(2), 0, 0)], is_random=True),
    Op("Tensor.exponential_", call(x(2, 3).constant), call(x(2).constant, 2), bad=[call(x(2), 0)], is_random=True),
    Op("Tensor.geometric_", call(x(2, 3).constant, 0.3), bad=[call(x(2), 1)], is_random=True),
    Op("Tensor.random_", call(x(2, 3).constant), call(x(2).constant, 2), call(x(2).constant, 0, to=2),
       call(x(2).constant, 1, None), bad=[call(x(2), 2, 1)], is_random=True),
    Op("Tensor.uniform_", call(x(2, 3).constant), call(x(2).constant, -1, to=2), bad=[call(x(2), 2, 1)],
       is_random=True),
    Op("Tensor.normal_", call(x(2, 3).constant), call(x(2).constant, 1, std=2), bad=[call(x(2), 0, -1)],
       is_random=True),
    Op("Tensor.bernoulli_", call(x(2, 3).constant), call(x(2, 3).constant, x(3, low=0, high=1).to("float32").constant),
       bad=[call(x(2), 1.5)], is_random=True),
]  # fmt: skip
