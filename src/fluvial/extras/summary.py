"""Scalars, histograms and images, in files that TensorBoard opens. A process has one writer."""

from __future__ import annotations

import atexit
import io
import os
import time
import uuid
from typing import Any

import numpy as np

from fluvial.core.namespaces import publish
from fluvial.core.optional import require
from fluvial.core.state import forbid_replay
from fluvial.extras.data import checks
from fluvial.extras.data.exchange import array_of

__all__ = ["create_summary_writer", "flush_summary_writer", "histogram", "image", "pb", "scalar"]

_POSITIVE_BOUNDS = 1e-12 * 1.1 ** np.arange(774)  # up to 1e20
_BOUNDS = np.concatenate([-_POSITIVE_BOUNDS[::-1], [0], _POSITIVE_BOUNDS, [np.finfo(np.float64).max]])
_SECONDS_BETWEEN_FLUSHES = 2


class _Log:
    def __init__(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)
        writer = require("tensorboardX.event_file_writer").EventsWriter
        self.events = writer(os.path.join(folder, "events"), f".{uuid.uuid4().hex}")  # ranks may share the folder
        self.process = os.getpid()
        self.flush()

    def flush(self) -> None:
        self.events.flush()
        self.flushed_at = time.monotonic()


_logs: list[_Log] = []  # the open one, if any


@atexit.register
def _close() -> None:
    while _logs:
        _logs.pop().events.close()


def _flush_before_fork() -> None:
    """The child would write whatever is still buffered a second time."""
    for log in _logs:
        log.flush()


os.register_at_fork(before=_flush_before_fork)


def _current(caller: str) -> _Log:
    forbid_replay()
    if not _logs or _logs[0].process != os.getpid():
        raise RuntimeError(f"summary.{caller}: this process has no writer. Call `create_summary_writer` first.")
    return _logs[0]


def _summary() -> Any:
    return require("tensorboardX.proto.summary_pb2").Summary()


def _write(caller: str, summary: Any, step: Any) -> None:
    log, steps = _current(caller), array_of(0 if step is None else step)
    if steps.size != 1 or steps.dtype.kind not in "iu":
        raise TypeError(f"summary.{caller}: step must be one integer, but got {step!r}.")
    event = require("tensorboardX.proto.event_pb2").Event(wall_time=time.time(), step=steps.item(), summary=summary)
    log.events.write_event(event)
    if time.monotonic() - log.flushed_at > _SECONDS_BETWEEN_FLUSHES:
        log.flush()


def _real(caller: str, value: Any) -> np.ndarray:
    values = array_of(value)
    if not np.can_cast(values.dtype, np.float64):
        raise TypeError(f"summary.{caller}: expected real numbers, but got {values.dtype}.")
    return values.astype(np.float64).ravel()


def create_summary_writer(logdir: checks.Path) -> None:
    """Start a new file in `logdir`, for `tensorboard --logdir`. It closes the one before.

    >>> create_summary_writer("logs")
    >>> import glob
    >>> len(glob.glob("logs/events.out.tfevents.*"))
    1
    """
    forbid_replay()
    log = _Log(os.path.abspath(logdir))
    _close()
    _logs.append(log)


def flush_summary_writer() -> None:
    """Put all summaries so far on the disk. That also happens at exit, and on a write 2 seconds after the last flush.

    >>> create_summary_writer("logs")
    >>> flush_summary_writer()
    """
    _current("flush_summary_writer").flush()


def scalar(value: Any, step: Any, tag: str) -> None:
    """Add a point to the curve `tag`. `value` and `step` are numbers, or tensors of one element.

    >>> create_summary_writer("logs")
    >>> scalar(flow.tensor(0.25), 3, "loss")
    """
    if (values := _real("scalar", value)).size != 1:
        raise ValueError(f"summary.scalar: expected one number, but got {values.size}. Use `histogram`.")
    summary = _summary()
    summary.value.add(tag=checks.text("summary.scalar", "tag", tag), simple_value=values.item())
    _write("scalar", summary, step)


def histogram(value: Any, step: Any, tag: str) -> None:
    """Count the elements of `value`, in buckets whose bounds grow from 1e-12 by a factor of 1.1, either side of 0.

    >>> create_summary_writer("logs")
    >>> histogram(flow.randn(100), 3, "weights")
    """
    values = _real("histogram", value)
    if not values.size or not np.isfinite(values).all():
        raise ValueError(f"summary.histogram: {tag!r} is empty or not finite. Pass `value[value.isfinite()]`.")
    counts = np.bincount(np.searchsorted(_BOUNDS[:-1], values, "right"), minlength=len(_BOUNDS))
    kept = np.flatnonzero(counts | np.append(counts[1:], 0))  # a bucket starts where the one before it ends
    summary = _summary()
    with np.errstate(over="ignore"):
        totals = {"min": values.min(), "max": values.max(), "sum": values.sum(), "sum_squares": values @ values}
    buckets = {"num": values.size, "bucket_limit": _BOUNDS[kept].tolist(), "bucket": counts[kept].tolist()}
    summary.value.add(tag=checks.text("summary.histogram", "tag", tag), histo=totals | buckets)
    _write("histogram", summary, step)


def image(value: Any, step: Any = None, tag: str | None = None) -> None:
    """Add uint8 images `[N, H, W, C]`, in grey, RGB or RGBA. If there are several, their tags end in /0, /1 and so on.

    >>> create_summary_writer("logs")
    >>> image(flow.zeros(2, 8, 8, 3, dtype=flow.uint8), 3, "samples")
    """
    images, name = array_of(value), "image" if tag is None else checks.text("summary.image", "tag", tag)
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] not in (1, 3, 4) or not images.size:
        raise ValueError(
            "summary.image: expected uint8 of shape [N, H, W, C], with 1, 3 or 4 channels, but got"
            f" {images.dtype} of shape {list(images.shape)}."
        )
    summary, (count, height, width, channels) = _summary(), images.shape
    for index, pixels in enumerate(images[..., 0] if channels == 1 else images):
        require("PIL.Image").fromarray(pixels).save(file := io.BytesIO(), "PNG")
        encoded = {"height": height, "width": width, "colorspace": channels, "encoded_image_string": file.getvalue()}
        summary.value.add(tag=name if count == 1 else f"{name}/{index}", image=encoded)
    _write("image", summary, step)


def pb(value: Any, step: Any = None) -> None:
    r"""Add a serialized `Summary` message, given as bytes or as a tensor of them.

    >>> create_summary_writer("logs")
    >>> pb(b"\n\x08\n\x01x\x15\x00\x00\x80?", 3)  # x is 1.0
    """
    content = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else array_of(value)
    if content.dtype not in (np.uint8, np.int8):
        raise TypeError(f"summary.pb: expected bytes, or a tensor of int8 or uint8, but got {content.dtype}.")
    summary = _summary()
    try:
        summary.ParseFromString(content.tobytes())
    except require("google.protobuf.message").DecodeError:
        raise ValueError("summary.pb: the bytes are not a serialized Summary message.") from None
    _write("pb", summary, step)


publish(globals())
