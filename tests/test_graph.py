"""`nn.Graph`'s settings, against the same step written out in PyTorch."""

import copy
import functools
import io
import operator

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial.backends import executable
from fluvial.backends.allocator import allocate
from tests.ops.checks import assert_same


def parts(library, **group):
    model = library.nn.Sequential(library.nn.Linear(4, 8), library.nn.Tanh(), library.nn.Linear(8, 1))
    for number, parameter in enumerate(model.parameters()):
        parameter.data = (library.arange(parameter.numel()) + number).sin().view(parameter.shape) / 2
    optimizer = library.optim.SGD([{"params": model.parameters(), **group}], lr=0.1, momentum=0.9)
    return model, optimizer, library.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)


def batch(library, step):
    return (library.arange(24.0 + 24 * (step % 2)) + step).cos().view(-1, 4)


class Training(flow.nn.Graph):
    def __init__(self, accumulation=1, scaler=None, amp=None, **group):
        super().__init__()
        self.model, optimizer, schedule = parts(flow, **group)
        self.add_optimizer(optimizer, lr_sch=schedule)
        self.set_grad_scaler(scaler)
        self.config.set_gradient_accumulation_steps(accumulation)
        self.config.enable_amp(amp is not None, dtype=amp or flow.float16)
        self.config.allow_fuse_model_update_ops(True)
        self.traces = []

    def build(self, x):
        self.traces.append(x.shape)
        loss = flow.nn.functional.mse_loss(self.model(x), x[:, :1])
        loss.backward()
        return loss


SCALERS = {"none": lambda: None, "static": lambda: flow.amp.StaticGradScaler(256), "dynamic": flow.amp.GradScaler}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scaler", SCALERS)
@pytest.mark.parametrize("accumulation, bound", [(1, None), (1, 0.1), (3, 0.1)])
def test_a_step_is_pytorchs(accumulation, bound, scaler):
    graph = Training(accumulation, SCALERS[scaler](), clip_grad_max_norm=bound, clip_grad_norm_type=1.0)
    model, optimizer, schedule = parts(torch)
    for step in range(6):
        losses = (model(x := batch(torch, step)) - x[:, :1]).square().view(accumulation, -1).mean(1)
        optimizer.zero_grad()
        losses.mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), bound or torch.inf, 1.0)
        optimizer.step()
        schedule.step()
        assert_same(graph(batch(flow, step)), losses.squeeze(0))
    assert_same(list(graph.model.parameters()), list(model.parameters()))
    assert len(graph.traces) <= 5  # two shapes, with and without gradients to add to, and a first call


def test_a_step_that_overflows_is_skipped():
    scaler = flow.amp.GradScaler(init_scale=2.0**20, backoff_factor=2.0**-6, growth_interval=2)
    graph, exact, x = Training(scaler=scaler, amp=flow.float16), Training(), batch(flow, 0)
    first = graph(x)
    assert graph(x) == first and scaler.get_scale() == 2**14
    assert graph(x) < first and scaler.get_scale() == 2**15
    assert 0 < abs(first - exact(x)) < 0.01


def test_a_graph_resumes_from_its_state_dict():
    def made():
        return Training(2, flow.amp.GradScaler(growth_interval=2))

    graph, resumed = made(), made()
    for step in range(3):
        graph(batch(flow, step))
    flow.save(graph.state_dict(), file := io.BytesIO())
    saved, twin = flow.load(io.BytesIO(file.getvalue())), copy.deepcopy(graph)
    with pytest.raises(RuntimeError, match="size mismatch"):
        resumed.load_state_dict(saved | {"model": saved["model"] | {"0.bias": flow.ones(1)}})
    assert repr(resumed.state_dict()) == repr(made().state_dict())
    resumed.load_state_dict(saved)
    for step in range(3):
        assert graph(x := batch(flow, step)).tolist() == resumed(x).tolist() == twin(x).tolist()


def test_checkpointing_can_be_turned_off_again():
    settings = (layer := flow.nn.Tanh()).to(flow.nn.graph.GraphModule)
    for mode in True, True, False:
        settings.activation_checkpointing = mode
        assert settings.activation_checkpointing == len(layer._forward_hooks) == mode


def test_misuse_is_named():
    graph = Training(accumulation=4)
    with pytest.raises(RuntimeError, match=r"Training: .*\[6, 4\].* 4 micro-batches"):
        graph(batch(flow, 0))
    graph(batch(flow, 1))
    with pytest.raises(RuntimeError, match="already been called"):
        graph.config.enable_amp()


def test_a_graph_shows_itself(capsys):
    graph = Training()
    graph.debug(1)
    graph(batch(flow, 0))
    printed = capsys.readouterr().out
    assert "traced (float32[6, 4]) -> (float32[])\n" in printed and "\nLinear [[6, 4], [8, 4], [8]]: gemm" in printed
    assert all(line in repr(graph) for line in ("(1): Tanh()", "-0): StepLR", "plan: (float32[6, 4]) -> (float32[])"))


class Block(flow.nn.Module):
    def __init__(self):
        super().__init__()
        layers = flow.nn.Linear(16, 256), flow.nn.BatchNorm1d(256), flow.nn.ReLU(inplace=True), flow.nn.Dropout(0.2)
        self.body = flow.nn.Sequential(*layers, flow.nn.Linear(256, 16))

    def forward(self, x):
        return x + self.body(x)


@pytest.mark.parametrize("marked", ["blocks", "blocks and their bodies", "calls"])
def test_checkpointing_saves_memory_and_changes_no_number(marked, monkeypatch):
    def trained(marked):
        flow.manual_seed(0)
        blocks = flow.nn.ModuleList(Block() for _ in range(8))
        for module in [*blocks] * marked.startswith("blocks") + [b.body for b in blocks] * marked.endswith("bodies"):
            module.to(flow.nn.graph.GraphModule).activation_checkpointing = True

        def build(x):
            for block in blocks:
                x = flow.utils.checkpoint.checkpoint(block, x) if marked == "calls" else block(x)
            (loss := x.square().mean()).backward()
            return loss

        graph, sizes = flow.nn.Graph.trace(build), []
        graph.add_optimizer(flow.optim.SGD(blocks.parameters(), lr=0.01))
        losses = [graph(flow.randn(512, 16)) for _ in range(2)]
        with monkeypatch.context() as patch:
            patch.setattr(executable, "allocate", lambda nbytes: sizes.append(nbytes) or allocate(nbytes))
            losses.append(graph(flow.randn(512, 16)))
        return (losses, list(blocks.state_dict().values())), max(sizes)

    (got, memory), (expected, usual_memory) = trained(marked), trained("nothing")
    assert_same(got, expected)
    assert memory < usual_memory / 2


@pytest.mark.parametrize("static", [False, True])
def test_a_compiled_forward_pass_keeps_only_what_a_checkpoint_was_given(static):
    def outcome(run):
        flow.manual_seed(0)
        blocks = [Block() for _ in range(4)]
        forward = flow.compile(
            lambda x: functools.reduce(lambda x, block: run(block, x), blocks, x).sum(), static=static
        )
        for _ in range(2):
            loss = forward(flow.randn(512, 16))
            kept = sum(storage.memory.nbytes for storage, *_ in loss.grad_fn.edges[0].kept if np.ndim(storage.memory))
            loss.backward()
        return [p.grad for block in blocks for p in block.parameters()], kept

    (got, memory), (expected, usual_memory) = outcome(flow.utils.checkpoint.checkpoint), outcome(operator.call)
    assert_same(got, expected)
    assert memory < usual_memory / 4
