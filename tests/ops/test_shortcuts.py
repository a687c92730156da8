"""A call that is repeated may take a shortcut past the op's Python. Nothing may show it but the time."""

import math

import pytest

import fluvial as flow
from fluvial.core.shortcuts import shortcut
from fluvial.nn import functional as F
from fluvial.primitives.methods import subscripts
from tests.ops.checks import aliasing, as_array, for_ops, gradients, is_tensor, leaves, noting

pytestmark = pytest.mark.filterwarnings("ignore")
REPEATS = 3  # the body runs, is rehearsed, and is skipped


def facts(results):
    return [
        (x.shape, x.stride(), x.dtype, x.requires_grad, x.is_meta or as_array(x).tobytes()) if is_tensor(x) else type(x)
        for x in leaves(results)
    ]


def has_shortcut(op):
    function = getattr(flow.Tensor, op.short_name, None) or op.function(flow)
    while function is not None:
        if "shortcuts" in getattr(getattr(function, "__code__", None), "co_freevars", ()):
            return True
        function = getattr(function, "__wrapped__", None)
    return op.short_name in ("__getitem__", "__matmul__", "max", "min")


@for_ops(where=lambda op: has_shortcut(op) and not op.is_random)
@pytest.mark.parametrize("memory", [None, "transposed", "strided"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_shortcut_does_what_the_body_does(op, memory, requires_grad):
    def observed(sample, seed):
        tensors = sample.tensors(flow, seed=seed, memory=memory, requires_grad=requires_grad)
        results = op.bound(sample)(*tensors)
        return type(results), facts((results, tensors, gradients(flow, results, tensors))), aliasing(results, tensors)

    for sample in op.samples:
        with noting(sample):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("fluvial.core.shortcuts._add_signature", lambda *args: False)
                expected = [observed(sample, seed) for seed in range(REPEATS)]
            assert [observed(sample, seed) for seed in range(REPEATS)] == expected


def test_a_known_signature_skips_the_body():
    shapes = []

    @shortcut
    def doubled_sum(x, dim):
        shapes.append(x.shape)
        return (x.t() * 2).sum(dim).unsqueeze(0)

    for start in range(5):
        assert doubled_sum(flow.arange(start, start + 4).view(2, 2), 0).tolist() == [[4 * start + 2, 4 * start + 10]]
    assert len(shapes) == 2


def test_indexing_by_a_tensor_is_worked_out_only_twice(monkeypatch):
    lookups, lookup = [], subscripts._lookup
    monkeypatch.setattr(subscripts, "_lookup", lambda *args: lookups.append(args) or lookup(*args))
    table = flow.arange(37 * 3).view(37, 3)
    assert [table[flow.tensor([row])][0, 0].item() for row in range(-2, 3)] == [105, 108, 0, 3, 6]
    assert len(lookups) <= 2


def test_equal_numbers_of_different_types_are_told_apart():
    x = flow.ones(2, 2)
    for _ in range(REPEATS):
        assert [flow.full((1,), one).dtype for one in (1, 1.0, True)] == [flow.int64, flow.float32, flow.bool]
        assert [math.copysign(1, flow.full((), zero).item()) for zero in (0.0, -0.0)] == [1, -1]
        assert x.sum(1).shape == x.sum((1,)).shape == flow.zeros((2,)).shape == (2,)
        for call in lambda: x.sum(True), lambda: x.sum((1.0,)), lambda: flow.zeros((2.0,)), lambda: x.view(4.0):
            with pytest.raises(TypeError):
                call()


def test_arguments_that_aliased_need_not_alias_later():
    x, y = flow.zeros(1), flow.ones(1)
    for _ in range(REPEATS):
        assert flow.cat([x, x]).tolist() == [0, 0]
    assert flow.cat([x, y]).tolist() == [0, 1]


def test_a_tensor_that_stands_for_a_number_is_read_each_time():
    x, place = flow.arange(5), flow.tensor(0)
    for count in range(1, 5):
        place.fill_(count)
        assert (len(flow.zeros(place)), x[place].item(), flow.full((), place).item()) == (count,) * 3
        assert x[x < place].tolist() == flow.arange(place).tolist() == list(range(count))


def test_a_view_follows_a_write_that_gave_its_base_a_history():
    weight = flow.ones(4, requires_grad=True)
    for _ in range(REPEATS):
        base = flow.zeros(4)
        half = base[:2]
        assert not half.sum().requires_grad
        base += weight
        assert flow.autograd.grad(half.sum(), weight)[0].tolist() == [1, 1, 0, 0]


def test_what_the_body_detaches_stays_detached():
    scaled = shortcut(lambda x, y: x.detach() * y)
    x, y = flow.ones(1, requires_grad=True), flow.ones(1)
    assert not any(scaled(x, y).requires_grad for _ in range(REPEATS))


def test_effects_happen_each_time():
    for _ in range(REPEATS):
        weight, out = flow.full((2, 1), 3.0), flow.empty(2)
        F.embedding(flow.tensor([0]), weight, max_norm=1.0)
        assert weight.round().tolist() == [[1], [3]]
        assert flow.ones(2, out=out) is out and out.tolist() == [1, 1]
        assert flow.zeros(2, requires_grad=True).requires_grad


def test_modes_are_part_of_the_signature():
    matrix, vector = flow.ones(2, 2), flow.ones(2)
    for _ in range(REPEATS):
        assert (flow.zeros(2).is_cpu, flow.zeros(2).dtype, (matrix @ vector).dtype) == (True, *[flow.float32] * 2)
        with flow.device("meta"):
            assert flow.zeros(2).is_meta
        with flow.autocast("cpu"):
            assert (matrix @ vector).dtype is flow.bfloat16
    flow.set_default_dtype(flow.float64)
    try:
        assert flow.zeros(2).dtype is flow.float64
    finally:
        flow.set_default_dtype(flow.float32)


def test_a_bad_index_names_the_function_each_time():
    table, index = flow.ones(2, 2), flow.tensor([2])
    for _ in range(REPEATS):
        with pytest.raises(IndexError, match=r"^embedding: index 2 is out of bounds"):
            F.embedding(index, table)
        with pytest.raises(IndexError, match=r"^getitem: index 2 is out of bounds"):
            table[index]


def test_a_result_can_be_detached_on_every_call():
    x = flow.ones(2, 2, requires_grad=True)
    assert not any((x @ x[0]).detach_().requires_grad for _ in range(3))
