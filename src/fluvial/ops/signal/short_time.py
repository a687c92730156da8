"""The short-time Fourier transform, and its inverse."""

from __future__ import annotations

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops import fft
from fluvial.ops.arguments import integer
from fluvial.ops.creation import shaped_like
from fluvial.ops.maths.complex_numbers import view_as_real
from fluvial.primitives.creation import flat_indices
from fluvial.primitives.fourier import check_envelope
from fluvial.primitives.indexing import scattered
from fluvial.primitives.joining import concatenate, embed

__all__ = ["istft", "stft"]


def _hop_and_window(
    input: Tensor, n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None
) -> tuple[int, int, Tensor]:
    """The hop, the window's own length, and the window in the middle of `n_fft` points."""
    hop = n_fft // 4 if hop_length is None else integer(hop_length, "hop_length")
    length = n_fft if win_length is None else integer(win_length, "win_length")
    if not 0 < length <= n_fft:
        raise error(RuntimeError, f"expected 0 < win_length <= n_fft, but got {length} and {n_fft}.")
    if hop <= 0:
        raise error(RuntimeError, f"`hop_length` must be positive, but is {hop}.")
    if window is None:
        window = input.new_ones(length, dtype=dtypes.real_part(input.dtype))
    elif tensor_argument(window).shape != (length,):
        raise error(RuntimeError, f"`window` must have `win_length` = {length} points, but is {list(window.shape)}.")
    return hop, length, _padded_with_zeros(window, (n_fft - length) // 2, n_fft)


def _padded_with_zeros(x: Tensor, before: int, size: int) -> Tensor:
    return x if size == x.shape[-1] else embed(x, attributes=(-1, before, 1, size))


def _padded(signal: Tensor, width: int, mode: str) -> Tensor:
    size = signal.shape[-1]
    if mode == "constant":
        return _padded_with_zeros(signal, width, size + 2 * width)
    if mode not in ("reflect", "replicate", "circular"):
        raise error(RuntimeError, f"`pad_mode` must be constant, reflect, replicate or circular, but got {mode!r}.")
    if size < {"reflect": width + 1, "replicate": 1, "circular": width}[mode]:
        raise error(RuntimeError, f"{size} points are too few to pad by {width} with {mode!r}. Use 'constant'.")
    if mode == "reflect":
        ends = [signal.narrow(-1, start, width).flip(-1) for start in (1, size - 1 - width)]
    elif mode == "replicate":
        ends = [signal.narrow(-1, start, 1).expand(*signal.shape[:-1], width) for start in (0, size - 1)]
    else:
        ends = [signal.narrow(-1, start, width) for start in (size - width, 0)]
    return concatenate(ends[0], signal, ends[1], attributes=(-1,))


@method
@autocast_float32
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of windowed frames of `n_fft` points, `hop_length` apart, as (batch, frequency, frame).

    With `center`, the signal is padded so that frame t is centred on point `t * hop_length`.

    >>> stft(flow.ones(6), 4, 2, center=False, return_complex=True).real
    tensor([[4., 4.],
            [0., 0.],
            [0., 0.]])
    """
    if not dtypes.is_inexact(tensor_argument(input).dtype) or input.ndim not in (1, 2):
        raise error(RuntimeError, f"expected a floating-point signal or a batch of them, but got {input._meta}.")
    if center and align_to_window is not None:
        raise error(RuntimeError, "`align_to_window` has a meaning only with `center=False`.")
    n_fft = integer(n_fft, "n_fft")
    signal = _padded(input, n_fft // 2, pad_mode) if center and n_fft > 0 else input
    if not 0 < n_fft <= signal.shape[-1]:
        raise error(RuntimeError, f"`n_fft` must be from 1 to the signal's {signal.shape[-1]} points, but is {n_fft}.")
    hop, length, window = _hop_and_window(input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or window.is_complex()
    if return_complex is None and not is_complex:
        raise error(RuntimeError, "a real signal needs `return_complex`. Pass True.")
    if onesided and is_complex:
        raise error(RuntimeError, "a complex signal or window has no one-sided spectrum. Leave `onesided` out.")
    if align_to_window:
        signal = _padded_with_zeros(signal, (n_fft - length) // 2, signal.shape[-1] + n_fft - length)

    transform = fft.fft if is_complex or onesided is False else fft.rfft
    spectra = transform(signal.unfold(-1, n_fft, hop) * window, norm="ortho" if normalized else None).mT
    return view_as_real(spectra) if return_complex is False else spectra


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    *batch, count, width = frames.shape
    rows, columns = (flat_indices(shaped_like(frames, (size,))) for size in (count, width))
    places = (rows.unsqueeze(1) * hop + columns).flatten().expand(*batch, -1)
    return scattered(frames.flatten(-2), places, -1, (*batch, width + hop * (count - 1)))


@method
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The inverse of `stft`, by overlapping and adding the frames, trimmed or padded to `length` points.

    >>> istft(stft(flow.arange(4.0), 4, return_complex=True), 4, length=4)
    tensor([0., 1., 2., 3.])
    """
    if not tensor_argument(input).dtype.is_complex or input.ndim not in (2, 3) or not input.numel():
        raise error(RuntimeError, f"expected complex spectra, as `stft` returns them, but got {input._meta}.")
    n_fft, frequencies = integer(n_fft, "n_fft"), input.shape[-2]
    onesided = frequencies != n_fft if onesided is None else onesided
    if frequencies != (expected := n_fft // 2 + 1 if onesided else n_fft):
        raise error(RuntimeError, f"an `n_fft` of {n_fft} needs {expected} frequencies, but got {frequencies}.")
    hop, support, window = _hop_and_window(input, n_fft, hop_length, win_length, window)
    if hop > support:
        raise error(RuntimeError, f"windows of {support} points, {hop} apart, leave gaps. Use a smaller `hop_length`.")
    if onesided if return_complex else window.is_complex():
        raise error(RuntimeError, "a complex signal or window needs both `return_complex` and two-sided spectra.")

    norm = "ortho" if normalized else None
    frames = (fft.ifft if return_complex else fft.irfft)(input.mT, n_fft, norm=norm)
    signal = _overlap_add(frames * window, hop)
    envelope = _overlap_add((window * window).expand(input.shape[-1], n_fft), hop)
    start = n_fft // 2 if center else 0
    length = signal.shape[-1] - 2 * start if length is None else integer(length, "length")
    if length <= 0:
        raise error(RuntimeError, f"the signal would have {length} points. Give a positive `length`.")
    kept = slice(start, start + length)
    return _padded_with_zeros(signal[..., kept] / check_envelope(envelope[kept]), 0, length)
