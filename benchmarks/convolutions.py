"""Depthwise, stem and transposed convolutions beside PyTorch: the output, and each gradient.

Each figure is PyTorch's best time over fluvial's. The libraries take turns, so that both meet the same disturbances.
"""

import argparse
import re
import time

import numpy as np
import torch

import fluvial as flow

ROUNDS, SECONDS_PER_TURN = 4, 0.02


def depthwise(channels, pixels, size, stride=1, rank=2):
    shapes = (8, channels, *[pixels] * rank), (channels, 1, *[size] * rank)
    return f"conv{rank}d", *shapes, {"stride": stride, "padding": size // 2, "groups": channels}


# The function, the shapes of the input and the weight, and the other arguments.
LAYERS = {
    "mobilenet 3x3 at 112": depthwise(32, 112, 3),
    "mobilenet 3x3/2 at 112": depthwise(96, 112, 3, 2),
    "mobilenet 3x3 at 56": depthwise(144, 56, 3),
    "mobilenet 3x3 at 14": depthwise(384, 14, 3),
    "mobilenet 3x3/2 at 14": depthwise(576, 14, 3, 2),
    "mobilenet 5x5/2 at 56": depthwise(72, 56, 5, 2),
    "mobilenet 5x5 at 28": depthwise(120, 28, 5),
    "mobilenet 5x5 at 7": depthwise(960, 7, 5),
    "convnext 7x7 at 56": depthwise(96, 56, 7),
    "convnext 7x7 at 14": depthwise(384, 14, 7),
    "convnext 7x7 at 7": depthwise(768, 7, 7),
    "depthwise 1-d of 3": depthwise(256, 500, 3, rank=1),
    "depthwise 1-d of 31": depthwise(256, 500, 31, rank=1),
    "stem 7x7/2": ("conv2d", (4, 3, 224, 224), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    "stem 3x3/2": ("conv2d", (4, 3, 224, 224), (32, 3, 3, 3), {"stride": 2, "padding": 1}),
    "stem 4x4/4": ("conv2d", (4, 3, 224, 224), (96, 3, 4, 4), {"stride": 4}),
    "transposed first": ("conv_transpose2d", (16, 100, 1, 1), (100, 512, 4, 4), {}),
    "transposed middle": ("conv_transpose2d", (16, 128, 16, 16), (128, 64, 4, 4), {"stride": 2, "padding": 1}),
    "transposed last": ("conv_transpose2d", (16, 64, 32, 32), (64, 3, 4, 4), {"stride": 2, "padding": 1}),
}


def passes(lib, layer, channels_last):
    """Functions that give the output, the input's gradient and the weight's."""
    name, x_shape, weight_shape, settings = layer
    rng, convolve = np.random.default_rng(0), getattr(lib.nn.functional, name)

    def image(shape):
        tensor = lib.tensor(rng.standard_normal(shape, np.float32))
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else tensor

    def gradient(out, leaf):
        grad = image(tuple(out.shape))
        return lambda: lib.autograd.grad(out, leaf, grad, retain_graph=True)

    x, weight = image(x_shape), lib.tensor(rng.standard_normal(weight_shape, np.float32))
    x_leaf, weight_leaf = (tensor.detach().requires_grad_() for tensor in (x, weight))
    return (
        lambda: convolve(x, weight, **settings),
        gradient(convolve(x_leaf, weight, **settings), x_leaf),
        gradient(convolve(x, weight_leaf, **settings), weight_leaf),
    )


def speed(theirs, ours):
    times = {theirs: [], ours: []}
    for run in [theirs, ours] * ROUNDS:
        end = time.perf_counter() + SECONDS_PER_TURN
        while (start := time.perf_counter()) < end:
            run()
            times[run].append(time.perf_counter() - start)
    return min(times[theirs]) / min(times[ours])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression on the layers' names")
    only = parser.parse_args().only
    print(f"{'':24}{'contiguous':>24}{'channels last':>24}\n{'':24}" + f"{'output':>8}{'input':>8}{'weight':>8}" * 2)
    for name in filter(re.compile(only).search, LAYERS):
        line = f"{name:24}"
        for channels_last in False, True:
            pairs = zip(*(passes(lib, LAYERS[name], channels_last) for lib in (torch, flow)))
            line += "".join(f"{speed(*pair):7.2f}x" for pair in pairs)
        print(line, flush=True)


if __name__ == "__main__":
    main()
