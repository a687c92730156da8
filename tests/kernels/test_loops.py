import itertools
import math
import operator
import random

import ml_dtypes
import numpy as np
import pytest

import fluvial as flow
from fluvial.backends.llvm import pool
from fluvial.backends.llvm.jit import kernel_count
from fluvial.backends.llvm.processor import host
from fluvial.backends.numpy.loops import loops
from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.dtypes import float32, int64
from fluvial.ir.nest import (
    Apply,
    Convert,
    Formula,
    Load,
    LoopNest,
    Position,
    Reduce,
    Reducer,
    Require,
    Store,
    copy_nest,
)
from fluvial.ir.steps import Operand
from fluvial.ir.target import AVX2, AVX512, NEON, SSE
from fluvial.kernels import maths
from fluvial.kernels.loops import is_native, plan_loops
from tests.kernels.harness import run

ADD, SUB, MUL, DIV, LESS = (
    Formula(op.__name__, op, op) for op in (operator.add, operator.sub, operator.mul, operator.truediv, operator.lt)
)
EXP = Formula("exp", maths.exp, np.exp)
SUM = Reducer("sum", lambda dtype: 0, operator.add, np.add, rounds=True)
MAX = Reducer("max", lambda dtype: -math.inf, kl.maximum, np.maximum)
ALL = Reducer("all", lambda dtype: True, operator.and_, np.logical_and)

# out = x + y * number
AXPY = (
    *(Load(1), Load(2), Load(3), Convert(2, float32)),
    *(Apply(MUL, (1, 3), float32), Apply(ADD, (0, 4), float32), Store(0, 5)),
)
TOTAL = Load(1), Reduce(SUM, 0), Store(0, 1)
# product = x * y; out = product.sum() + bias; top = x.max()
FUSED_TOTAL = (
    *(Load(3), Load(4), Apply(MUL, (0, 1), float32), Store(2, 2)),
    *(Reduce(SUM, 2), Load(5), Apply(ADD, (4, 5), float32), Store(0, 6), Reduce(MAX, 0), Store(1, 8)),
)
# Stores each row's sum too.
SOFTMAX = (
    *(Load(2), Reduce(MAX, 0), Apply(SUB, (0, 1), float32), Apply(EXP, (2,), float32)),
    *(Reduce(SUM, 3), Apply(DIV, (3, 4), float32), Store(0, 5), Store(1, 4)),
)
# out = x, which must be less than a bound
CHECKED = Load(1), Load(2), Apply(LESS, (1, 0), dtypes.bool), Require(0, 2), Store(0, 3)

TARGETS = pytest.mark.parametrize("target", [AVX2, AVX512, NEON], ids=["avx2", "avx512", "neon"])
# A capital letter marks a reduced dimension.
REDUCTIONS = [
    *(("kR", (3, size)) for size in (0, 1, 5, 32, 77, 5000)),
    *(("Rk", (size, 21)) for size in (0, 1, 2, 200)),
    *(("R", (size,)) for size in (0, 1, 100_003)),
    *(("kR", (0, 4)), ("Rk", (4, 0)), ("kR", (9, 1)), ("kR", (1, 1)), ("kR", (3000, 10)), ("k", (11,)), ("", ())),
    *(("Rk", (5000, 19)), ("Rk", (150, 2100)), ("kRk", (3, 2000, 33)), ("RkRk", (3, 4, 5, 6))),
    *(("RkR", (4, 3, 49)), ("RkR", (700, 2, 70)), ("RkR", (3, 2, 40_000)), ("RkR", (0, 3, 4)), ("RkR", (2, 3, 0))),
    ("RkRkR", (2, 3, 4, 2, 9)),
]
rng = np.random.default_rng(0)


def sample(shape, dtype=np.float32):
    return np.asarray(rng.standard_normal(shape), dtype)


def nest_of(body, operands, shape, dims=None, **rest):
    reduced = tuple(map(str.isupper, dims or "k" * len(shape)))
    return LoopNest(body, shape, reduced, tuple(operand.expand(shape) for operand in operands), **rest)


def native(body, arrays, shape, dims=None, target=None, **rest):
    return run(lambda *ops: plan_loops(target or host().target, nest_of(body, ops, shape, dims, **rest)), *arrays)


def check(body, arrays, shape, dims=None, target=None, tolerance=0, **rest):
    expected = run(lambda *ops: loops(nest_of(body, ops, shape, dims, **rest)), *arrays)
    actual = native(body, arrays, shape, dims, target, **rest)
    for ours, theirs in zip(actual, expected):
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=tolerance, atol=tolerance)
    return actual


def output_shape(dims, shape):
    return tuple(1 if dim.isupper() else size for dim, size in zip(dims, shape))


@TARGETS
def test_pointwise_at_every_length(target):
    for shape in [(), (0,), (3, 0), (100_001,), (3000, 10), *((size,) for size in range(1, 70))]:
        check(AXPY, [sample(shape), sample(shape), sample(shape[-1:]), np.array(0.3)], shape, target=target)


@pytest.mark.parametrize("other", [(5, 1, 1, 13), (1, 70, 3, 1), (5, 1, 3, 1), (1, 1, 1, 1)])
def test_broadcasting_across_tasks(other):
    for repeats in (1, 9):
        shape = (repeats, 5, 70, 3, 13)
        check(AXPY, [sample(shape), sample(shape), sample(other), np.array(2.0)], shape)


@TARGETS
def test_copies_between_any_layouts(target):
    for source in (sample((70, 301)).T, sample((3, 9, 50))[:, ::2, ::3], sample((2, 40, 5, 5)).transpose(0, 2, 3, 1)):
        for out in (np.zeros(source.shape, np.float32), np.zeros((*source.shape, 2), np.float32)[..., 0]):
            copied, _ = run(lambda out, source: plan_loops(target, copy_nest(out, source)), out, source)
            np.testing.assert_array_equal(copied, source)


NARROW = [np.bool_, np.uint8, np.int16, np.int64, np.float16, ml_dtypes.bfloat16, np.float64]


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=["avx2", "avx512"])
@pytest.mark.parametrize(("source", "destination"), list(zip(NARROW, NARROW[3:] + NARROW[:3])))
def test_conversions(target, source, destination):
    body = Load(1), Convert(0, dtypes.of_numpy(np.dtype(destination))), Store(0, 1)
    for size in (*range(1, 18), 150):
        x = (rng.integers(0, 3, size) * rng.uniform(0, 50, size)).astype(source)
        check(body, [np.zeros(size, destination), x], (size,), target=target)


def test_filling_an_expanded_array_stays_inside_it():
    check((Load(1), Store(0, 0)), [sample((3, 1)), sample(())], (3, 40))


def test_narrowing_rounds_inside_a_body():
    body = Load(1), Apply(ADD, (0, 0), dtypes.bfloat16), Apply(MUL, (1, 0), float32), Store(0, 2)
    check(body, [sample(20), sample(20)], (20,))


def test_stores_may_overwrite_their_loads():
    def plan(planner):
        body = Load(0), Load(1), Store(0, 1), Store(1, 0)
        return lambda x, y: planner(nest_of(body, [x, y], x.shape))

    x, y = sample(45), sample(45)
    for planner in (loops, lambda nest: plan_loops(AVX2, nest)):
        np.testing.assert_array_equal(run(plan(planner), x, y), [y, x])


@pytest.mark.parametrize("weights", [(39, 13, 1), (0, -1, 1), (1, 5, 0), (1, 2, -7)])
def test_positions(weights):
    shape = (2000, 3, 13)
    check((Position(0), Store(0, 0)), [np.zeros(shape, np.int64)], shape, positions=(weights,))
    for dims in ("kkR", "RRk"):
        out = np.zeros(output_shape(dims, shape), np.int64)
        check((Position(0), Reduce(SUM, 0), Store(0, 1)), [out], shape, dims, positions=(weights,))


def test_requirements_see_real_elements_only():
    x = np.arange(1, 12)
    check(CHECKED, [np.zeros_like(x), x, np.array(0)], x.shape, error=IndexError)
    x[9] = -7
    for planner in (loops, lambda nest: plan_loops(AVX2, nest)):
        with pytest.raises(IndexError, match="-7"):
            run(lambda *ops, plan=planner: plan(nest_of(CHECKED, ops, x.shape, error=IndexError)), x, x, np.array(0))


@TARGETS
@pytest.mark.parametrize(("dims", "shape"), REDUCTIONS)
def test_one_phase_with_stores_and_an_epilogue(target, dims, shape):
    out = output_shape(dims, shape)
    full = np.ones([size or 1 for size in shape], np.float32)[(..., *map(slice, shape))]
    check(
        FUSED_TOTAL,
        [sample(out), sample(out), full, sample(shape), sample(shape), sample(out)],
        shape,
        dims,
        target,
        3e-4,
    )


@pytest.mark.parametrize(("dims", "shape"), [case for case in REDUCTIONS if 0 not in case[1]])
def test_several_phases(dims, shape):
    check(SOFTMAX, [sample(shape), sample(output_shape(dims, shape)), sample(shape)], shape, dims, tolerance=1e-5)


@pytest.mark.parametrize("dims", ["kkR", "RRk", "RkR", "RRR"])
def test_reductions_of_other_dtypes_and_strides(dims):
    shape = (40, 50, 37)
    out = output_shape(dims, shape)
    check(TOTAL, [np.zeros(out, np.int64), rng.integers(-(2**40), 2**40, (80, 50, 74))[::2, :, ::2]], shape, dims)
    check(TOTAL, [np.zeros(out), sample((40, 50, 1), np.float64)], shape, dims, tolerance=1e-10)
    check((Load(1), Reduce(ALL, 0), Store(0, 1)), [np.zeros(out, bool), rng.random(shape) > 0.001], shape, dims)


@pytest.mark.parametrize(("dims", "shape"), [("R", (3_000_000,)), ("Rk", (500_000, 3)), ("RkR", (300_000, 2, 3))])
def test_long_sums_are_accurate_on_any_threads(dims, shape):
    arrays = [np.zeros(output_shape(dims, shape), np.float32), np.full(shape, 0.1, np.float32)]
    shared, _ = check(TOTAL, arrays, shape, dims, tolerance=1e-6)
    threads = pool.get_num_threads()
    pool.set_num_threads(1)
    try:
        np.testing.assert_array_equal(native(TOTAL, arrays, shape, dims)[0], shared)
    finally:
        pool.set_num_threads(threads)


@pytest.mark.parametrize("seed", range(12))
def test_generated_nests(seed):
    choose = random.Random(seed)
    dims = "".join(choose.choices("kR", k=choose.randint(1, 4)))
    shape = tuple(choose.choices([1, 2, 3, 7, 19, 40], k=len(dims)))
    formulas = [ADD, SUB, MUL, Formula("tanh", maths.tanh, np.tanh)]

    def scattered(shape):
        order = choose.sample(range(len(shape)), len(shape)) if choose.random() < 0.3 else range(len(shape))
        return sample([shape[dim] for dim in order], np.float64).transpose(np.argsort(order))

    arrays = [scattered([size if choose.random() < 0.7 else 1 for size in shape]) for _ in range(3)]
    body = [Load(0), Load(1), Load(2)]
    for _ in range(14):
        values = [number for number, term in enumerate(body) if not isinstance(term, Store)]
        formula, args = choose.choice(formulas), (len(body) - 1, choose.choice(values))
        body.append(Apply(formula, args[: 1 if formula.name == "tanh" else 2], dtypes.float64))
        if choose.random() < 0.3:
            is_output = choose.random() < 0.6
            if is_output:
                body.append(Reduce(choose.choice([SUM, MAX]), len(body) - 1))
            arrays.append(scattered(output_shape(dims, shape) if is_output else shape))
            body.append(Store(len(arrays) - 1, len(body) - 1))
            body.append(Apply(formulas[-1], (len(body) - 2,), dtypes.float64))
    check(tuple(body), arrays, shape, dims, choose.choice([AVX2, AVX512, SSE]), tolerance=1e-8)


def test_new_sizes_make_no_new_kernels():
    def exercise(rows, columns):
        shape = rows, columns
        native(AXPY, [sample(shape), sample(shape), sample(columns), np.array(2.0)], shape)
        native(SOFTMAX, [sample(shape), sample((rows, 1)), sample(shape)], shape, "kR")
        for dims in ("RR", "Rk", "kR"):
            native(TOTAL, [sample(output_shape(dims, shape)), sample(shape)], shape, dims)

    exercise(4, 5)
    before = kernel_count()
    for shape in [(1, 5), (20_000, 7), (2, 90_000)]:
        exercise(*shape)
    native(AXPY, [sample(1), sample(1), sample(1), np.array(2.0)], (1,))
    assert kernel_count() == before


def test_what_numpy_must_run():
    def copy(dtype):
        return copy_nest(Operand(0, dtype, (2,), (1,)), Operand(1, float32, (2,), (1,)))

    assert is_native(AVX2, copy(dtypes.float16))
    assert not is_native(SSE, copy(dtypes.float16))
    assert not is_native(AVX2, copy(dtypes.complex64))
    rare = Load(0), Apply(Formula("rare", None, np.sign), (0,), int64), Store(1, 1)
    assert not is_native(AVX2, copy(int64)._replace(body=rare))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("shape", [(64, 64), (9, 131), (3, 70, 2, 17), (200, 3)])
def test_transposing_copies(shape, dtype):
    array = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    for order in itertools.permutations(range(len(shape))):
        assert flow.from_numpy(array).permute(order).contiguous().tolist() == array.transpose(order).tolist()
