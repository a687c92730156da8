"""The files in tests/data, and what was saved in them. Every later release has to open them, so they never change."""

from collections import OrderedDict
from pathlib import Path

import fluvial as flow
from fluvial import nn

DATA = Path(__file__).parent / "data"
CHECKPOINT, SHARDED = DATA / "checkpoint_version_1.safetensors", DATA / "sharded_version_1"
RUN = DATA / "run_version_1"
PYTORCH_FILE, OBJECTS, PICKLE = DATA / "tensors_0.1.pt", DATA / "objects_0.1.pt", DATA / "objects_0.1.pickle"


def tensors():
    base = flow.arange(6.0).view(2, 3)
    (tagged := nn.Parameter(flow.ones(2, dtype=flow.bfloat16))).note = "kept"
    (plain := flow.tensor([True, False])).note = 1
    return {
        "model": OrderedDict(base=base, column=base[:, 1], tagged=tagged, plain=plain),
        "wide": flow.tensor([7], dtype=flow.uint16),
        "meta": flow.empty(2, 3, device="meta"),
        "others": (flow.Size([2]), flow.int8, flow.device("cpu"), {1}, b"\xff", 1j, 2**70, None, "é"),
    }


def objects():
    """Whole objects, one step into their training. No value is random."""
    layers = nn.Conv1d(1, 2, 2), nn.BatchNorm1d(2), nn.GELU(), nn.Flatten(), nn.LayerNorm(4), nn.Linear(4, 1)
    model = nn.Sequential(*layers)
    for parameter in model.parameters():
        parameter.detach().copy_(flow.arange(1.0, parameter.numel() + 1).sin().view_as(parameter))
    optimizer = flow.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    flow.rand(1, generator=(generator := flow.Generator().manual_seed(7)))
    state = {"model": model, "optimizer": optimizer, "schedule": flow.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)}
    take_step(state)
    return state | {"generator": generator, "tensors": tensors()}


def take_step(state):
    state["optimizer"].zero_grad()
    (loss := state["model"](flow.arange(6.0).cos().view(2, 1, 3)).square().sum()).backward()
    state["optimizer"].step()
    state["schedule"].step()
    return loss.item()


class Line(flow.trainer.Task):
    train_set = eval_set = flow.tensor([[1.0], [2.0]])

    def model(self, plan):
        layer = nn.Linear(1, 1)
        nn.init.ones_(layer.weight), nn.init.zeros_(layer.bias)
        return layer

    def loss(self, model, x):
        return (model(x) - 3 * x).square().mean()


def trainer(output, steps=2, **checkpoints):
    config = flow.trainer.Config(output=str(output), steps=steps, batch_size=2)
    config.optimizer.lr, config.schedule.decay = 0.125, "constant"
    vars(config.checkpoints).update(checkpoints)
    return flow.trainer.Trainer(config, Line())
