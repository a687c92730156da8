import itertools

import numpy as np
import pytest
from pycocotools import mask as coco_masks

import fluvial as flow
from fluvial.testing import assert_close
from fluvial.vision import ops


def random_boxes(*shape, dtype=flow.float64):
    low = 10 * flow.rand(*shape, 2, dtype=dtype)
    return flow.cat([low, low + 1 + 8 * flow.rand(*shape, 2, dtype=dtype)], -1)


def overlaps(a, b):
    """IoU and generalized IoU of two lists of four numbers."""
    both = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    either = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both
    hull = (max(a[2], b[2]) - min(a[0], b[0])) * (max(a[3], b[3]) - min(a[1], b[1]))
    return both / either, both / either - 1 + either / hull


def test_overlaps_follow_their_formulas():
    a, b = random_boxes(2, 5), random_boxes(2, 7)
    expected = [[[overlaps(p, q) for q in qs] for p in ps] for ps, qs in zip(a.tolist(), b.tolist())]
    iou, generalized = flow.tensor(expected, dtype=flow.float64).unbind(-1)
    assert_close(ops.box_iou(a, b), iou)
    assert_close(ops.generalized_box_iou(a, b), generalized)
    assert ops.generalized_box_iou(a[0], b[0, :0]).shape == (5, 0)


def test_formats_describe_the_same_boxes():
    forms = {"xyxy": [[2.0, 4, 8, 6]], "xywh": [[2.0, 4, 6, 2]], "cxcywh": [[5.0, 5, 6, 2]]}
    for source, target in itertools.product(forms, forms):
        boxes = flow.tensor(forms[source])
        assert ops.box_convert(boxes, source, target).tolist() == forms[target]
        assert ops.box_area(boxes, source).tolist() == [12]
        assert ops.box_iou(boxes, ops.box_convert(flow.tensor([[2.0, 4, 5, 6]]), "xyxy", source), source).item() == 0.5


def test_narrow_dtypes_do_not_overflow():
    assert ops.box_iou(*[flow.tensor([[0, 0, 900, 900]], dtype=flow.float16)] * 2).item() == 1
    assert ops.box_iou(*flow.tensor([[[0, 0, 9, 9]], [[100, 100, 200, 200]]], dtype=flow.uint8)).item() == 0


def test_overlaps_are_differentiable_compiled_and_global():
    def overlap(a, b):
        return ops.generalized_box_iou(ops.box_convert(a, "cxcywh", "xyxy"), b)

    a, b = random_boxes(3).requires_grad_(), random_boxes(2).requires_grad_()
    assert flow.autograd.gradcheck(overlap, (a, b))
    assert_close(flow.compile(overlap)(a, b), overlap(a, b))
    spread = [each.to_global(flow.placement("cpu", [0]), flow.sbp.split(0)) for each in (a, b)]
    assert_close(overlap(*spread).to_local(), overlap(a, b))


def test_bad_boxes_are_refused():
    with pytest.raises(ValueError, match=r"box_iou.*\[3, 5\]"):
        ops.box_iou(flow.ones(3, 5), flow.ones(3, 4))
    with pytest.raises(ValueError, match="box_convert.*'yxyx'"):
        ops.box_convert(flow.ones(3, 4), "yxyx", "xyxy")
    with pytest.raises(TypeError, match="box_area.*list"):
        ops.box_area([[0, 0, 1, 1]])
    with pytest.raises(RuntimeError, match=r"nms: scores.*\[2\]"):
        ops.nms(flow.ones(3, 4), flow.ones(2), 0.5)
    with pytest.raises(ValueError, match="'average'"):
        ops.generalized_box_iou_loss(flow.ones(1, 4), flow.ones(1, 4), "average")


def test_iou_agrees_with_pycocotools():
    a, b = (ops.box_convert(random_boxes(count), "xyxy", "xywh") for count in (6, 9))
    assert_close(ops.box_iou(a, b, "xywh"), flow.tensor(coco_masks.iou(a.numpy(), b.numpy(), [0] * 9)))


def test_the_loss_is_one_minus_generalized_iou():
    a, b = random_boxes(6).requires_grad_(), random_boxes(6)
    expected = 1 - ops.generalized_box_iou(a, b).diag()
    for reduction, value in {"none": expected, "sum": expected.sum(), "mean": expected.mean()}.items():
        assert_close(ops.generalized_box_iou_loss(a, b, reduction), value)
    nothing = ops.generalized_box_iou_loss(a[:0], b[:0], "mean")
    assert nothing.item() == 0 and nothing.requires_grad


@pytest.mark.parametrize("count", [0, 1, 60])
def test_suppression_is_greedy(count):
    boxes, scores, groups = random_boxes(count), flow.randint(9, (count,)).float(), flow.randint(3, (count,))
    rows = boxes.tolist()

    def greedy(labels):
        kept = []
        for i in sorted(range(count), key=lambda i: -scores[i].item()):
            if all(labels[i] != labels[j] or overlaps(rows[i], rows[j])[0] <= 0.3 for j in kept):
                kept.append(i)
        return flow.tensor(kept, dtype=flow.int64)

    assert_close(ops.nms(boxes, scores, 0.3), greedy([0] * count))
    assert_close(ops.batched_nms(boxes, scores, groups, 0.3), greedy(groups.tolist()))
    assert_close(flow.compile(ops.nms)(boxes, scores, 0.3), greedy([0] * count))
    spread = [each.to_global(flow.placement("cpu", [0]), flow.sbp.broadcast) for each in (boxes, scores)]
    assert_close(ops.nms(*spread, 0.3).to_local(), greedy([0] * count))


def test_masks_to_boxes_agrees_with_pycocotools():
    masks = flow.rand(8, 7, 9) < 0.08
    masks[0], masks[1:, 3, 4] = False, True
    expected = coco_masks.toBbox(coco_masks.encode(np.asfortranarray(masks.byte().permute(1, 2, 0).numpy())))
    expected[1:, 2:] += expected[1:, :2] - 1
    assert ops.masks_to_boxes(masks).tolist() == expected.tolist()
    assert ops.masks_to_boxes(masks[:0]).shape == (0, 4)


def test_clipping_and_filtering():
    clipped = ops.clip_boxes_to_image(flow.tensor([[-3.0, 2, 30, 9], [25, 1, 40, 4]]), (5, 20))
    assert clipped.tolist() == [[0, 2, 20, 5], [20, 1, 20, 4]]
    assert ops.remove_small_boxes(clipped, 3).tolist() == [0]
    assert ops.remove_small_boxes(ops.clip_boxes_to_image(clipped[:0], (5, 5)), 1).shape == (0,)
