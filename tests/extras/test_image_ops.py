import io

import numpy as np
import PIL.Image
import pytest
import torch

import fluvial as flow
from fluvial.extras import image
from fluvial.extras.data import OFRecordImageDecoder, OFRecordReader, TensorBuffer
from tests.extras.record_files import ofrecord

RGB = np.random.default_rng(0).integers(256, size=(3, 4, 6, 3), dtype=np.uint8)
IMAGES, T = TensorBuffer(RGB), flow.tensor


def png(pixels):
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def close(got, wanted):
    np.testing.assert_allclose(got.numpy(), wanted, rtol=1e-5, atol=1e-3)


def test_decoding(tmp_path):
    close(OFRecordImageDecoder("x")(OFRecordReader(ofrecord(tmp_path, 1, x=png(RGB[0])))()), RGB[:1, ..., ::-1])
    close(image.decode(flow.float32, "RGB")(TensorBuffer(map(png, RGB))), RGB)
    close(image.decode(color_space="GRAY")(TensorBuffer([png(RGB[0, ..., 0])])), RGB[:1, ..., :1])


def test_flip_normalize_and_align():
    close(image.flip()(IMAGES, T([1, 2, 3])), [RGB[0, :, ::-1], RGB[1, ::-1], RGB[2, ::-1, ::-1]])
    close(image.normalize([1, 2, 4], [9, 8, 7])(IMAGES), (RGB - [9.0, 8, 7]) / [1, 2, 4])
    for height in 8, 12:
        aligned = image.batch_align((height, 8, 1), flow.float32, 4)(TensorBuffer([np.ones((5, 7, 1))]))
        close(aligned[0, ..., 0], np.pad(np.ones((5, 7)), [(0, height - 5), (0, 1)]))


@pytest.mark.parametrize("method,mode", [("bilinear", "bilinear"), ("bicubic", "bicubic"), ("nn", "nearest")])
@pytest.mark.parametrize("size", [(5, 3), (11, 9)])
def test_resize_against_pytorch(method, mode, size):
    wanted = torch.nn.functional.interpolate(torch.tensor(RGB).permute(0, 3, 1, 2).float(), size[::-1], mode=mode)
    wanted = wanted.permute(0, 2, 3, 1).numpy()
    close(image.Resize(size, dtype=flow.float32, interpolation_type=method)(IMAGES)[0], wanted)
    assert abs(image.Resize(size, interpolation_type=method)(IMAGES)[0].numpy() - wanted.clip(0, 255)).max() < 0.501


def test_shrinking_averages_over_parts_of_pixels():
    small, scale, size = image.Resize((4, 3), dtype=flow.float32)(IMAGES)
    close(small, RGB.repeat(3, 1).repeat(2, 2).reshape(3, 3, 4, 4, 3, 3).mean((2, 4)))
    close(scale, [[4 / 6, 3 / 4]] * 3)
    assert size is None


@pytest.mark.parametrize("shape,options,wanted", [
    ((100, 200), {"max_size": 80}, (40, 80)),
    ((200, 100), {}, (100, 50)),
    ((100, 200), {"resize_side": "longer", "min_size": 30}, (30, 60)),
    ((100, 105), {}, (50, 52)),
])  # fmt: skip
def test_keeping_the_ratio(shape, options, wanted):
    images, size, scale = image.target_resize(TensorBuffer([np.zeros((*shape, 3), np.uint8)]), 50, **options)
    assert images.numpy()[0].shape[:2] == wanted == tuple(size.tolist()[0][::-1])
    close(scale, [np.divide(wanted, shape)[::-1]])


def test_random_crops_keep_their_bounds():
    grid = np.stack(np.mgrid[:60, :60], -1)
    crops = image.random_crop(seed=0, random_area=(0.2, 0.5))(TensorBuffer([grid] * 300)).numpy()
    heights, widths = np.array([crop.shape[:2] for crop in crops]).T
    assert 0.19 < min(heights * widths) / 3600 < 0.22 and 0.48 < max(heights * widths) / 3600 < 0.52
    assert min(widths / heights) >= 0.75 and max(widths / heights) < 1.334
    assert min(crop.min() for crop in crops) == 0 and max(crop.max() for crop in crops) == 59
    strip = image.random_crop(random_area=(0.9, 1), random_aspect_ratio=(0.5, 2))(TensorBuffer([grid[:5]]))
    assert strip.numpy()[0].shape == (5, 10, 2)


def test_the_fused_op_is_its_three_steps():
    files = TensorBuffer(map(png, RGB))
    crops = image.random_crop(seed=4)(image.decode(color_space="RGB")(files))
    wanted = image.Resize((5, 7), interpolation_type="bilinear")(crops)[0]
    assert image.ImageDecoderRandomCropResize(5, 7, seed=4)(files).equal(wanted)


def test_crop_mirror_normalize():
    options = {"crop_h": 2, "crop_w": 3, "crop_pos_y": 1, "mean": [1, 2, 3], "std": [2]}
    wanted = (RGB[:, 2:, 1:4] - [1.0, 2, 3]) / 2
    close(flow.nn.CropMirrorNormalize(**options)(T(RGB)), wanted.transpose(0, 3, 1, 2))
    wanted[1] = wanted[1, :, ::-1]
    close(flow.nn.CropMirrorNormalize(output_layout="NHWC", **options)(IMAGES, T([0, 1, 0])), wanted)


def test_boxes_and_polygons():
    sizes, codes = T([[10, 20]] * 3), T([1, 2, 0])
    boxes, points = TensorBuffer([[[1, 2, 3, 4]]] * 3), TensorBuffer([[[1, 2]]] * 3)
    close(image.object_bbox_flip(boxes, sizes, codes), [[[6, 2, 8, 4]], [[1, 15, 3, 17]], [[1, 2, 3, 4]]])
    close(image.object_segmentation_polygon_flip(points, sizes, codes), [[[9, 2]], [[1, 18]], [[1, 2]]])
    close(image.object_segmentation_polygon_scale(points, T([[2, 3]] * 3)), [[[2, 6]]] * 3)
    squares = [[x + left, y] for left in (0, 4, 6) for x, y in [(0.5, 0.5), (1.5, 0), (2.5, 1), (0, 1)]]
    index = [[point, *owner] for owner in [(0, 0), (1, 0), (0, 1)] for point in range(4)]
    masks = image.object_segmentation_polygon_to_mask(TensorBuffer([squares]), TensorBuffer([index]), T([[8, 3]]))
    close(masks, [[[[1, 1, 1, 0, 1, 1, 1, 0]] * 2 + [[0] * 8], [[0] * 6 + [1, 1]] * 2 + [[0] * 8]]])


@pytest.mark.parametrize("call,kind,reason", [
    (lambda: image.flip()(T(RGB), T([0] * 3)), TypeError, "tensor_to_tensor_buffer"),
    (lambda: image.flip()(IMAGES, T([0, 4, 0])), ValueError, "got 4"),
    (lambda: image.flip()(IMAGES, T([0])), RuntimeError, "flip_code must have the shape"),
    (lambda: image.normalize([0], [0]), ValueError, "std cannot be 0"),
    (lambda: image.normalize([1, 1], [0])(IMAGES), RuntimeError, "H, W, 2"),
    (lambda: image.batch_align((4, 4, 3), flow.uint8, 4)(IMAGES), RuntimeError, "images need"),
    (lambda: image.Resize(4, max_size=9), ValueError, "keep_aspect_ratio"),
    (lambda: image.target_resize(IMAGES, 8, 8, 9), RuntimeError, "cannot keep its ratio"),
    (lambda: image.random_crop(random_area=(0.5, 2)), ValueError, "random_area"),
    (lambda: image.CropMirrorNormalize(crop_h=5)(IMAGES), RuntimeError, "needs .5, 6."),
    (lambda: image.decode()(TensorBuffer([png(RGB[0])[:50]])), OSError, "element 0"),
])  # fmt: skip
def test_bad_input(call, kind, reason):
    with pytest.raises(kind, match=reason):
        call()


@pytest.mark.parametrize("source", [flow.bfloat16, flow.float32, flow.float64], ids=str)
@pytest.mark.parametrize("target", [flow.uint8, flow.int16, flow.int32, flow.int64], ids=str)
def test_floats_are_rounded_and_saturate_in_any_integer(source, target):
    pixel, bounds = flow.tensor([[[1.75, 1e30, -1e30, flow.nan]]], dtype=source), flow.iinfo(target)
    result = image.batch_align((1, 1, 4), target, 1)(flow.extras.data.TensorBuffer([pixel]))
    assert result.flatten().tolist() == [2, pytest.approx(bounds.max, rel=1e-15), bounds.min, 0]


def test_a_crops_ranges_may_be_arrays_but_not_empty():
    crop = image.random_crop(random_area=np.array([0.25, 0.25]), random_aspect_ratio=np.ones(2))
    assert crop(flow.extras.data.TensorBuffer([np.zeros((8, 8, 3))])).numpy()[0].shape == (4, 4, 3)
    with pytest.raises(ValueError, match="random_area"):
        image.random_crop(random_area=[])
