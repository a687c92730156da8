"""The set loss: each object is matched with one query, and the other queries should say "no object".

The matches are written out for every query, so no tensor's shape depends on how many objects there are.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.models.detr.model import DETROutput
from fluvial.nn import functional as F
from fluvial.vision.ops import box_convert, generalized_box_iou, generalized_box_iou_loss

Target = Mapping[str, Tensor]


def _corners(boxes: Tensor) -> Tensor:
    return box_convert(boxes, "cxcywh", "xyxy")


class DETRLoss(nn.Module):
    """The weighted class, L1 and GIoU losses, each a vector with an element for each decoder layer. Train on their sum.

    `targets` has each image's `labels`, and its `boxes` in the form that the model predicts. They are local, and cover
    the whole batch on every rank, so the box losses are means over the objects of all ranks.

    >>> output = DETROutput(flow.zeros(1, 1, 2, 3), flow.full((1, 1, 2, 4), 0.5))
    >>> DETRLoss()(output, [{"labels": flow.tensor([1]), "boxes": flow.tensor([[0.5, 0.5, 0.5, 0.25]])}])
    {'class': tensor([1.0986]), 'l1': tensor([1.2500]), 'giou': tensor([1.])}
    """

    def __init__(
        self, class_weight: float = 1, l1_weight: float = 5, giou_weight: float = 2, no_object_weight: float = 0.1
    ) -> None:
        super().__init__()
        self.class_weight, self.l1_weight, self.giou_weight = class_weight, l1_weight, giou_weight
        self.no_object_weight = no_object_weight

    def forward(self, output: DETROutput, targets: Sequence[Target]) -> dict[str, Tensor]:
        logits, boxes = (x.to(flow.promote_types(x.dtype, flow.float32)) for x in output)
        no_object = logits.shape[-1] - 1
        _check(targets, logits.shape[1], no_object)
        matches = self._matched(logits, boxes, targets)
        labels, wanted = logits.new_tensor(matches[0], dtype=flow.int64), boxes.new_tensor(matches[1])

        is_object, count = labels != no_object, max(sum(len(target["labels"]) for target in targets), 1)
        weights = flow.where(is_object, 1.0, self.no_object_weight).to(logits.dtype)
        surprise = F.cross_entropy(logits.movedim(-1, 1), labels, reduction="none")
        box_losses = {
            "l1": self.l1_weight * (boxes - wanted).abs().sum(-1),
            "giou": self.giou_weight * generalized_box_iou_loss(_corners(boxes), _corners(wanted), eps=0),
        }
        losses = {"class": self.class_weight * (surprise * weights).sum((1, 2)) / weights.sum((1, 2))}
        return losses | {name: (loss * is_object).sum((1, 2)) / count for name, loss in box_losses.items()}

    def _matched(self, logits: Tensor, boxes: Tensor, targets: Sequence[Target]) -> tuple[np.ndarray, np.ndarray]:
        """For each query of each layer, the label and the box that it should predict, by the Hungarian method."""
        from scipy.optimize import linear_sum_assignment

        chances, boxes = (flow.from_numpy(x.numpy(force=True)) for x in (logits.detach().softmax(-1), boxes))
        if not (chances.isfinite().all() and boxes.isfinite().all()):
            raise ValueError("DETRLoss: the predictions are not finite, so training has diverged. Lower its rate.")
        labels, wanted = np.full(logits.shape[:-1], logits.shape[-1] - 1), np.full(boxes.shape, 0.5)
        for image, target in enumerate(targets):
            own, true = boxes[:, image].flatten(0, 1), target["boxes"].detach().to(boxes).reshape(-1, 4)
            costs = (
                self.l1_weight * (own[:, None] - true).abs().sum(-1)
                - self.class_weight * chances[:, image].flatten(0, 1)[:, target["labels"].cpu()]
                - self.giou_weight * generalized_box_iou(_corners(own), _corners(true))
            )
            for layer, cost in enumerate(costs.unflatten(0, (len(boxes), boxes.shape[2])).numpy(force=True)):
                queries, objects = linear_sum_assignment(cost)
                labels[layer, image, queries] = target["labels"].numpy(force=True)[objects]
                wanted[layer, image, queries] = true.numpy(force=True)[objects]
        return labels, wanted


def _check(targets: Sequence[Target], images: int, classes: int) -> None:
    if len(targets) != images:
        raise ValueError(f"DETRLoss: the batch has {images} images, but there are {len(targets)} targets.")
    for number, target in enumerate(targets):
        labels, boxes = target["labels"], target["boxes"]
        if labels.ndim != 1 or boxes.numel() != 4 * len(labels) or labels.dtype is not flow.int64:
            raise ValueError(
                f"DETRLoss: target {number} needs int64 labels of [objects] and boxes of [objects, 4], but has"
                f" {labels.dtype} {list(labels.shape)} and {list(boxes.shape)}."
            )
        if not all(0 <= label < classes for label in labels.tolist()):
            raise ValueError(
                f"DETRLoss: target {number} has labels {labels.tolist()}, but there are {classes} classes."
            )
        if not (boxes.isfinite().all() and (boxes.reshape(-1, 4)[:, 2:] >= 0).all()):
            raise ValueError(f"DETRLoss: target {number} has a box that is not finite, or has a negative size.")
