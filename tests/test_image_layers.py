"""The layers for images, and what the op table's small samples do not reach, against PyTorch."""

import importlib
import inspect
import itertools

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial import nn
from fluvial.nn import grad as conv_grad
from fluvial.nn.modules.batchnorm import _BatchNorm
from tests.ops.checks import assert_same, gradients, leaves
from tests.ops.rows import call, x
from tests.test_modules import check_call, normal, twins

pytestmark = pytest.mark.filterwarnings("ignore")
LINE, IMAGE, VOLUME = (2, 4, 7), (2, 4, 6, 6), (2, 4, 4, 3, 5)
LAYERS = [
    ("Conv1d", LINE, call(4, 2, 4, padding="same", padding_mode="circular")),
    ("Conv2d", IMAGE, call(4, 2, 3, 2, (1, 2), padding_mode="reflect")),
    ("Conv3d", VOLUME, call(4, 2, 2, padding=1, padding_mode="replicate")),
    ("ConvTranspose1d", LINE, call(4, 2, 3, bias=False)),
    ("ConvTranspose2d", IMAGE, call(4, 6, 3, 2, 1, 1, 2, dilation=2)),
    ("ConvTranspose2d", (1, 32, 9, 9), call(32, 32, 3, padding=1)),
    ("ConvTranspose2d", IMAGE, call(4, 2, 1, output_padding=1, dilation=2)),
    ("ConvTranspose3d", VOLUME, call(4, 2, 2, 2)),
    ("LPPool2d", IMAGE, call(2, 3)),
    ("AdaptiveAvgPool1d", LINE, call(3)),
    ("AdaptiveAvgPool3d", VOLUME, call((3, None, 2))),
    ("AdaptiveMaxPool2d", IMAGE, call(4)),
    ("ConstantPad1d", LINE, call((1, -2), 3.5)),
    ("ZeroPad2d", IMAGE, call(1)),
    ("ReflectionPad3d", VOLUME, call(2)),
    ("ReplicationPad2d", IMAGE, call((1, 0, 2, 3))),
    ("CircularPad1d", LINE, call(3)),
    ("Upsample", VOLUME, call(scale_factor=2, mode="trilinear")),
    ("UpsamplingNearest2d", IMAGE, call(4)),
    ("UpsamplingBilinear2d", IMAGE, call(scale_factor=(2, 3))),
    ("Unfold", IMAGE, call(2, padding=1)),
    ("Fold", (2, 8, 6), call((3, 4), 2)),
    ("PixelShuffle", IMAGE, call(2)),
    ("PixelUnshuffle", IMAGE, call(3)),
    ("ChannelShuffle", IMAGE, call(2)),
    ("Unflatten", LINE, call(1, (2, 2))),
    ("GroupNorm", IMAGE, call(2, 4)),
    ("RMSNorm", LINE, call(7)),
    ("InstanceNorm1d", (4, 7), call(4)),
    ("InstanceNorm2d", IMAGE, call(4, affine=True, track_running_stats=True)),
    ("LocalResponseNorm", IMAGE, call(2, 0.5)),
    ("SyncBatchNorm", LINE, call(4)),
]


def agree(name, sample, dtype="float32", with_gradients=True):
    outcomes = []
    for library in flow, torch:
        tensors = sample.tensors(library, dtype, requires_grad=with_gradients)
        results = leaves(sample.bind(getattr(library.nn.functional, name), library)(*tensors))
        outcomes.append([results, gradients(library, results, tensors)])
    assert_same(*outcomes)


@pytest.mark.parametrize(("name", "shape", "settings"), LAYERS, ids=[name for name, *_ in LAYERS])
def test_layers(name, shape, settings):
    ours, theirs = twins(lambda nn: getattr(nn, name)(*settings.args, **settings.kwargs))
    assert repr(ours) == repr(theirs)
    oneflows = ["h_upscale_factor", "w_upscale_factor"] * (name == "PixelShuffle")
    assert [*inspect.signature(type(ours)).parameters] == [*inspect.signature(type(theirs)).parameters, *oneflows]
    for seed, training in enumerate([True, False]):
        check_call(ours.train(training), theirs.train(training), normal(*shape, seed=seed))


def test_output_size_of_a_transposed_convolution():
    ours, theirs = twins(lambda nn: nn.ConvTranspose2d(4, 2, 3, 3))
    for size in (20, 18), (2, 2, 19, 20):
        check_call(ours, theirs, normal(*IMAGE), output_size=size)
    for size in (17, 18), (21, 18), (18,):
        with pytest.raises(ValueError, match="output_size"):
            ours(flow.ones(IMAGE), size)


def test_unpooling_undoes_pooling():
    image = flow.tensor(normal(2, 3, 7, 6)).abs()
    values, indices = nn.MaxPool2d(2, return_indices=True)(image)
    restored = nn.MaxUnpool2d(2)(values, indices, image.shape)
    assert ((restored == image) | (restored == 0)).all()
    assert_same(nn.MaxPool2d(2)(restored), values)


def test_fractional_pooling_draws_new_windows():
    image, pool = flow.tensor(normal(2, 3, 12, 12)), nn.FractionalMaxPool2d(2, output_ratio=0.7, return_indices=True)
    (values, indices), (_, others) = pool(image), pool(image)
    assert (indices != others).any()
    assert_same(image.flatten(2).gather(2, indices.flatten(2)).view(2, 3, 8, 8), values)


def test_converting_to_sync_batch_norm_keeps_tensors_and_modes():
    model = nn.Sequential(nn.Sequential(nn.BatchNorm2d(3, momentum=None)), nn.InstanceNorm2d(3)).eval()
    before = model.state_dict(keep_vars=True)
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    norms = [module for module in converted.modules() if isinstance(module, _BatchNorm)]
    assert [(type(norm), norm.training, norm.momentum) for norm in norms] == [(nn.SyncBatchNorm, False, None)]
    assert all(tensor is before[key] for key, tensor in converted.state_dict(keep_vars=True).items())


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_gradients_of_convolution_as_functions(dtype):
    outcomes = []
    for library, module in (flow, conv_grad), (torch, torch.nn.grad):
        image, weight, grad = call(x(2, 4, 6, 5), x(6, 2, 3, 2), x(2, 6, 3, 3)).tensors(library, dtype)
        settings = {"stride": 2, "padding": 1, "groups": 2}
        if library is torch:  # its own functions refuse complex numbers
            result = torch.conv2d(image.requires_grad_(), weight.requires_grad_(), **settings)
            outcomes.append(torch.autograd.grad(result, (image, weight), grad))
        else:
            of_input = module.conv2d_input(image.shape, weight, grad, **settings)
            outcomes.append([of_input, module.conv2d_weight(image, weight.shape, grad, **settings)])
    assert_same(*outcomes)


@pytest.mark.parametrize("memory", ["contiguous", "channels_last"])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "area", "bilinear", "bicubic"])
def test_resizing_images_of_many_bands(mode, memory):
    for channels, size in itertools.product((3, 32), [(97, 70), (13, 9)]):
        agree("interpolate", call(x(2, channels, 41, 37).laid(memory), size, mode=mode))


def test_group_norm_with_channels_last():
    agree("group_norm", call(x(2, 32, 6, 5).laid("channels_last"), 8, x(32), x(32)))


def test_antialiasing_to_one_column():
    image = normal(1, 2, 5, 4)
    column = nn.functional.interpolate(flow.tensor(image), (3, 1), mode="bilinear", antialias=True)
    assert_same(
        column.mT, torch.nn.functional.interpolate(torch.tensor(image).mT, (1, 3), mode="bilinear", antialias=True)
    )


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resized_bytes_are_exactly_pytorchs(mode, antialias):
    for size in (50, 13), (7, 37):
        sample = call(x(1, 3, 41, 37, low=0, high=256), size, mode=mode, antialias=antialias)
        agree("interpolate", sample, "uint8", with_gradients=False)


@pytest.mark.parametrize("name", ["adaptive_avg_pool2d", "adaptive_max_pool2d"])
def test_adaptive_pools_keep_an_infinity_to_its_own_windows(name):
    image = normal(1, 2, 7, 7)
    image[0, 0, 0, 0], image[0, 1, 6, 6] = np.inf, np.nan
    assert_same(*(getattr(library.nn.functional, name)(library.tensor(image), 3) for library in (flow, torch)))


def test_cross_map_windows_move_past_the_first_channel():
    assert repr(nn.CrossMapLRN2d(3)) == repr(torch.nn.CrossMapLRN2d(3))
    check_call(nn.CrossMapLRN2d(3, 0.5), torch.nn.LocalResponseNorm(3, 0.5), normal(2, 7, 2, 2))


def test_lp_pool_has_a_zero_gradient_on_zeros():
    zeros = flow.zeros(1, 4, requires_grad=True)
    nn.LPPool1d(2, 2)(zeros).sum().backward()
    assert zeros.grad.tolist() == [[0] * 4]


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("conv2d", call(x(1, 2, 3, 3), x(2, 2, 2, 2).to("float32"))),
        ("conv_transpose1d", call(x(1, 2, 3), x(2, 2, 2).to("float32"), x(2).to("float32"))),
        ("max_pool2d", call(x(1, 2, 2), 2)),
        ("avg_pool3d", call(x(1, 2, 2, 2), 2)),
        ("pad", call(x(1, 3), (1, 1), "reflect")),
        ("pad", call(x(1, 3), (1, 1))),
        ("grid_sample", call(x(1, 1, 2, 2), x(1, 1, 1, 2).to("float32"))),
        ("group_norm", call(x(2, 2, 3), 1, x(2).to("float32"), x(2).to("float32"))),
        ("interpolate", call(x(1, 2, 3), 5)),
    ],
)
def test_dtypes_under_autocast(name, sample):
    def run(library):
        with library.autocast("cpu"):
            return sample.bind(getattr(library.nn.functional, name), library)(*sample.tensors(library, "bfloat16"))

    assert_same(run(flow), run(torch))


@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 2, 0)])
@pytest.mark.parametrize(
    "make", [lambda: nn.BatchNorm1d(2), lambda: nn.InstanceNorm1d(2, affine=True), lambda: nn.GroupNorm(1, 2)]
)
def test_normalizing_nothing_gives_the_weights_no_nan(make, shape):
    layer = make()
    layer(flow.ones(shape)).sum().backward()
    assert layer.weight.grad.tolist() == layer.bias.grad.tolist() == [0, 0]


def test_circular_padding_is_contiguous():
    image = flow.ones(2, 3, 4, 4).contiguous(memory_format=flow.channels_last)
    assert nn.CircularPad2d(1)(image).is_contiguous()


def test_subclasses_of_transposed_convolutions_find_their_output_padding():
    layer = nn.ConvTranspose2d(1, 1, 3, 2)
    settings = layer.stride, layer.padding, layer.kernel_size, 2
    assert layer._output_padding(flow.ones(1, 4, 4), [10, 9], *settings) == [1, 0]


def test_layers_are_at_pytorchs_paths():
    for name in set(torch.nn.modules.__all__) & set(nn.modules.__all__):
        path = getattr(torch.nn, name).__module__.replace("torch", "fluvial")
        assert getattr(importlib.import_module(path), name) is getattr(nn, name)
