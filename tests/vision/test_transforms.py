import colorsys
import pickle

import numpy as np
import pytest
import scipy.ndimage
import torch
from PIL import Image

import fluvial as flow
from fluvial.testing import assert_close
from fluvial.vision import transforms as T
from fluvial.vision.transforms import InterpolationMode
from fluvial.vision.transforms import functional as F

PIXELS = np.random.default_rng(0).integers(256, size=(12, 17, 3), dtype=np.uint8)
PHOTO, BYTES = Image.fromarray(PIXELS), flow.tensor(PIXELS).permute(2, 0, 1).contiguous()


def distance(tensor, photo):
    return np.abs(tensor.permute(1, 2, 0).numpy().astype(int) - np.atleast_3d(photo)).max()


def test_conversions_go_there_and_back():
    assert_close(T.ToTensor()(PHOTO), BYTES / 255)
    assert_close(T.PILToTensor()(PHOTO), BYTES)
    ramp = Image.linear_gradient("L")
    for image in ramp, ramp.convert("LA"), PHOTO.convert("CMYK"), PHOTO.convert("F"), Image.new("I;16", (2, 1), 60000):
        assert T.ToPILImage(image.mode)(F.pil_to_tensor(image)) == image
    assert F.to_pil_image(F.to_tensor(ramp)) == ramp
    assert F.to_tensor(Image.new("I;16", (1, 1), 60000)).item() == 60000
    assert F.to_tensor(Image.new("1", (1, 1), 1)).item() == 1


@pytest.mark.parametrize("dtype", [flow.float16, flow.float32, flow.float64, flow.int16, flow.uint16, flow.int64])
def test_bytes_survive_another_dtype(dtype):
    levels = flow.arange(256).byte()
    assert_close(T.ConvertImageDtype(flow.uint8)(F.convert_image_dtype(levels, dtype)), levels)


def test_normalize():
    image = BYTES / 255
    expected = (image - flow.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 4
    assert_close(T.Normalize([0.1, 0.2, 0.3], 4)(image), expected)
    assert T.Normalize([0.1, 0.2, 0.3], [4], inplace=True)(image) is image
    assert_close(image, expected)


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_resizing_tensors_agrees_with_pytorch(mode, antialias):
    planes = torch.tensor(BYTES.numpy())[None].float()
    expected = torch.nn.functional.interpolate(planes, (5, 29), mode=mode, antialias=antialias and "bi" in mode)
    expected = flow.tensor(expected[0].numpy())
    resize = T.Resize((5, 29), InterpolationMode(mode), antialias=antialias)
    assert_close(resize(BYTES.float()), expected, atol=1e-2, rtol=0)
    assert (resize(BYTES) - expected.clamp(0, 255)).abs().max() < 0.51


def test_resizing_photos_is_pillows():
    assert T.Resize(6)(PHOTO) == PHOTO.resize((8, 6), Image.BILINEAR)
    assert F.resize(PHOTO, [24], Image.LANCZOS, max_size=30) == PHOTO.resize((30, 21), Image.LANCZOS)
    assert F.resize(flow.ones(2, 5, 1, 400, 2, dtype=flow.bool), 4, max_size=8).shape == (2, 5, 1, 8, 1)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_padding_is_numpys(mode):
    expected = np.pad(PIXELS[:, :-3], [(2, 14), (1, 0), (0, 0)], mode)
    pad = T.Pad((1, 2, -3, 14), padding_mode=mode)
    assert np.array_equal(pad(PHOTO), expected) and distance(pad(BYTES), expected) == 0
    palette = PHOTO.quantize(8)
    assert pad(palette).getpalette() == palette.getpalette() and pad(PHOTO.convert("CMYK")).mode == "CMYK"


@pytest.mark.parametrize(
    ("transform", "tolerance"),
    [
        (T.CenterCrop((5, 20)), 0),
        (T.Pad(2, fill=(1, 2, 3)), 0),
        (T.Pad((2, -1), fill=7), 0),
        (T.Lambda(lambda image: F.crop(image, -2, 10, 20, 9)), 0),
        (T.Lambda(lambda image: F.crop(image, -9, 30, 4, 4)), 0),
        (T.RandomCrop((19, 5), padding=1, pad_if_needed=True, padding_mode="edge"), 0),
        (T.RandomHorizontalFlip(1), 0),
        (T.RandomVerticalFlip(1), 0),
        (T.RandomResizedCrop(7), 1),
        (T.Resize(5), 1),
        (T.Grayscale(3), 1),
        (T.RandomGrayscale(1), 1),
        (T.GaussianBlur((5, 3), (1, 2)), 0),
        (T.ColorJitter(brightness=0.8), 1),
        (T.ColorJitter(contrast=0.8), 1),
        (T.ColorJitter(saturation=0.8), 2),
        (T.ColorJitter(hue=0.5), 14),  # Pillow holds the hue in a byte
    ],
    ids=lambda value: type(value).__name__,
)
def test_tensors_photos_and_batches_agree(transform, tolerance):
    results = []
    for image in BYTES, PHOTO, flow.stack([BYTES // 2, BYTES]):
        flow.manual_seed(3)
        results.append(transform(image))
    assert results[1] != PHOTO and distance(results[0], results[1]) <= tolerance
    assert_close(results[2][1], results[0])


def test_blurring_is_scipys():
    expected = scipy.ndimage.gaussian_filter(BYTES.float().numpy(), (0, 0.7, 2), mode="mirror", radius=(0, 1, 3))
    assert_close(F.gaussian_blur(BYTES.float(), (7, 3), (2, 0.7)), flow.tensor(expected), atol=1e-3, rtol=0)
    for size, sigma in (4, 1.0), (3, 0.0), (3, (1, 2, 3)):
        with pytest.raises(ValueError, match="gaussian_blur"):
            F.gaussian_blur(BYTES, size, sigma)


def test_a_matrix_is_a_grey_image():
    grey, jitter = BYTES[0], T.ColorJitter((0.7, 0.7), 0, 0.5, 0.5)
    assert_close(jitter(grey), (0.7 * grey).byte())
    assert_close(F.adjust_contrast(grey, 2), F.adjust_contrast(grey[None], 2)[0])
    assert_close(T.Grayscale(3)(grey), grey.expand(3, -1, -1))


def test_center_crop_rounds_halves_to_even():
    row = flow.tensor([[1, 2, 3, 4]])
    assert [F.center_crop(row, (1, width)).tolist() for width in (1, 3, 5)] == [[[3]], [[1, 2, 3]], [[1, 2, 3, 4, 0]]]


def test_hue_follows_colorsys():
    colours = flow.cat([flow.rand(30, 3), flow.tensor([[0.5, 0.5, 0.5], [0, 0, 0], [1, 1, 0]])])
    turned = [((h - 0.3) % 1, s, v) for h, s, v in (colorsys.rgb_to_hsv(*each) for each in colours.tolist())]
    expected = flow.tensor([colorsys.hsv_to_rgb(*each) for each in turned])
    assert_close(F.adjust_hue(colours.view(-1, 3, 1, 1), -0.3).flatten(1), expected)
    assert F.adjust_hue(Image.new("RGBA", (1, 1), (255, 0, 0, 9)), 1 / 3).getpixel((0, 0)) == (0, 255, 0, 9)


def test_draws_cover_their_ranges():
    corners = {T.RandomCrop.get_params(PHOTO, (11, 15))[:2] for _ in range(100)}
    assert corners == {(top, left) for top in range(2) for left in range(3)}
    for _ in range(50):
        top, left, height, width = T.RandomResizedCrop.get_params(flow.empty(200, 300), (0.2, 0.3), (1.5, 2))
        assert 0.19 < height * width / 60000 < 0.31 and 1.48 < width / height < 2.02
        assert 0 <= top <= 200 - height and 0 <= left <= 300 - width
    assert T.RandomResizedCrop.get_params(flow.empty(10, 100), (1, 1), (1, 2)) == (0, 40, 10, 20)
    for rare in T.RandomApply([abs], 0.25), T.RandomChoice([abs, int], [1, 3]):
        assert 70 < [rare(-1) for _ in range(400)].count(1) < 130


def test_erasing_fills_one_rectangle_of_a_copy():
    image = flow.zeros(2, 8, 8)
    erased = T.RandomErasing(1, (0.25, 0.25), (4 / 9, 4 / 9), value=(1, 2))(image)
    assert erased.sum((1, 2)).tolist() == [18, 36] and erased.any(2).sum(1).tolist() == [3, 3] and not image.any()
    assert T.RandomErasing(1, value="random", inplace=True)(image) is image and len(image.unique()) > 2


def test_a_seed_repeats_a_pickled_pipeline():
    pipeline = T.Compose([T.RandomResizedCrop(6), T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.ToTensor(), T.RandomErasing()])
    flow.manual_seed(5)
    first, second = pipeline(PHOTO), pipeline(PHOTO)
    flow.manual_seed(5)
    assert pickle.loads(pickle.dumps(pipeline))(PHOTO).equal(first) and not first.equal(second)


def test_transforms_of_floats_are_differentiable():
    def transform(image):
        return F.adjust_hue(F.resize(F.pad(image, 1, padding_mode="reflect"), 3), 0.2)

    assert flow.autograd.gradcheck(transform, flow.rand(3, 2, 3, dtype=flow.float64, requires_grad=True))


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: T.Resize(4)(PIXELS), TypeError, "resize.*ndarray"),
        (lambda: T.Resize(4.5), TypeError, "Resize.*4.5"),
        (lambda: T.CenterCrop(0), ValueError, "CenterCrop"),
        (lambda: F.resize(PHOTO, (4, 4), max_size=9), ValueError, "max_size"),
        (lambda: F.resize(PHOTO, 4, antialias=False), ValueError, "antialias"),
        (lambda: F.resize(PHOTO, 4, "bilinear"), TypeError, "InterpolationMode"),
        (lambda: F.resize(BYTES, 4, InterpolationMode.BOX), NotImplementedError, "PIL"),
        (lambda: F.pad(BYTES, (1, 2, 3)), ValueError, "1, 2 or 4"),
        (lambda: F.pad(BYTES, 1, fill=(1, 2)), ValueError, "3 channels"),
        (lambda: F.normalize(BYTES, 0, 1), TypeError, "uint8"),
        (lambda: F.normalize(PHOTO, 0, 1), TypeError, "ToTensor"),
        (lambda: F.normalize(BYTES / 2, 0, [1, 0, 1]), ValueError, "zero"),
        (lambda: F.normalize(BYTES[:1] / 2, [0] * 3, 1), RuntimeError, "channels"),
        (lambda: F.to_tensor(BYTES), TypeError, "Tensor"),
        (lambda: F.to_pil_image(BYTES, "L"), ValueError, "RGB"),
        (lambda: F.convert_image_dtype(BYTES / 255, flow.int32), RuntimeError, "int32"),
        (lambda: T.RandomCrop(13)(PHOTO), ValueError, "pad_if_needed"),
        (lambda: T.RandomResizedCrop(4, ratio=(0, 1)), ValueError, "ratio"),
        (lambda: T.RandomHorizontalFlip(50), ValueError, "50"),
        (lambda: T.ColorJitter(hue=0.6), ValueError, "hue"),
        (lambda: T.RandomChoice([abs], [1, 2]), ValueError, "weights"),
        (lambda: T.Compose(T.ToTensor()), TypeError, "list"),
    ],
)
def test_bad_input_is_explained(call, kind, words):
    with pytest.raises(kind, match=words):
        call()
