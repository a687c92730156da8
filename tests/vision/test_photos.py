import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from fluvial.vision.io import open_image

NOISE = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)


def palette_image():
    image = Image.new("P", (4, 2), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("grey.png", Image.new("L", (4, 2), 77), {}, (77, 77, 77)),
        ("bits.png", Image.new("1", (4, 2), 1), {}, (255, 255, 255)),
        ("deep.png", Image.new("I;16", (4, 2), 200 * 257), {}, (200, 200, 200)),
        ("deep.pgm", Image.new("I;16", (4, 2), 200 * 257), {}, (200, 200, 200)),
        ("deep.tif", Image.frombytes("I;16B", (4, 2), b"\xc8\x80" * 8), {}, (200, 200, 200)),
        ("deep_keyed.png", Image.new("I;16", (4, 2), 999), {"transparency": 999}, (255, 255, 255)),
        ("float.tif", Image.new("F", (4, 2), 0.2), {}, (51, 51, 51)),
        ("print.jpg", Image.new("CMYK", (4, 2), (0, 255, 255, 0)), {"quality": 100}, (255, 0, 0)),
        ("palette.png", palette_image(), {}, (10, 20, 30)),
        ("keyed.gif", palette_image(), {"transparency": 1}, (255, 255, 255)),
        ("glass.png", Image.new("RGBA", (4, 2), (255, 0, 0, 51)), {}, (255, 204, 204)),
        ("smoke.png", Image.new("LA", (4, 2), (0, 0)), {}, (255, 255, 255)),
    ],
)
def test_every_kind_of_pixel_becomes_rgb(tmp_path, name, image, options, expected):
    image.save(tmp_path / name, **options)
    opened = open_image(tmp_path / name)
    assert (opened.mode, opened.size, opened.getpixel((1, 1))) == ("RGB", (4, 2), expected)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_photos_are_turned_upright(tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(NOISE).save(tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    assert np.array_equal(open_image(tmp_path / f"a.{suffix}"), np.rot90(NOISE, turns))


def encoded(format):
    Image.fromarray(NOISE).save(file := io.BytesIO(), format)
    return file.getvalue()


def png_that_claims(side):
    content = encoded("PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "unknown"),
        (b"<html>Not found</html>", "unknown"),
        (encoded("JPEG")[:-200], "(?i)truncated"),
        (encoded("PNG")[:-200], "(?i)truncated"),
        (encoded("PNG")[:99] + bytes(9) + encoded("PNG")[108:], "checksum"),
        (png_that_claims(9000), "cannot hold 9000x9000"),
        (png_that_claims(1 << 30), "exceeds limit"),
    ],
    ids=["empty", "page", "short jpeg", "short png", "corrupt", "false size", "huge size"],
)
def test_a_damaged_file_is_named(tmp_path, content, reason):
    (tmp_path / "broken.jpg").write_bytes(content)
    with pytest.raises(OSError, match="broken.jpg") as caught:
        open_image(tmp_path / "broken.jpg")
    assert caught.match(reason)


def test_values_with_no_known_white_are_refused(tmp_path):
    Image.new("F", (2, 2), 1234.5).save(tmp_path / "depth.tif")
    with pytest.raises(OSError, match="depth.tif.*1234.5"):
        open_image(tmp_path / "depth.tif")
    with pytest.raises(FileNotFoundError, match="absent.png"):
        open_image(tmp_path / "absent.png")


def test_tensors_need_no_extra():
    program = """if True:
        import sys
        sys.modules.update(PIL=None, pycocotools=None)
        import fluvial as flow
        from fluvial.vision import datasets, io, ops, transforms as T, utils
        print(utils.make_grid(T.Compose([T.Resize(2), T.RandomCrop(2)])(flow.ones(2, 3, 4, 4))).shape[-1])
        for call in lambda: io.open_image("a.png"), lambda: datasets.CocoDetection(".", "a.json"):
            try:
                call()
            except ImportError as failure:
                print(failure)
    """
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert printed.stdout.startswith("10\n") and printed.stdout.count("extra `vision`") == 2, printed
