"""Tensors print as PyTorch's do, character for character."""

import math
from unittest import mock

import numpy as np
import pytest
import torch

import fluvial as flow

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
SHAPES = [(), (1,), (45,), (3, 30), (2, 3, 4), (2, 1, 2, 2), (1001,), (40, 40), (2, 600), (11, 10, 10), (0,), (2, 0)]
OPTIONS = [
    {"precision": 0},
    {"precision": 9},
    {"linewidth": 30},
    {"linewidth": 1},
    {"threshold": 5, "edgeitems": 1},
    {"threshold": 5, "edgeitems": 2, "linewidth": 20},
    {"sci_mode": True},
    {"sci_mode": False},
    {"profile": "short"},
    {"profile": "full"},
]


@pytest.fixture(autouse=True)
def _default_options():
    yield
    for library in flow, torch:
        library.set_printoptions(profile="default")
        library.set_default_dtype(library.float32)


def check(make):
    # Lines break by their length, so the comparison needs dtype names of the same length.
    with mock.patch.object(flow.dtype, "__repr__", lambda dtype: f"torch.{dtype._name}"):
        assert repr(make(flow)) == repr(make(torch))


def check_random(shape, dtype):
    rng = np.random.default_rng(0)
    inexact = "float" in dtype or "complex" in dtype
    for scale in (1e-6, 1, 30, 1e4, 1e9) if inexact else (1, 100):
        values = (rng.uniform(0.1, 1, shape) * rng.choice([-1, 0, 1, 1], shape) + 0.0) * scale
        values = values + 1j * rng.normal(size=shape) if "complex" in dtype else values
        for data in (values, np.round(values)) if inexact else (np.asarray(values).astype(int),):
            check(lambda lib, data=data: lib.tensor(np.asarray(data)).to(getattr(lib, dtype)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_values(dtype):
    for shape in SHAPES:
        check_random(shape, dtype)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_options(options):
    for library in flow, torch:
        library.set_printoptions(**options)
    for shape in (), (9,), (7, 9), (5, 5, 5), (1001,):
        for dtype in "int32", "float32", "complex128":
            check_random(shape, dtype)


@pytest.mark.parametrize(
    "values",
    [[math.nan], [math.inf, -math.inf, 0.0], [math.nan, 1.0], [math.nan, 1.5], [-0.0, 0.0], [1e-40, 1.0], [1.0, 1001.0],
     [1e8], [2e8, math.inf], [1e-4, 0.05], [0.0] * 40, [complex(math.nan, -math.inf), 1j]],
    ids=str,
)  # fmt: skip
def test_special_values(values):
    check(lambda lib: lib.tensor(values))


@pytest.mark.parametrize("default", ["float32", "float64"])
def test_suffixes(default):
    for library in flow, torch:
        library.set_default_dtype(getattr(library, default))
    for dtype in "float32", "float64", "complex64", "complex128":
        for shape in [(count,) for count in range(22)] + [(), (0, 3), (2, 9)]:
            for device in "cpu", "meta":
                options = {"device": device, "requires_grad": True}
                check(lambda lib, s=shape, d=dtype, o=options: lib.ones(s, dtype=getattr(lib, d), **o))
    check(lambda lib: lib.ones(2, dtype=lib.int64, device="meta"))
    check(lambda lib: lib.nn.Parameter(lib.ones(2, 2)))
    check(lambda lib: lib.nn.Parameter(lib.ones(2), requires_grad=False))
    check(lambda lib: lib.arange(12).view(3, 4).t()[1:, ::2])


def test_a_result_names_its_node():
    y = flow.ones(1, requires_grad=True).exp()
    assert repr(y) == "tensor([2.7183], grad_fn=<ExpBackward>)"


def test_format():
    assert (
        f"{flow.tensor(1.5, requires_grad=True):.2f} {flow.tensor(3):>3} {flow.tensor([1])}" == "1.50   3 tensor([1])"
    )
    with pytest.raises(TypeError):
        format(flow.ones(2), ".2f")


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (flow.vmap, "tensor(..., size=(1,), dtype=fluvial.float32)"),
        (lambda f: flow.compile(f, static=True), "tensor(..., size=(2, 1), dtype=fluvial.float32)"),
        (flow.compile, "tensor([[2.],\n        [2.]])"),
    ],
)
def test_printing_inside_transforms(wrap, expected):
    seen = []

    def function(x):
        seen.extend([str(x + 1), f"{x.sum():.1f}"])
        return x

    wrap(function)(flow.ones(2, 1))
    assert seen[0] == expected


@pytest.mark.parametrize("options", [{"precision": -1}, {"profile": "long"}])
def test_bad_options_change_nothing(options):
    with pytest.raises(ValueError, match="set_printoptions"):
        flow.set_printoptions(**options)
    assert repr(flow.tensor(0.5)) == "tensor(0.5000)"
