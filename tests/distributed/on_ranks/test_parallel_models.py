"""Small DETRs, BERTs and ViTs under every parallel plan."""

import functools

import numpy as np
import pytest

import fluvial as flow
from fluvial.models import BERT, DETR, BERTConfig, DETRConfig, DETRLoss, ParallelPlan, ViT, ViTConfig, pad_images
from tests.distributed.on_ranks.layouts import WORLD, held_bytes

CONFIG = DETRConfig(3, 6, backbone_depth=18, encoder_layers=1, decoder_layers=2, heads=12, width=24, hidden=48)
PLANS = [{kind: WORLD} for kind in ("data", "tensor", "pipeline")] + [{"data": 2, "tensor": 2}] * (WORLD == 4)


@functools.cache
def outcome(**sizes):
    flow.manual_seed(0)
    model = DETR(CONFIG).parallelize(ParallelPlan(**sizes))
    batch = pad_images([flow.randn(3, 64 - 8 * n, 40 + 10 * n) for n in range(4)])
    targets = [{"labels": flow.randint(3, (count,)), "boxes": flow.rand(count, 4)} for count in (3, 0, 1, 7)]
    flow.manual_seed(1)
    output = model(*batch)
    losses = DETRLoss()(output, targets)
    sum(losses.values()).sum().backward()
    gradients = model.queries.weight.grad, model.encoder[0].attention.key.weight.grad, model.projection.bias.grad
    (found, *_) = output.detections([(64, 40)] * 4)
    return [x.numpy(force=True) for x in (*output, *losses.values(), *gradients, found.boxes)], model


@pytest.mark.parametrize("sizes", PLANS, ids=str)
def test_detrs_outputs_losses_and_gradients_are_those_of_one_process(sizes):
    got, model = outcome(**sizes)
    for mine, theirs in zip(got, outcome()[0]):
        np.testing.assert_allclose(mine, theirs, rtol=1e-3, atol=1e-4 * np.abs(theirs).max())
    matrices = [x for x in [*model.encoder.parameters(), *model.decoder.parameters()] if x.ndim == 2]
    if "tensor" in sizes:
        assert held_bytes(matrices) == sum(x.nbytes for x in matrices) / sizes["tensor"]


@pytest.mark.parametrize("sizes", PLANS, ids=str)
@pytest.mark.parametrize("name", ["bert", "vit"])
def test_an_encoders_outputs_and_gradients_are_those_of_one_process(name, sizes):
    def encoded(plan):
        flow.manual_seed(0)
        shared = {"layers": 2, "heads": 12, "width": 24, "hidden": 48, "dropout": 0.1}
        model = BERT(BERTConfig(11, 8, **shared)) if name == "bert" else ViT(ViTConfig(5, 8, 4, **shared))
        inputs = [flow.randint(11, (5, 6)), flow.ones(5, 6).tril()] if name == "bert" else [flow.randn(5, 3, 8, 8)]
        flow.manual_seed(1)
        output = model.parallelize(plan)(*inputs)
        (output := output[1] if name == "bert" else output).square().sum().backward()
        return [x.numpy(force=True) for x in (output, *(parameter.grad for parameter in model.parameters()))]

    for mine, theirs in zip(encoded(ParallelPlan(**sizes)), encoded(ParallelPlan())):
        np.testing.assert_allclose(mine, theirs, rtol=1e-3, atol=1e-4)
