"""Typical models, written once for both libraries: their results and gradients, as batches and layouts change."""

import math

import numpy as np
import pytest
import torch

import fluvial as flow
from tests.test_modules import close, normal, twins


def below(limit, *shape):
    return np.random.default_rng(0).integers(0, limit, shape)


def unet(lib):
    nn, F = lib.nn, lib.nn.functional

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Conv2d(3, 4, 3, padding="same", padding_mode="reflect")
            self.down = nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
            self.up, self.head = nn.ConvTranspose2d(4, 4, 2, 2), nn.Conv2d(8, 3, 1)

        def forward(self, image, labels):
            skip = self.stem(image)
            coarse = self.up(self.down(skip))
            cropped = F.pad(coarse, [0, skip.size(3) - coarse.size(3), 0, skip.size(2) - coarse.size(2)])
            logits = self.head(lib.cat([skip, cropped], dim=1))
            return logits, F.cross_entropy(logits, labels, ignore_index=2, reduction="none")

    return UNet(), lambda batch, size: (normal(batch, 3, size, size + 1), below(3, batch, size, size + 1))


def mixture_of_experts(lib):
    nn = lib.nn

    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.router, self.experts = nn.Linear(4, 5), nn.ModuleList(nn.Linear(4, 4) for _ in range(5))

        def forward(self, tokens):
            weights, chosen = self.router(tokens).softmax(-1).topk(2)
            weights /= weights.sum(-1, keepdim=True)
            output = lib.zeros_like(tokens)
            for number, expert in enumerate(self.experts):  # some get no token
                rows, ranks = lib.where(chosen == number)
                output.index_add_(0, rows, expert(tokens[rows]) * weights[rows, ranks, None])
            return output, lib.bincount(chosen.flatten(), minlength=5)

    return Mixture(), lambda batch, _: (normal(batch, 4),)


def graph_attention(lib):
    nn = lib.nn

    class GraphAttention(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.score = nn.Linear(4, 4), nn.Bilinear(4, 4, 1)

        def forward(self, nodes, edges):
            (source, target), states = edges, self.embed(nodes)
            weights = self.score(states[source], states[target]).squeeze(1).exp()
            weights = weights / weights.new_zeros(len(nodes)).scatter_add_(0, target, weights)[target]
            messages, index = states[source] * weights[:, None], target[:, None].expand(-1, 4)
            return [states.scatter_reduce(0, index, messages, kind, include_self=False) for kind in ("mean", "amax")]

    return GraphAttention(), lambda batch, size: (normal(size, 4), below(size, 2, 5 * batch))


def detector(lib):
    class Detector(lib.nn.Linear):
        def forward(self, features):
            found = super().forward(features).flatten(0, 1)
            found = found[found[:, 4].sigmoid() > 0.5]
            corners, sides, _ = found[found[:, 4].argsort(descending=True)].split([2, 2, 1], 1)
            ends = corners + sides.exp()
            shared = (lib.min(ends[:, None], ends) - lib.max(corners[:, None], corners)).clamp(min=0).prod(2)
            waiting, kept = lib.arange(len(found)), []
            while waiting.numel():
                kept.append(waiting[0].item())
                waiting = waiting[1:][(shared[waiting[0], waiting[1:]] < 0.5).nonzero().squeeze(1)]
            return ends[kept], shared.triu(1)

    return Detector(4, 5), lambda batch, size: (normal(batch, size, 4),)


def beam_search(lib):
    nn = lib.nn

    class Search(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.read, self.head = nn.Embedding(7, 4), nn.GRU(4, 4, batch_first=True), nn.Linear(4, 7)

        def forward(self, prompts):
            batch, beams = len(prompts), prompts.repeat_interleave(2, 0)
            scores = lib.tensor([0.0, -1e9]).repeat(batch, 1)
            for _ in range(2):
                logits = self.head(self.read(self.embed(beams))[1][0])
                ranked, order = logits.sort(descending=True)
                is_tail = ranked.softmax(-1).cumsum(-1) > 0.9
                is_tail[:, :2] = False
                logits = logits.masked_fill(is_tail.scatter(1, order, is_tail), -math.inf)
                scores, best = (logits.log_softmax(-1) + scores.view(-1, 1)).view(batch, 14).topk(2)
                parents = best // 7 + 2 * lib.arange(batch)[:, None]
                beams = lib.cat([beams[parents.flatten()], best.view(-1, 1) % 7], 1)
            return beams, scores

    return Search(), lambda batch, size: (below(7, batch, size),)


def train_step(lib, model, forward, arrays, is_strided):
    inputs = map(lib.tensor, arrays)
    results = forward(*(x.transpose(1, -1).contiguous().transpose(1, -1) if is_strided else x for x in inputs))
    loss = sum((x * lib.tensor(normal(*x.shape, seed=1))).sum() for x in results if x.requires_grad)
    return [*results, *lib.autograd.grad(loss, list(model.parameters())), *model.buffers()]


@pytest.mark.parametrize(
    ("make", "is_compiled"),
    [
        *((make, False) for make in (unet, mixture_of_experts, graph_attention, detector, beam_search)),
        *((make, True) for make in (mixture_of_experts, detector)),
    ],
)
def test_models(make, is_compiled):
    ours, theirs = twins(lambda nn: make(flow if nn is flow.nn else torch)[0])
    forward, sample = flow.compile(ours) if is_compiled else ours, make(torch)[1]
    for batch, size, is_strided in (3, 7, False), (2, 6, True), (0, 5, False):
        arrays = sample(batch, size)
        expected = train_step(torch, theirs, theirs, arrays, is_strided)
        for found, wanted in zip(train_step(flow, ours, forward, arrays, is_strided), expected, strict=True):
            assert str(found.dtype).removeprefix("fluvial") == str(wanted.dtype).removeprefix("torch")
            close(found, wanted)
