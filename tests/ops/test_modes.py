"""Each row of the op table in every other mode, against eager execution."""

import pytest

import fluvial as flow
from tests.ops.checks import assert_same, assert_same_strides, for_ops, gradients, leaves, noting, numpy_backend

BATCH = 3


def gives_tensors(op):
    return not op.reads_values


def outcome(function, sample, seed=0, dtype="float32"):
    """All that a call does: its results, what it leaves in its arguments, and their gradients."""
    flow.manual_seed(seed)
    tensors = sample.tensors(flow, dtype, seed, requires_grad=True)
    results = leaves(function(*tensors))
    return results, tensors, gradients(flow, results, tensors)


def listed(function):
    return lambda *tensors: leaves(function(*tensors))


def compare_compiled(op, **options):
    for sample in op.samples:
        function = listed(op.bound(sample))
        compiled = flow.compile(function, **options)
        for seed in range(2):  # the second call finds a plan
            with noting(sample, seed):
                got, expected = outcome(compiled, sample, seed), outcome(function, sample, seed)
                assert_same(got, expected, values=not op.is_undefined, precision="float32")
                assert_same_strides(got[0], expected[0])


@for_ops(0.1, gives_tensors)
def test_compiled(op):
    compare_compiled(op)


@for_ops(0.1, gives_tensors)
def test_static(op):
    compare_compiled(op, static=True)


@for_ops(0.1, gives_tensors)
def test_numpy_backend(op):
    generated = [outcome(op.bound(sample), sample) for sample in op.samples]
    with numpy_backend():
        for sample, got in zip(op.samples, generated):
            with noting(sample):
                assert_same(got, outcome(op.bound(sample), sample), values=not op.is_undefined, precision="float32")


@for_ops(0.15, lambda op: gives_tensors(op) and any(sample.given for sample in op.samples))
def test_vmap(op):
    for sample in op.samples:
        everything = range(len(sample.given))
        for batched in {tuple(everything), *((number,) for number in everything)} - {()}:
            with noting(sample, batched):
                compare_vmap(op, sample, batched)


def compare_vmap(op, sample, batched):
    function = listed(op.bound(sample))

    def arguments(member):
        own, shared = (sample.tensors(flow, seed=seed) for seed in (member, 0))
        return [(own if number in batched else shared)[number] for number in range(len(own))]

    def seeded(function, tensors):
        flow.manual_seed(0)
        return function(*tensors)

    members = [seeded(function, arguments(member)) for member in range(BATCH)]
    columns = list(zip(*map(arguments, range(BATCH))))
    in_dims = tuple(0 if number in batched else None for number in range(len(columns)))
    stacked = [column[0] if dim is None else flow.stack(column) for column, dim in zip(columns, in_dims)]
    try:
        got = seeded(flow.vmap(function, in_dims, randomness="same"), stacked)
    except RuntimeError as error:
        if len(batched) < len(columns) and "into a tensor that is not batched" in str(error):
            return
        raise
    assert_same(got, [flow.stack(results) for results in zip(*members)], not op.is_undefined, precision="float32")


@for_ops(where=lambda op: gives_tensors(op) and op.name not in ("Tensor.to", "Tensor.cpu"))
def test_meta_device(op):
    for sample in op.samples:
        with noting(sample):
            expected = leaves(op.bound(sample)(*sample.tensors(flow)))
            tensors = [tensor.to("meta") for tensor in sample.tensors(flow)]
            is_factory = not tensors and "device" in sample.kwargs
            if tensors or is_factory:
                function = op.function(flow)
                on_meta = (lambda *a, f=function, **k: f(*a, **k | {"device": "meta"})) if is_factory else function
                got = leaves(sample.bind(on_meta, flow)(*tensors))
                assert all(result.is_meta for result in got)
                assert_same(got, expected, values=False)


def test_meta_tensors_cost_no_memory_and_have_no_values():
    huge = flow.randn(2**20, 2**20, device="meta", requires_grad=True)
    (huge @ huge).relu().sum().backward()
    assert huge.grad.is_meta and huge.grad.shape == huge.shape
    with pytest.raises(RuntimeError, match="no data"):
        huge.sum().item()
    with pytest.raises(NotImplementedError):
        huge.cpu()
    with pytest.raises(RuntimeError, match="one device"):
        flow.ones(2, device="meta") + flow.ones(2)
