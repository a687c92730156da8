"""Result dtypes, for every pair of dtypes in every tier. Meta tensors need no kernels."""

import itertools
import operator

import pytest
import torch

import fluvial as flow
from tests.ops.checks import assert_same, dtype_name, sampled
from tests.ops.rows import call, positive

NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split()  # noqa: SIM905
PAIRS = list(itertools.product(NAMES, repeat=2))
NUMBERS = True, 2, 2.5, 2j
OPERATIONS = {
    "add": operator.add,
    "divide": operator.truediv,
    "equal": operator.eq,
    "where": lambda a, b: a.where(a != a, b),
}


def operands(library, device):
    return [library.empty(shape, dtype=getattr(library, name), device=device) for name in NAMES for shape in ((2,), ())]


def as_ours(dtype):
    return getattr(flow, str(dtype).removeprefix("torch.").replace("complex32", "complex64"))


@pytest.fixture(params=["float32", "float64"])
def default_dtype(request):
    for library in flow, torch:
        library.set_default_dtype(getattr(library, request.param))
    yield
    for library in flow, torch:
        library.set_default_dtype(library.float32)


def test_promote_types_and_can_cast():
    for a, b in PAIRS:
        mine, theirs = ((getattr(library, a), getattr(library, b)) for library in (flow, torch))
        assert flow.promote_types(*mine) is as_ours(torch.promote_types(*theirs))
        assert flow.can_cast(*mine) == torch.can_cast(*theirs)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", OPERATIONS)
def test_tensors_then_zero_dimensional_tensors_then_numbers(name, default_dtype):
    pairs = list(zip(operands(flow, "meta"), operands(torch, "cpu")))
    for (a, their_a), (b, their_b) in itertools.product(pairs, [*pairs, *zip(NUMBERS, NUMBERS)]):
        expected = as_ours(torch.result_type(their_a, their_b))
        assert flow.result_type(a, b) is flow.result_type(b, a) is expected
        if name == "equal":
            expected = flow.bool
        elif name == "divide" and not (expected.is_floating_point or expected.is_complex):
            expected = flow.get_default_dtype()
        assert OPERATIONS[name](a, b).dtype is expected, (a, b)


@pytest.mark.parametrize("a, b", sampled(PAIRS, 0.1))
def test_values_of_mixed_dtypes(a, b):
    sample = call(positive(19).to(a), positive(19).to(b))
    for function in operator.mul, lambda x, y: x.to(y.dtype):
        assert_same(function(*sample.tensors(flow)), function(*sample.tensors(torch)))


def test_in_place_results_keep_their_kind():
    for a, b in PAIRS:
        x, y = (flow.empty(2, dtype=getattr(flow, name), device="meta") for name in (a, b))
        if torch.can_cast(torch.promote_types(getattr(torch, a), getattr(torch, b)), getattr(torch, a)):
            assert dtype_name(x.mul_(y)) == a
        else:
            with pytest.raises(RuntimeError, match="mul_: a result of"):
                x.mul_(y)


def test_numbers_are_not_rounded_to_the_default_dtype():
    x = flow.ones(1, dtype=flow.float64)
    assert (x * 0.1).item() == flow.where(x > 0, 0.1, x).item() == x.clamp(max=0.1).item() == 0.1
    assert (flow.tensor([2**53]) + 1).item() == 2**53 + 1


def test_integers_beyond_the_dtype_do_not_wrap_in_comparisons():
    pixels = flow.tensor([0, 44, 255], dtype=flow.uint8)
    assert (pixels < 256).all() and (pixels > -1).all() and not (pixels == 300).any()


@pytest.mark.parametrize("name", NAMES[1:])
def test_limits(name):
    kind, fields = ("iinfo", "") if "int" in name else ("finfo", "eps tiny smallest_normal resolution")
    mine, theirs = (getattr(library, kind)(getattr(library, name)) for library in (flow, torch))
    for field in f"min max {fields}".split():
        assert getattr(mine, field) == pytest.approx(getattr(theirs, field), rel=1e-9, abs=0)
    assert mine.dtype == theirs.dtype
    with pytest.raises(TypeError):
        (flow.finfo if kind == "iinfo" else flow.iinfo)(getattr(flow, name))
