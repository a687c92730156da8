"""Whole models on the GPU follow the CPU, eager and compiled."""

import pytest

import fluvial as flow
import fluvial.nn.functional as F
from fluvial import nn
from fluvial.models.gpt import GPT, GPTConfig
from tests.cuda.checks import same_on_both
from tests.cuda.conftest import only_emulated
from tests.cuda.emulator import device as emulated

pytestmark = pytest.mark.filterwarnings("error::fluvial.cuda.HostFallbackWarning")


def gpt(device):
    model = GPT(GPTConfig(vocab_size=31, context=8, width=16, heads=2, layers=1, dropout=0.1)).to(device)
    tokens = flow.randint(31, (2, 9), device=device)
    model.register_forward_hook(lambda module, args, output: output[0])
    return model, tokens[:, :-1], tokens[:, 1:]


def convnet(device):
    layers = (
        nn.Conv2d(3, 4, 3, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(36, 5),
    )
    return nn.Sequential(*layers).to(device), flow.randn(4, 3, 8, 8, device=device), flow.arange(4, device=device)


def losses(device, make, mode, steps=5):
    model, x, y = make(device)
    optimizer = flow.optim.AdamW(model.parameters(), 1e-2, eps=1e-3)

    def step(x, y):
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(x).flatten(0, -2), y.flatten())).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    step, found = step if mode == "eager" else flow.compile(step, static=mode == "static"), []
    for _ in range(steps):
        found.append(step(x, y).item())
        optimizer.param_groups[0]["lr"] *= 0.7
    assert found[-1] < found[0]
    return flow.tensor(found, device=device), [parameter.detach() for parameter in model.parameters()]


@pytest.mark.parametrize("mode", ["eager", "compiled", "static"])
@pytest.mark.parametrize("make", [gpt, convnet])
@same_on_both
def test_training(device, make, mode):
    return losses(device, make, mode)


@only_emulated
def test_a_static_plan_replays_as_a_graph():
    before = emulated.counts["replays"]
    same_on_both(losses)(make=convnet, mode="static", steps=12)
    assert emulated.counts["replays"] >= before + 6


@pytest.mark.parametrize("dtype", [flow.float16, flow.bfloat16])
def test_autocast_and_loss_scaling(dtype):
    flow.manual_seed(0)
    model, x, y = convnet("cuda")
    optimizer, scaler, found = flow.optim.SGD(model.parameters(), 0.1), flow.GradScaler(init_scale=64), []
    for _ in range(3):
        optimizer.zero_grad()
        with flow.autocast("cuda", dtype):
            loss = F.cross_entropy(logits := model(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        found.append(loss.item())
    assert (logits.dtype, loss.dtype, scaler.get_scale()) == (dtype, flow.float32, 64) and found[-1] < found[0]


@same_on_both
def test_transforms(device):
    x = flow.randn(3, 4, device=device)

    def energy(row):
        return (row.sin() * row.cumsum(0)).sum()

    return flow.vmap(flow.func.hessian(energy))(x), flow.func.jvp(energy, (x[0],), (x[1],))
