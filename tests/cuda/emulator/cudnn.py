"""cuDNN's Python front end, on PyTorch."""

import enum
import functools

import numpy as np
import torch
from ml_dtypes import bfloat16

from tests.cuda.emulator import device

data_type = enum.Enum("data_type", {"HALF": np.float16, "BFLOAT16": bfloat16, "FLOAT": np.float32})
numerical_note = enum.Enum("numerical_note", "NONDETERMINISTIC DOWN_CONVERT_INPUTS TENSOR_CORE")
heur_mode = enum.Enum("heur_mode", "A FALLBACK")
executed = []


class cudnnGraphNotSupportedError(Exception):
    pass


def create_handle():
    return {}


def set_stream(handle, stream):
    handle["stream"] = stream


class Tensor:
    def __init__(self, **facts):
        vars(self).update(facts)

    def _set(self, name, value):
        setattr(self, name, value)
        return self

    set_output, set_dim = functools.partialmethod(_set, "is_output"), functools.partialmethod(_set, "dim")
    set_stride, set_data_type = functools.partialmethod(_set, "stride"), functools.partialmethod(_set, "data_type")

    def at(self, address):
        assert address % 16 == 0
        size = np.dtype(self.data_type.value).itemsize
        return device.array_at(address, self.dim, self.data_type.value, [size * step for step in self.stride])


def _convolution(image, filter, padding, stride, dilation):
    convolve = {4: torch.conv2d, 5: torch.conv3d}[image.ndim]
    return convolve(image, filter, None, stride, padding, dilation, image.shape[1] // filter.shape[1])


def _attention(q, k, v, attn_scale, use_causal_mask):
    scores = q @ k.mT * attn_scale
    if use_causal_mask:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1).bool(), -torch.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1, keepdim=True)


class pygraph:
    def __init__(self, io_data_type, intermediate_data_type, compute_data_type, handle):
        self.steps = []

    def tensor(self, dim, stride, data_type):
        return Tensor(dim=dim, stride=stride, data_type=data_type)

    def _op(self, name, compute, inputs, count=1):
        """`compute` takes the inputs, and then zeros like each output."""
        self.name, self.compute, self.inputs, self.outputs = name, compute, inputs, [Tensor() for _ in range(count)]
        return self.outputs if count > 1 else self.outputs[0]

    def conv_fprop(self, image, weight, **settings):
        return self._op("conv_fprop", lambda x, w, _: [_convolution(x, w, **settings)], [image, weight])

    def conv_dgrad(self, loss, filter, **settings):
        def compute(grad, w, x):
            return torch.func.vjp(lambda x: _convolution(x, w, **settings), x)[1](grad)

        return self._op("conv_dgrad", compute, [loss, filter])

    def conv_wgrad(self, image, loss, **settings):
        def compute(x, grad, w):
            return torch.func.vjp(lambda w: _convolution(x, w, **settings), w)[1](grad)

        return self._op("conv_wgrad", compute, [image, loss])

    def sdpa(self, q, k, v, generate_stats, **settings):
        return self._op("sdpa", lambda q, k, v, *_: _attention(q, k, v, **settings), [q, k, v], 2)

    def sdpa_backward(self, q, k, v, o, dO, stats, use_deterministic_algorithm, **settings):
        def compute(q, k, v, o, grad, stats, *_):
            torch.testing.assert_close((o, stats), _attention(q, k, v, **settings), atol=0.05, rtol=0.05)
            return torch.func.vjp(lambda *xs: _attention(*xs, **settings)[0], q, k, v)[1](grad)

        return self._op("sdpa_backward", compute, [q, k, v, o, dO, stats], 3)

    def _step(self, number, *args):
        assert len(self.steps) == number
        self.steps.append(args)

    validate, build_operation_graph = functools.partialmethod(_step, 0), functools.partialmethod(_step, 1)
    create_execution_plans, deselect_numeric_notes = (
        functools.partialmethod(_step, 2),
        functools.partialmethod(_step, 3),
    )
    check_support, build_plans = functools.partialmethod(_step, 4), functools.partialmethod(_step, 5)

    def get_workspace_size(self):
        return 64

    def execute(self, addresses, workspace, handle):
        device.pool.check(workspace, self.get_workspace_size())
        inputs, outputs = ([x.at(addresses[x]) for x in tensors] for tensors in (self.inputs, self.outputs))

        def run():
            executed.append(self.name)
            given = [torch.tensor(x.astype(np.float32)) for x in inputs] + [torch.zeros(x.shape) for x in outputs]
            for out, values in zip(outputs, self.compute(*given), strict=True):
                out[...] = values.numpy()

        device.enqueue(handle["stream"], run)
