"""The released DETR in `transformers` on PyTorch, for the tests and the benchmark."""

import json
import tempfile
from pathlib import Path

import safetensors.torch
import torch
import transformers

from fluvial.models import pretrained_file
from fluvial.models.hub import renamed

MODEL = "facebook/detr-resnet-50"
# The reference's own ResNet, which needs no timm, has other names.
BACKBONE_NAMES = {
    r"model\.(conv|bn)1": r"model.embedder.embedder.\g<1>",
    r"layer(\d)\.": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers.",
    r"(conv|bn)(\d)": lambda found: f"layer.{int(found[2]) - 1}.{found[1]}",
    r"downsample\.0": "shortcut.conv",
    r"downsample\.1": "shortcut.bn",
    r"\.conv\.": ".convolution.",
    r"\.bn\.": ".normalization.",
}


def load_reference():
    """Without dropout."""
    settings = json.loads(pretrained_file(MODEL, "config.json").read_text())
    del settings["backbone"]
    settings |= {"backbone_config": {"model_type": "resnet", "out_features": ["stage4"]}, "dropout": 0.0}
    stored = safetensors.torch.load_file(pretrained_file(MODEL, "model.safetensors"))
    weights = {name: tensor for name, tensor in stored.items() if "num_batches" not in name}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(settings))
        safetensors.torch.save_file(renamed(weights, BACKBONE_NAMES), Path(folder, "model.safetensors"))
        return transformers.DetrForObjectDetection.from_pretrained(folder)


def outputs_by_layer(reference, images, padding):
    """The reference's auxiliary mode changes the model, so each layer's output goes through its heads here."""
    hidden, decoder = [], reference.model.decoder
    hooks = [
        layer.register_forward_hook(lambda module, args, output: hidden.append(output)) for layer in decoder.layers
    ]
    reference.model(images, (~padding).long())
    for hook in hooks:
        hook.remove()
    normalised = decoder.layernorm(torch.stack(hidden))
    return reference.class_labels_classifier(normalised), reference.bbox_predictor(normalised).sigmoid()


def losses_by_layer(reference, logits, boxes, targets):
    """For each layer, the weighted total and a dict of the terms."""
    targets = [{"class_labels": target["labels"], "boxes": target["boxes"]} for target in targets]
    return [reference.loss_function(x[0], targets, "cpu", x[1], reference.config)[:2] for x in zip(logits, boxes)]
