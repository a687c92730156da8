import pytest

import fluvial as flow
from fluvial.testing import assert_close
from fluvial.vision.io import open_image
from fluvial.vision.transforms.functional import pil_to_tensor
from fluvial.vision.utils import draw_bounding_boxes, make_grid, save_image


def test_a_grid_puts_each_image_in_its_cell():
    images, expected = flow.rand(5, 1, 2, 3), flow.full((3, 7, 13), 9.0)
    for index, image in enumerate(images):
        top, left = 1 + 3 * (index // 3), 1 + 4 * (index % 3)
        expected[:, top : top + 2, left : left + 3] = image
    assert_close(make_grid(list(images), nrow=3, padding=1, pad_value=9), expected)


def test_a_grid_is_normalized_as_a_whole_or_by_image():
    def row(**options):
        return make_grid(flow.tensor([0.0, 2, 4, 8]).view(2, 1, 1, 2), padding=0, **options)[0, 0].tolist()

    assert row(normalize=True) == [0, 0.25, 0.5, 1]
    assert row(normalize=True, scale_each=True) == [0, 1, 0, 1]
    assert row(normalize=True, value_range=(1, 5)) == [0, 0.25, 0.75, 1]
    with pytest.raises(ValueError, match="normalize=True"):
        row(value_range=(1, 5))


def test_floats_and_bytes_save_alike(tmp_path):
    image = flow.randint(256, (3, 4, 5), dtype=flow.uint8)
    for form in image, (image / 255).requires_grad_():
        save_image(form, tmp_path / "a.PNG")
        assert_close(pil_to_tensor(open_image(tmp_path / "a.PNG")), image)


def test_boxes_are_outlined_tinted_and_labelled():
    image, boxes = flow.zeros(1, 40, 60, dtype=flow.uint8), flow.tensor([[2.0, 3, 50, 30]])
    expected = flow.zeros(3, 40, 60, dtype=flow.uint8)
    expected[0, 3:31, 2:51], expected[0, 5:29, 4:49] = 255, 100
    assert_close(draw_bounding_boxes(image, boxes, colors="red", fill=True, width=2), expected)
    small, large = (
        draw_bounding_boxes(image, boxes, ["cat"], "red", label_colors="blue", font_size=n) for n in (9, 18)
    )
    assert 0 < small[2].sum() < large[2].sum() == large[2, 4:30, 3:50].sum()
    assert draw_bounding_boxes(image, flow.tensor([[-1e30, -1e30, 1e30, 1e30]]), ["猫 cat"], fill_labels=True).any()
    assert not image.any()


def test_bad_detections_are_refused():
    image, box = flow.zeros(3, 9, 9), flow.tensor([[1.0, 1, 5, 5]])
    with pytest.warns(UserWarning, match="no boxes"):
        assert_close(draw_bounding_boxes(image, box[:0], []), image)
    for arguments, words in [
        ((box.flip(1),), "box_convert"),
        ((box, ["a", "b"]), "2 labels"),
        ((box, None, []), "list"),
    ]:
        with pytest.raises(ValueError, match=words):
            draw_bounding_boxes(image, *arguments)
