"""Observers, quantizers and the layers made of them."""

import numpy as np
import pytest

import fluvial as flow
from fluvial import nn

X = [-1.2, 0.31, 2.0]
AFFINE, CAMBRICON = {"quantization_scheme": "affine"}, {"quantization_formula": "cambricon"}


def close(got, expected):
    np.testing.assert_allclose(got.tolist(), expected, atol=1e-5)


@pytest.mark.parametrize(
    "mode,values,observed,levels,faked",
    [
        ({}, X, [2 / 127, 0], [-76, 20, 127], [-1.196850, 0.314961, 2]),
        (AFFINE, X, [3.2 / 255, 96], [0, 121, 255], [-1.204706, 0.313725, 1.995294]),
        (CAMBRICON, X, [-5, 0], [-38, 10, 64], [-1.1875, 0.3125, 2]),
        (AFFINE, [1.0, 3.0], [3 / 255, 0], [85, 255], [1, 3]),
        (AFFINE, [-1.0, -3.0], [3 / 255, 255], [170, 0], [-1, -3]),
    ],
)
def test_observing_and_quantizing(mode, values, observed, levels, faked):
    x = flow.tensor(values, requires_grad=True)
    grid = nn.MinMaxObserver(**mode)(x)
    close(flow.cat(grid), observed), close(nn.Quantization(**mode)(x, *grid), levels)
    close(result := nn.FakeQuantization(**mode)(x, *grid), faked)
    assert flow.autograd.grad(result.sum(), x)[0].tolist() == [1] * len(values)


@pytest.mark.parametrize("mode", [{}, AFFINE, CAMBRICON], ids=str)
def test_zeros_stay_zeros(mode):
    conv = nn.QatConv1d(2, 2, 1, bias=False, weight_quant_per_layer=False, **mode)
    nn.init.zeros_(conv.weight[0].detach())
    (result := conv(x := flow.zeros(1, 2, 3, requires_grad=True))).sum().backward()
    assert not result.any() and x.grad.isfinite().all() and conv.weight.grad.isfinite().all()
    assert nn.FakeQuantization(**mode)(flow.zeros(1), flow.zeros(1), flow.zeros(1)).item() == 0


def test_each_row_gets_a_scale_and_the_gradient_passes_the_clamp():
    x = flow.tensor([[127.0, 1], [3, -254]], requires_grad=True)
    scale, zero = nn.MinMaxObserver(per_layer_quantization=False)(x)
    close(scale, [1, 2]), close(result := nn.FakeQuantization()(2 * x, scale, zero), [[127, 2], [6, -256]])
    assert flow.autograd.grad(result.sum(), x)[0].unique().tolist() == [2]


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: flow.compile(f, static=True)], ids=["eager", "static"])
def test_a_moving_average_stops_after_its_steps_in_evaluation_and_at_nan(wrap):
    observe = wrap(observer := nn.MovingAverageMinMaxObserver())
    for step, peak, tracked in (0, 2.0, 2), (0, flow.nan, 2), (1, -4.0, 2.1), (2, 50.0, 2.1):
        close(observe(flow.tensor([peak, 1]), flow.tensor([step]))[0], [tracked / 127])
    observer.eval()
    close(observe(flow.tensor([9.0, 1]), flow.tensor([0]))[0], [0.016535])


@pytest.mark.parametrize("wrap", [lambda f: f, flow.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_convolution(rank, wrap):
    conv, lead = getattr(nn, f"QatConv{rank}d")(1, 1, (1,) * (rank - 1) + (2,), bias=False), (1,) * (rank + 1)
    conv.weight = nn.Parameter(flow.tensor([1, 0.3]).view(*lead, 2))
    (result := wrap(conv)(flow.tensor(X).view(*lead, 3))).sum().backward()
    close(result.flatten(), [-1.102610, 0.913386]), close(conv.weight.grad.flatten(), [-0.881889, 2.314961])


@pytest.mark.parametrize(
    "arguments,input",
    [
        ((3, 4, 3, 1, 0, 1, 2), None),
        ((2, 2, 3, 1, "half"), None),
        ((2, 2, 3, 1, 0, 1, 1, True, "mirror"), None),
        ((2, 2, 3, 0), flow.ones(1, 2, 5, 5)),
        ((2, 2, 3), flow.ones(1, 3, 5, 5)),
        ((2, 2, 3), flow.ones(1, 2, 2, 2)),
        ((2, 2, 3), flow.ones(5)),
        ((2, 2, 3), flow.ones(1, 2, 5, 5, dtype=flow.int64)),
        ((2, 2, 3), "text"),
    ],
)
def test_bad_arguments_raise_as_a_convolutions_do_and_leave_the_observer_alone(arguments, input):
    layers, faults = [], []
    for kind in nn.Conv2d, nn.QatConv2d:
        with pytest.raises((RuntimeError, TypeError, ValueError)) as caught:
            layers.append(kind(*arguments))
            layers[-1](input)
        faults.append(caught.type)
    assert faults[0] is faults[1] and (input is None or layers[1].input_min_max_observer.moving_max.item() == 0)


@pytest.mark.parametrize("mode", [{"quantization_bit": 1}, {"quantization_scheme": "log"}, AFFINE | CAMBRICON], ids=str)
def test_unknown_grids_are_refused(mode):
    with pytest.raises(ValueError, match="must be"):
        nn.QatConv1d(1, 1, 1, **mode)


@pytest.mark.parametrize("make", [lambda: nn.QatConv1d(2, 2, 1), lambda: flow.extras.quantization.QatLinear(2, 2)])
def test_under_autocast_a_layer_takes_the_16_bits_of_the_one_before(make):
    layer, x = make(), flow.randn(3, 2, 2).bfloat16()
    with flow.autocast("cpu"):
        result = layer(x)
    result.sum().backward()
    assert result.dtype is flow.bfloat16 and layer.weight.grad.dtype is flow.float32
    np.testing.assert_allclose(result.tolist(), layer(x.float()).tolist(), atol=0.05)


def test_levels_that_the_dtype_would_round_are_refused():
    arguments = flow.tensor([999.0], dtype=flow.bfloat16), flow.ones(1), flow.zeros(1)
    assert nn.Quantization(**AFFINE)(*arguments).item() == 255
    with pytest.raises(RuntimeError, match="cannot hold integers of 10 bits"):
        nn.Quantization(quantization_bit=10)(*arguments)
