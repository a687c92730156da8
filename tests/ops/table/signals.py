import fluvial as flow
from tests.ops.rows import Op, call, each, positive, x


def z(*shape):
    return x(*shape).to("complex128")


def named(prefix, names, suffix=""):
    return " ".join(f"{prefix}.{name}{suffix}" for name in names.split())


ANY_INPUT, REAL_INPUT = "fft ifft hfft irfft", "rfft ihfft"
EVERY_KIND = f"{ANY_INPUT} {REAL_INPUT}"
LENGTHS = call(0), call(1), call(6), call(7, dtype=flow.float64)
PERIODIC = call(6, sym=False), call(7, sym=False)
BAD_WINDOWS = [call(-1), call(3, dtype=flow.int64), call(2**60)]

OPS = [
    *each(named("fft", EVERY_KIND), call(x(2, 6)), call(x(4, 3), 7, 0, "ortho"), call(x(9), n=4, norm="forward"),
          bad=[call(x()), call(x(0)), call(x(3), 0), call(x(3), 1.5), call(x(3), dim=1), call(x(3), norm="unit"),
               call(x(3).to("bfloat16")), call([1.0])], unlike=["strides"]),
    *each(named("fft", EVERY_KIND, "2"), call(x(2, 3, 4)), call(x(3, 4), (2, 5), norm="ortho"),
          bad=[call(x(3)), call(x(3, 3), (3,))], unlike=["strides"]),
    *each(named("fft", EVERY_KIND, "n"), call(x(2, 3, 4)), call(x(4, 2, 3), (-1, 5), (2, 0), "forward"),
          call(x(2, 3), (4,)), bad=[call(x(3), (2, 2)), call(x(3, 3), dim=(0, -2)), call(x(3), (-2,))],
          unlike=["strides"]),
    *each(named("fft", ANY_INPUT, "n"), call(z(3, 4)), call(z(3, 4), (2, 5)), unlike=["strides"]),
    *each(named("fft", REAL_INPUT), call(x(1)), bad=[call(z(3))], unlike=["strides"]),
    *each("fft.fftshift fft.ifftshift", call(x(3, 4)), call(x(2, 5), -1), call(x(3, 0), (0, 1)),
          bad=[call(x()), call(x(3), 1)], unlike=["strides"]),
    *each("fft.fftfreq fft.rfftfreq", *LENGTHS, call(5, 0.1, device="cpu"),
          bad=[call(-9), call(2.5), call(3, dtype=flow.int64)]),
    Op("stft", call(x(2, 20), 8, return_complex=True), call(x(20), 7, 3, 5, positive(5), return_complex=False),
       call(z(12), 6, 2, center=False, normalized=True), call(x(9), 4, onesided=False, return_complex=True),
       call(x(20), 8, 2, 4, center=False, align_to_window=True, return_complex=True),
       *(call(x(9), 4, pad_mode=mode, return_complex=True) for mode in ("constant", "replicate", "circular")),
       bad=[call(x(9), 4), call(x(9), 4, 0, return_complex=True), call(x(9), 20, return_complex=True),
            call(x(9), 4, window=x(3), return_complex=True), call(z(9), 4, onesided=True)], unlike=["strides"]),
    Op("istft", call(z(2, 5, 6), 8), call(z(4, 5), 7, 2, 5, positive(5).to("float64"), length=7),
       call(z(6, 4), 6, 3, center=False, normalized=True, return_complex=True), call(z(6, 4), 6, length=2),
       call(z(5, 3), 8, length=11), call(z(4, 3), 4, 2, window=z(4), return_complex=True),
       bad=[call(x(5, 6), 8), call(z(4, 6), 8), call(z(5, 6), 8, 9), call(z(5, 6), 8, return_complex=True),
            call(z(5, 6), 8, 4, window=x(8, low=0, high=0))], unlike=["strides"]),
    *each("bartlett_window blackman_window hamming_window hann_window kaiser_window", *LENGTHS, call(7, False),
          call(3, device="cpu"), bad=[*BAD_WINDOWS, call(2.5), call(3, 1)]),
    Op("hamming_window", call(6, True, 0.6, 0.3)),
    Op("kaiser_window", call(6, False, 2.5)),
    *each(named("signal.windows", "bartlett blackman cosine exponential gaussian general_hamming hamming hann kaiser"
                " nuttall"), *LENGTHS, *PERIODIC, bad=BAD_WINDOWS),
    Op("signal.windows.exponential", call(6, center=1.5, tau=2, sym=False), bad=[call(3, tau=0), call(3, center=1)]),
    Op("signal.windows.gaussian", call(6, std=2), bad=[call(3, std=0)]),
    Op("signal.windows.kaiser", call(6, beta=2), bad=[call(3, beta=-1)]),
    Op("signal.windows.general_hamming", call(6, alpha=0.7)),
    Op("signal.windows.general_cosine", call(6, a=[0.4, 0.3, 0.2]), call(5, a=[1], sym=False), call(1, a=[2]),
       bad=[call(3, a=[]), call(3, a=1)]),
]  # fmt: skip
