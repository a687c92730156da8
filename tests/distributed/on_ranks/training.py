"""A small network and its training steps, for the tests of each way to spread them."""

import numpy as np

import fluvial as flow
from tests.distributed.on_ranks.layouts import ALL, B, S, sample, spread

ROWS, WIDTH = 24, 12


def network(placement=None, sbp=B, layers=3, width=WIDTH):
    flow.manual_seed(0)
    parts = [part for _ in range(layers) for part in (flow.nn.Linear(width, width), flow.nn.Tanh())]
    model = flow.nn.Sequential(*parts).double()
    return model if placement is None else model.to_global(placement, sbp)


def batch(seed, sbp=None, placement=ALL, rows=ROWS, width=WIDTH):
    array = sample(rows, width, seed=seed)
    return flow.tensor(array) if sbp is None else spread(array, sbp, placement)


def loss_of(model, x):
    return (model(x) - 0.5).square().mean()


class Step(flow.nn.Graph):
    def __init__(self, model, optimizer, steps=1, loss=loss_of):
        super().__init__()
        self.model, self.loss = model, loss
        self.add_optimizer(optimizer)
        self.config.set_gradient_accumulation_steps(steps)

    def build(self, *batch):
        loss = self.loss(self.model, *batch)
        loss.backward()
        return loss


def eager_step(model, optimizer, steps=1, loss=loss_of):
    def step(*batch):
        optimizer.zero_grad()
        losses = flow.parallel.accumulate_gradients(lambda *part: loss(model, *part), *batch, steps=steps)
        optimizer.step()
        return losses

    return step


STEPS = {"eager": eager_step, "graph": Step}


def losses(step, sbp=S(0), placement=ALL, count=4, **sizes):  # noqa: B008
    return np.concatenate([step(batch(seed, sbp, placement, **sizes)).numpy().ravel() for seed in range(count)])


def local_losses(make_optimizer, steps=1, layers=3, rows=ROWS, width=WIDTH):
    model = network(layers=layers, width=width)
    return losses(eager_step(model, make_optimizer(model.parameters()), steps), None, rows=rows, width=width)


def adam(parameters):
    return flow.optim.AdamW(parameters, lr=0.05)
