"""What the benchmarks of long runs and of growth share: a training step in each mode, and the memory in use."""

import mmap
from pathlib import Path

import fluvial as flow

MODES = "eager", "compiled", "graph"


class _Training(flow.nn.Graph):
    def __init__(self, model, loss_of, optimizer):
        super().__init__()
        self.model, self.loss_of = model, loss_of
        self.add_optimizer(optimizer)

    def build(self, batch):
        loss = self.loss_of(batch)
        loss.backward()
        return loss


def training_step(mode, model, loss_of):
    optimizer = flow.optim.AdamW(model.parameters(), 1e-4)
    if mode == "graph":
        return _Training(model, loss_of, optimizer)
    forward = {"eager": loss_of, "compiled": flow.compile(loss_of)}[mode]

    def step(batch):
        optimizer.zero_grad()
        loss = forward(batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6
