"""Autocast and loss scaling, against PyTorch."""

import pytest
import torch

import fluvial as flow
from tests.ops.checks import dtype_name, for_ops, is_tensor, leaves, noting

both = pytest.mark.parametrize("library", [flow, torch])


@for_ops(where=lambda op: not op.reads_values and op.samples[0].given)
@pytest.mark.filterwarnings("ignore")
def test_each_op_gives_pytorchs_dtype(op):

    sample = op.samples[0]

    def dtypes_in(library, dtype):
        tensors = sample.tensors(library, dtype)
        with library.autocast("cpu"):
            return [dtype_name(x) for x in leaves(op.bound(sample, library)(*tensors)) if is_tensor(x)]

    for dtype in "float32", "bfloat16":
        try:
            expected = dtypes_in(torch, dtype)
        except RuntimeError:  # it has no kernel in 16 bits
            continue
        if (
            dtype == "float32" or dtype not in expected
        ):  # most ops are left alone, and their kernels are slow to compile
            with noting(sample, dtype):
                assert dtypes_in(flow, dtype) == expected


def network(library):
    model = library.nn.Sequential(library.nn.Linear(8, 16), library.nn.LayerNorm(16), library.nn.Linear(16, 3))
    for number, parameter in enumerate(model.parameters()):
        parameter.data = (library.arange(parameter.numel()) + number).sin().view(parameter.shape) / 3
    return model, library.arange(32.0).cos().view(4, 8), library.arange(4) % 3


MODES = {
    "eager": lambda function: function,
    "compiled": flow.compile,
    "static": lambda function: flow.compile(function, static=True),
    "checkpointed": lambda function: lambda x: flow.utils.checkpoint.checkpoint(function, x),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_model_under_autocast(mode, dtype):
    def run(library, wrap):
        model, x, labels = network(library)
        function = wrap(model)
        assert function(x).dtype is library.float32  # a plan made without autocast must not serve with it
        with library.autocast("cpu", getattr(library, dtype)):
            logits = function(x)
            loss = library.nn.functional.cross_entropy(logits, labels)
        loss.backward()
        results = logits, loss, model[0].weight.grad
        return list(map(dtype_name, results)), [x.detach().float().numpy() for x in results]

    (dtypes, got), (expected_dtypes, expected) = run(flow, MODES[mode]), run(torch, MODES["eager"])
    assert dtypes == expected_dtypes == [dtype, "float32", "float32"]
    flow.testing.assert_close(got, expected, rtol=0.03, atol=0.03)


@both
def test_autocast_nests_and_spares_float64(library):
    x = library.ones(2, 2)
    with library.autocast("cpu"):
        with library.autocast("cpu", enabled=False):
            assert (x @ x).dtype is library.float32
        assert (x @ x.bfloat16()).dtype is library.bfloat16 and (x.double() @ x.double()).dtype is library.float64
    assert not library.is_autocast_enabled("cpu")
    assert library.autocast("cpu", library.float16)(library.mm)(x, x).dtype is library.float16


def test_backward_inside_autocast_keeps_the_forward_passs_precision():
    x = flow.tensor([[1.001]], requires_grad=True)
    y = x @ x
    with flow.autocast("cpu"):
        y.backward()
    assert x.grad.item() == pytest.approx(2.002)


@both
@pytest.mark.parametrize("cast_inputs", [None, "float32"])
def test_custom_functions(library, cast_inputs):
    seen = []

    class Square(library.autograd.Function):
        @staticmethod
        @library.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs and library.float32)
        def forward(ctx, x):
            seen.append(dtype_name(x @ x))
            return x @ x

        @staticmethod
        @library.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(library.is_autocast_enabled("cpu"))
            return grad

    with library.autocast("cpu"):
        y = Square.apply(library.ones(1, 1, dtype=library.bfloat16, requires_grad=True))
    y.backward()
    assert seen == (["float32", False] if cast_inputs else ["bfloat16", True])


def test_the_scaler_skips_and_grows_as_pytorchs_does():
    def history(library):
        weight = library.ones(2, requires_grad=True)
        optimizer, scaler = library.optim.SGD([weight], lr=0.5), library.amp.GradScaler("cpu", growth_interval=2)
        for factor in 1, 2, library.inf, 3, 1e38, 1, 1:
            optimizer.zero_grad()
            scaler.scale((weight * factor).sum()).backward()
            scaler.unscale_(optimizer)
            with pytest.raises(RuntimeError, match="already"):
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            saved, scaler = scaler.state_dict(), library.amp.GradScaler("cpu")
            scaler.load_state_dict(saved)
            yield weight.tolist(), saved

    assert list(history(flow)) == list(history(torch))


def test_autocast_for_a_missing_accelerator_changes_nothing():
    with pytest.warns(UserWarning, match="autocast is off"), flow.autocast("mps"):
        assert (flow.ones(1, 1) @ flow.ones(1, 1)).dtype is flow.float32


@pytest.mark.parametrize("last", [1.0, flow.inf])
def test_unscaling_reads_one_value_for_all_the_gradients(last, monkeypatch):
    parameters = [flow.nn.Parameter(flow.zeros(2)) for _ in range(5)]
    optimizer, scaler = flow.optim.SGD(parameters, lr=1), flow.amp.GradScaler("cpu")
    scaler.scale(sum(parameters[:-1]).sum() + (last * parameters[-1]).sum()).backward()
    read, reads = flow.Tensor.__bool__, []
    with monkeypatch.context() as patch:
        patch.setattr(flow.Tensor, "__bool__", lambda tensor: reads.append(tensor) or read(tensor))
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    assert len(reads) == 1 and parameters[0].tolist() == [-1 if last == 1 else 0] * 2
