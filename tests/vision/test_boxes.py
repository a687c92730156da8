import itertools

import pytest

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
