"""What the tests on the GPU share."""

import functools
import inspect

import fluvial as flow
from fluvial.core import trees
from tests.ops.checks import assert_same


def on_gpu(tensor):
    """A leaf with the same values and strides."""
    storage = tensor.untyped_storage().cuda()
    moved = flow.empty(0, dtype=tensor.dtype, device="cuda")
    return moved.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride()).requires_grad_(
        tensor.requires_grad
    )


def same_on_both(function):
    """For a test that takes a device, and returns tensors."""

    def test(**cases):
        outcomes = []
        for device in "cuda", "cpu":
            flow.manual_seed(0)
            outcomes.append([x for x in trees.flatten(function(device, **cases))[0] if x is not None])
        assert outcomes[0] and all(x.is_cuda for x in outcomes[0])
        assert_same(*outcomes)

    signature = inspect.signature(function)
    functools.update_wrapper(test, function).__signature__ = inspect.Signature([*signature.parameters.values()][1:])
    return test
