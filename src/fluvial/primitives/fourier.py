"""Discrete Fourier transforms, by SciPy. Each divides by the number of points to the power `scaling`: 0, 1/2 or 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluvial.backends.llvm.pool import get_num_threads
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.promotion import complex_of
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.nest import Require
from fluvial.ir.steps import HostCall, Operand, Step
from fluvial.primitives.creation import blank_like, flat_indices
from fluvial.primitives.joining import labels_except
from fluvial.primitives.logic import choose
from fluvial.primitives.loop import Body
from fluvial.primitives.pointwise import Unary

_WORTH_THREADS = 1 << 15  # elements


class Transform(Primitive):
    linear_in = (("x",),)
    is_holomorphic = False  # its rule is the adjoint itself
    routine: str

    def plan(self, call: Call, results: Sequence[Operand], operands: Sequence[Operand]) -> list[Step]:
        dims, scaling = call.named["dims"], call.named["scaling"]
        is_inverse = self.routine.startswith("i")
        norm = "ortho" if scaling == 0.5 else "backward" if scaling == is_inverse else "forward"
        signal = call.operands[0] if call.result.dtype.is_complex else call.result
        points = [signal.shape[dim] for dim in dims]

        def run(out: np.ndarray, x: np.ndarray) -> None:
            import scipy.fft

            workers = get_num_threads() if out.size >= _WORTH_THREADS else 1
            out[...] = getattr(scipy.fft, self.routine)(x, points, dims, norm, workers=workers)

        def run_on_gpu(xp: Any, out: Any, x: Any) -> bool:
            out[...] = getattr(xp.fft, self.routine)(x, points, dims, norm)
            return True

        return [HostCall(run, (*results, *operands), run_on_gpu)] if call.result.numel else []

    def labels(self, call: Call) -> Labels:
        return labels_except(call, *call.named["dims"])


class Fft(Transform):
    routine = "fftn"

    def infer(self, x: Meta, *, dims: tuple[int, ...], scaling: float) -> Meta:
        return x.fresh(x.shape)

    def vjp_x(self, grad: Tensor, call: Call) -> Tensor:
        return ifft(grad, attributes=call.attributes)


class Ifft(Fft):
    routine = "ifftn"

    def vjp_x(self, grad: Tensor, call: Call) -> Tensor:
        return fft(grad, attributes=call.attributes)


class Rfft(Transform):
    """Of a real signal. The last of `dims` keeps only its frequencies from 0 up, since the others mirror those."""

    routine = "rfftn"

    def infer(self, x: Meta, *, dims: tuple[int, ...], scaling: float) -> Meta:
        return x.fresh(_resized(x, dims[-1], x.shape[dims[-1]] // 2 + 1), complex_of(x.dtype))

    def vjp_x(self, grad: Tensor, dims: tuple[int, ...], scaling: float, call: Call) -> Tensor:
        size = call.operands[0].shape[dims[-1]]
        return irfft(_times_where_mirrored(grad, 0.5, dims[-1], size), attributes=(dims, scaling, size))


class Irfft(Transform):
    """To a real signal of `size` points along the last of `dims`."""

    routine = "irfftn"

    def infer(self, x: Meta, *, dims: tuple[int, ...], scaling: float, size: int) -> Meta:
        return x.fresh(_resized(x, dims[-1], size), dtypes.real_part(x.dtype))

    def vjp_x(self, grad: Tensor, dims: tuple[int, ...], scaling: float, size: int) -> Tensor:
        return _times_where_mirrored(rfft(grad, attributes=(dims, scaling)), 2.0, dims[-1], size)


def _resized(x: Meta, dim: int, size: int) -> list[int]:
    return [size if other == dim else own for other, own in enumerate(x.shape, -x.ndim)]


def _times_where_mirrored(half: Tensor, factor: float, dim: int, size: int) -> Tensor:
    """Scale the frequencies that stand for two of the whole spectrum's `size`."""
    frequency = flat_indices(blank_like(half, attributes=((half.shape[dim], *[1] * (-1 - dim)),)))
    return half * choose((frequency > 0) & (2 * frequency < size), factor, 1.0)


class CheckEnvelope(Unary):
    """The summed squares of overlapping windows, once it is seen that they can be divided by."""

    native = reference = staticmethod(lambda x: abs(x) >= 1e-11)

    def emit(self, call: Call, body: Body, *args: int) -> int:
        holds = body.apply(self.formula, args, dtypes.bool)
        body.add(Require(body.convert(holds, dtypes.int64), holds), dtypes.int64)
        return args[0]

    def explain_failure(self, call: Call) -> Callable[[int], Exception]:
        message = "the windows overlap to 0 somewhere, so the signal there is lost. Use a smaller `hop_length`."
        return lambda _: error(RuntimeError, message)

    def vjp_x(self, grad: Tensor) -> Tensor:
        return grad


fft, ifft, rfft, irfft, check_envelope = Fft(), Ifft(), Rfft(), Irfft(), CheckEnvelope()
