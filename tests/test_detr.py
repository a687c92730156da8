"""The released DETR, against `transformers` on PyTorch."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch

import fluvial as flow
from fluvial.models import DETRLoss, DETROutput, load_detr, pad_images, pretrained_file
from fluvial.models.detr.photos import Scene
from fluvial.models.hub import renamed
from tests.detr_reference import MODEL, load_reference, losses_by_layer, outputs_by_layer

SIZES = (96, 130), (120, 70)
TARGETS = [
    {"labels": [17, 3, 3], "boxes": [[0.5, 0.5, 0.8, 0.6], [0.2, 0.3, 0.1, 0.2], [0.7, 0.8, 0.3, 0.1]]},
    {"labels": [], "boxes": []},
]
ORIGINAL_NAMES = {
    r"^model.backbone.conv_encoder.model": "backbone.0.body",
    r"^model.decoder.layernorm": "transformer.decoder.norm",
    r"^model.(..coder)": r"transformer.\1",
    r"self_attn_layer_norm": "norm1",
    r"encoder_attn_layer_norm": "norm2",
    r"(decoder.*)final_layer_norm": r"\1norm3",
    r"final_layer_norm": "norm2",
    r"encoder_attn": "multihead_attn",
    r"\.fc": ".linear",
    r"^model.input_projection": "input_proj",
    r"^model.query_position_embeddings": "query_embed",
    r"^class_labels_classifier": "class_embed",
    r"^bbox_predictor": "bbox_embed",
}


@pytest.fixture(scope="module")
def stored():
    try:
        return safetensors.torch.load_file(pretrained_file(MODEL, "model.safetensors"))
    except FileNotFoundError as failure:
        pytest.skip(str(failure))


def padded_batch():
    flow.manual_seed(0)
    blotches = [flow.nn.functional.interpolate(flow.randn(1, 3, 5, 5), size, mode="bicubic") for size in SIZES]
    return pad_images([image[0] for image in blotches])


def targets_in(library):
    return [
        {"labels": library.tensor(x["labels"], dtype=library.int64), "boxes": library.tensor(x["boxes"]).reshape(-1, 4)}
        for x in TARGETS
    ]


@pytest.fixture(scope="module")
def expected(stored):
    reference = load_reference()
    logits, boxes = outputs_by_layer(reference, *map(torch.from_dlpack, padded_batch()))
    by_layer = losses_by_layer(reference, logits, boxes, targets_in(torch))
    sum(total for total, *_ in by_layer).backward()
    weights = {"class": ("loss_ce", 1), "l1": ("loss_bbox", 5), "giou": ("loss_giou", 2)}
    losses = {ours: [x[1][theirs].item() * weight for x in by_layer] for ours, (theirs, weight) in weights.items()}
    return DETROutput(logits.detach().numpy(), boxes.detach().numpy()), losses, reference


@pytest.mark.parametrize("wrap", [lambda model: model, flow.compile], ids=["eager", "compiled"])
def test_outputs_losses_and_gradients_of_a_padded_batch(wrap, expected):
    outputs, losses, reference = expected
    model = load_detr(MODEL, dropout=0).train()
    output = wrap(model)(*padded_batch())
    for mine, theirs in zip(output, outputs):
        np.testing.assert_allclose(mine.detach().numpy(), theirs, atol=1e-3)
    got = DETRLoss()(output, targets_in(flow))
    for name, values in losses.items():
        np.testing.assert_allclose(got[name].tolist(), values, rtol=1e-4)
    sum(got.values()).sum().backward()
    assert model.backbone.conv1.weight.grad is model.backbone.layer1[2].conv3.weight.grad is None
    stages = reference.model.backbone.model.encoder.stages
    for mine, theirs in [
        (model.backbone.layer2[0].conv1, stages[1].layers[0].layer[0].convolution),
        (model.encoder[0].attention.query, reference.model.encoder.layers[0].self_attn.q_proj),
        (model.decoder[3].cross_attention.value, reference.model.decoder.layers[3].encoder_attn.v_proj),
        (model.queries, reference.model.query_position_embeddings),
        (model.box_head[0], reference.bbox_predictor.layers[0]),
    ]:
        wanted = theirs.weight.grad.numpy()
        assert np.linalg.norm(mine.weight.grad.numpy() - wanted) < 5e-3 * np.linalg.norm(wanted)


def test_the_original_layout_loads_and_takes_a_new_head(stored, tmp_path):
    weights = renamed(stored, ORIGINAL_NAMES)
    for name in [name for name in weights if ".q_proj." in name]:
        parts = [weights.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    torch.save({"model": weights}, tmp_path / "detr.pth")
    original, hub = load_detr(tmp_path / "detr.pth", classes=2), load_detr(MODEL).state_dict()
    differing = {name for name, tensor in original.state_dict().items() if not flow.equal(tensor, hub[name])}
    assert differing == {"classifier.weight", "classifier.bias"} and original.classifier.out_features == 3


def test_detections_are_in_pixels_and_likeliest_first():
    logits = flow.tensor([[[[0.0, 2, 0], [5, 0, 0], [0, 0, 9]]]])
    (found,) = DETROutput(logits, flow.full((1, 1, 3, 4), 0.5)).detections([(40, 80)], threshold=0.5)
    assert found.labels.tolist() == [0, 1] and found.boxes.tolist() == [[20, 10, 60, 30]] * 2


def test_bad_targets_are_named():
    output = DETROutput(flow.zeros(1, 2, 4, 4), flow.full((1, 2, 4, 4), 0.5))
    with pytest.raises(ValueError, match=r"target 0 has labels \[17, 3, 3\], but there are 3 classes"):
        DETRLoss()(output, targets_in(flow))
    with pytest.raises(ValueError, match="2 images, but there are 0 targets"):
        DETRLoss()(output, [])


def test_the_detection_task_trains_on_a_users_category_ids(stored, tmp_path):
    images = [{"id": n, "file_name": f"{n}.png"} for n in range(3)]  # the last has no objects
    for n, image in enumerate(images):
        flow.vision.utils.save_image(flow.rand(3, 50 + 9 * n, 70), tmp_path / image["file_name"])
    objects = [(0, 40, [5, 5, 30, 40], 0), (1, 7, [20, 10, 99, 30], 0), (1, 7, [0, 0, 9, 9], 1)]
    annotations = [
        dict(zip(("image_id", "category_id", "bbox", "iscrowd"), x), id=n + 1) for n, x in enumerate(objects)
    ]
    content = {"images": images, "annotations": annotations, "categories": [{"id": 7}, {"id": 40}]}
    (tmp_path / "set.json").write_text(json.dumps(content))
    task = flow.trainer.tasks.Detection(tmp_path, tmp_path / "set.json", None, tmp_path / "set.json", size=64)
    for _ in range(20):
        target = task.train_set[1].target
        assert target["labels"].tolist() in ([0], []) and ((target["boxes"] > 0) & (target["boxes"] <= 1)).all()
    config = flow.trainer.Config(output=str(tmp_path / "run"), steps=1, batch_size=3)
    config.evaluation.metric = "mAP"
    (trainer := flow.trainer.Trainer(config, task)).train()
    assert task.category_ids == [7, 40] and trainer.model.classifier.out_features == 3
    assert {"class", "l1", "giou"} < trainer.metrics.keys() and 0 <= trainer.metrics["eval/mAP"] <= 1


def test_flips_and_crops_keep_boxes_on_their_objects():
    pixels = flow.zeros(3, 60, 90)
    pixels[:, 10:30, 10:60] = 1
    photo = flow.vision.transforms.functional.to_pil_image(pixels)
    scene = Scene(photo, flow.tensor([[10 / 90, 10 / 60, 60 / 90, 30 / 60]]), flow.tensor([0]))
    for seed in range(12):
        flow.manual_seed(seed)
        image, target = scene.augmented(160)
        for x, y, width, height in (target["boxes"] * flow.tensor([image.shape[2], image.shape[1]] * 2)).tolist():
            rows, columns = (image[0] > 0).nonzero().float().T + 0.5
            sides = [columns.min(), rows.min(), columns.max(), rows.max()]
            np.testing.assert_allclose(sides, [x - width / 2, y - height / 2, x + width / 2, y + height / 2], atol=2)
