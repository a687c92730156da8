"""BERT, ViT and ResNet, against `transformers` on PyTorch."""

import os

import numpy as np
import pytest
import torch
import transformers

import fluvial as flow
from fluvial.models import load_bert, load_resnet, load_vit

# The real checkpoints are 0.9 GB, so they are checked only on request.
USES_PRETRAINED = os.environ.get("FLUVIAL_PRETRAINED", "0") != "0"
SMALL = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 40}


def reference(kind, name, config, folder):
    if USES_PRETRAINED:
        return kind.from_pretrained(name), name
    torch.manual_seed(0)
    model = kind(config).eval()
    for parameter in model.parameters():
        if parameter.ndim < 4:
            torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(folder)
    return model, folder


def assert_close(mine, theirs):
    print(f"largest difference: {np.abs(mine.numpy(force=True) - theirs.numpy(force=True)).max():.1e}")
    np.testing.assert_allclose(mine.numpy(force=True), theirs.numpy(force=True), rtol=0, atol=1e-3)


def test_bert_with_padding_and_two_segments(tmp_path):
    config = transformers.BertConfig(**SMALL)
    theirs, source = reference(transformers.BertModel, "google-bert/bert-base-uncased", config, tmp_path)
    tokens = torch.tensor([[101, 1996, 2314, 102, 3344, 102], [101, 21200, 102, 0, 0, 0]])
    inputs = tokens, (tokens > 0).long(), torch.tensor([[0, 0, 0, 0, 1, 1], [0] * 6])
    for mine, expected in zip(load_bert(source)(*map(flow.from_dlpack, inputs)), theirs(*inputs).values(), strict=True):
        assert_close(mine, expected)


def test_vit(tmp_path):
    config = transformers.ViTConfig(image_size=48, num_labels=5, **SMALL)
    theirs, source = reference(transformers.ViTForImageClassification, "google/vit-base-patch16-224", config, tmp_path)
    images = torch.randn(2, 3, *[theirs.config.image_size] * 2, generator=torch.Generator().manual_seed(0))
    assert_close(load_vit(source)(flow.from_dlpack(images)), theirs(images).logits)
    with pytest.raises(ValueError, match="model_type"):
        load_bert(source)


def test_resnet(tmp_path):
    config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    theirs, source = reference(transformers.ResNetForImageClassification, "microsoft/resnet-50", config, tmp_path)
    images = torch.randn(2, 3, 224, 200, generator=torch.Generator().manual_seed(0))
    assert_close(load_resnet(source)(flow.from_dlpack(images)), theirs(images).logits)
