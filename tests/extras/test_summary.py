import io

import numpy as np
import PIL.Image
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fluvial as flow
from fluvial.extras import summary


def test_tensorboard_reads_them(tmp_path):
    summary.create_summary_writer(tmp_path)
    log = flow.compile(lambda x, step: summary.scalar(x * 2, step, "loss"), static=True)
    for step in range(3):
        log(flow.tensor(step / 4), flow.tensor([step]))
    summary.histogram(flow.tensor([-1.0, 0, 5, 5], requires_grad=True), 7, "weights")
    pixels = np.arange(48, dtype=np.uint8).reshape(2, 2, 3, 4)
    summary.image(flow.tensor(pixels), 8, "rgba")
    summary.image(pixels[:1, ..., :1])
    summary.pb(b"\n\x08\n\x01x\x15\x00\x00\x80?", 9)
    summary.flush_summary_writer()

    events = EventAccumulator(str(tmp_path)).Reload()
    assert [(event.step, event.value) for event in events.Scalars("loss")] == [(0, 0), (1, 0.5), (2, 1)]
    assert [(event.step, event.value) for event in events.Scalars("x")] == [(9, 1)]
    counted = events.Histograms("weights")[0].histogram_value
    assert (counted.min, counted.max, counted.num, counted.sum, counted.sum_squares) == (-1, 5, 4, 9, 51)
    assert counted.bucket == [0, 1, 0, 1, 0, 2]
    low, high = counted.bucket_limit[-2:]
    assert low <= 5 < high == pytest.approx(1.1 * low)
    for tag, wanted in ("rgba/1", pixels[1]), ("image", pixels[0, ..., 0]):
        assert np.array_equal(PIL.Image.open(io.BytesIO(events.Images(tag)[0].encoded_image_string)), wanted)


@pytest.mark.parametrize("call,kind", [
    (lambda: summary.scalar(flow.ones(2), 0, "x"), ValueError),
    (lambda: summary.scalar(1, 0.5, "x"), TypeError),
    (lambda: summary.histogram([1, np.nan], 0, "x"), ValueError),
    (lambda: summary.image(flow.ones(1, 2, 2, 3)), ValueError),
    (lambda: summary.pb(b"\xff"), ValueError),
])  # fmt: skip
def test_bad_input(tmp_path, call, kind):
    summary.create_summary_writer(tmp_path)
    with pytest.raises(kind, match="summary"):
        call()
