"""Random tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from fluvial.autograd.static import fused
from fluvial.backends.numpy import philox
from fluvial.core.errors import error
from fluvial.core.generator import Generator, default_generator
from fluvial.core.host import run_time_input
from fluvial.core.meta import checked_sizes
from fluvial.core.promotion import get_default_dtype
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.distributed.randomness import keys_for
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.arrays.shapes import cat
from fluvial.ops.creation import Options, made, shape_of
from fluvial.ops.forms import op, with_out
from fluvial.ops.limits import finfo, iinfo
from fluvial.primitives.creation import flat_indices, uniform
from fluvial.primitives.methods.conversion import MemoryFormat
from fluvial.primitives.mutation import write

__all__ = [
    "Generator", "bernoulli", "default_generator", "get_rng_state", "initial_seed", "manual_seed", "multinomial",
    "rand", "rand_like", "randint", "randn", "randn_like", "randperm", "seed", "set_rng_state",
]  # fmt: skip


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, for local and for global tensors.

    >>> flow.rand(1, generator=manual_seed(0)) == flow.rand(1, generator=manual_seed(0))
    tensor([True])
    """
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Seed the default generator from the operating system's entropy.

    >>> seed() == initial_seed()
    True
    """
    return default_generator.seed()


def initial_seed() -> int:
    """The default generator's seed.

    >>> _ = manual_seed(3)
    >>> initial_seed()
    3
    """
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state.

    >>> get_rng_state().dtype
    fluvial.uint8
    """
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Put the default generator back to a state.

    >>> before, first = get_rng_state(), rand(1)
    >>> set_rng_state(before)
    >>> rand(1) == first
    tensor([True])
    """
    default_generator.set_state(new_state)


def _keys(like: Tensor, generator: Generator | None) -> Callable[[], np.ndarray]:
    if generator is not None and not isinstance(generator, Generator):
        raise error(TypeError, f"`generator` must be a fluvial.Generator, but got {type(generator).__name__}.")
    return keys_for(like, generator or default_generator)


def draw(like: Tensor, generator: Generator | None = None, dtype: DType = dtypes.float32) -> Tensor:
    """A float32 or float64 in [0, 1) for each element of `like`."""
    seed, stream = run_time_input(_keys(like, generator))
    for level in state.transforms:
        stream = level.vary_stream(stream)
    return uniform(seed, stream, flat_indices(like), attributes=(dtype,))


def _precision_for(dtype: DType) -> DType:
    if not dtype.is_floating_point:
        raise error(NotImplementedError, f"expected a real floating-point dtype, but got {dtype}. Use `randint`.")
    return dtypes.widened(dtype)


@fused
def _uniform(like: Tensor, dtype: DType, generator: Generator | None) -> Tensor:
    if dtype.is_complex:
        real, imaginary = (draw(like, generator, dtypes.real_part(dtype)) for _ in range(2))
        return real + 1j * imaginary
    values = draw(like, generator, _precision_for(dtype))
    if values.dtype is not dtype:  # rounding to nearest could give 1
        steps = 2**11 if dtype is dtypes.float16 else 2**8
        values = ((values * steps).floor() / steps).to(dtype)
    return values


@fused
def _normal(like: Tensor, dtype: DType, generator: Generator | None) -> Tensor:
    """By the Box-Muller transform."""
    radius, angle = (draw(like, generator, _precision_for(dtypes.real_part(dtype))) for _ in range(2))
    if dtype.is_complex:
        return (-(1 - radius).log()).sqrt() * (2j * math.pi * angle).exp()
    return ((-2 * (1 - radius).log()).sqrt() * (2 * math.pi * angle).cos()).to(dtype)


@with_out
def rand(
    *sizes: Any, size: Sequence[int] | None = None, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Numbers drawn uniformly from [0, 1).

    >>> (rand(9) < 1).all()
    tensor(True)
    """
    return made(
        lambda like, dtype: _uniform(like, dtype, generator), shape_of(sizes, size), get_default_dtype(), options
    )


@with_out
def randn(
    *sizes: Any, size: Sequence[int] | None = None, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Numbers drawn from the standard normal distribution.

    >>> randn(2, 3).shape
    fluvial.Size([2, 3])
    """
    return made(
        lambda like, dtype: _normal(like, dtype, generator), shape_of(sizes, size), get_default_dtype(), options
    )


def rand_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    memory_format: MemoryFormat | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`rand`, like `input`.

    >>> rand_like(flow.ones(2)).shape
    fluvial.Size([2])
    """
    return made(
        lambda like, dtype: _uniform(like.detach(), dtype, generator).to(memory_format=memory_format),
        input,
        tensor_argument(input).dtype,
        options,
    )


def randn_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    memory_format: MemoryFormat | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randn`, like `input`.

    >>> randn_like(flow.ones(2)).shape
    fluvial.Size([2])
    """
    return made(
        lambda like, dtype: _normal(like.detach(), dtype, generator).to(memory_format=memory_format),
        input,
        tensor_argument(input).dtype,
        options,
    )


@with_out
def randint(
    low: Any = 0,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Integers drawn uniformly from [low, high). As in `range`, `low` may be left out.

    >>> randint(1, (2,))
    tensor([0, 0])
    """
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    if not isinstance(size, tuple | list):
        raise error(TypeError, f"expected a size, such as (2, 3), but got {size!r}.")
    low, high = checked_sizes((low, high))
    if not 0 < high - low < 2**63:
        raise error(RuntimeError, f"`high` must exceed `low`, by less than 2**63, but got {low} and {high}.")

    def integers(like: Tensor, dtype: DType) -> Tensor:
        def below(count: int) -> Tensor:
            return (draw(like, generator, dtypes.float64) * count).long()

        _check_range(low, high, dtype)
        # One draw has 53 bits, too few to be even over a wide range.
        values = below(high - low) if high - low <= 2**32 else (below(2**32) * 2**31 + below(2**31)) % (high - low)
        return (values + low).to(dtype)

    return made(integers, checked_sizes([size]), dtypes.int64, options)


def _check_range(low: int, high: int, dtype: DType) -> None:
    limits = finfo(dtype) if dtypes.is_inexact(dtype) else None if dtype is dtypes.bool else iinfo(dtype)
    least, most = (0, 1) if limits is None else (limits.min, limits.max)
    if low < least or high - 1 > most:
        raise error(RuntimeError, f"{dtype} cannot hold the integers in [{low}, {high}). Use a wider dtype.")


@with_out
def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers in [0, n), in random order.

    >>> sorted(randperm(3).tolist())
    [0, 1, 2]
    """
    if state.transforms or options.get("placement") is not None:
        raise error(
            NotImplementedError, "a permutation cannot be drawn under a transform or with a placement. Draw it outside."
        )

    def shuffled(like: Tensor, dtype: DType) -> Tensor:
        def order() -> np.ndarray:
            seed, stream = next_key()
            high, low = (
                philox.random_word(seed, stream, np.arange(half, 2 * n, 2)).astype(np.uint64) for half in (0, 1)
            )
            return np.argsort(high << 32 | low, kind="stable")

        _check_range(0, n, dtype)
        next_key = _keys(like, generator)
        return run_time_input(order).to(like.device, dtype, copy=True)

    return made(shuffled, checked_sizes([[n]]), dtypes.int64, options)


def _require(holds: Tensor, complaint: str) -> None:
    """Check data, where it can be read."""
    can_read = not state.transforms and not holds.is_meta and not (state.recorder and state.recorder.is_static)
    if can_read and not holds.all():
        raise error(RuntimeError, complaint)


@op
def bernoulli(input: Tensor, p: Tensor | float | None = None, *, generator: Generator | None = None) -> Tensor:
    """1 with the probability in `input`, or with `p` if that is given, and otherwise 0.

    >>> bernoulli(flow.tensor([0.0, 1.0]))
    tensor([0., 1.])
    """
    tensor_argument(input)
    p = input if p is None else p
    if isinstance(p, Tensor):
        _require((p >= 0) & (p <= 1), "probabilities must lie in [0, 1].")
    elif not 0 <= p <= 1:
        raise error(RuntimeError, f"`p` must lie in [0, 1], but got {p}.")
    precision = _precision_for(p.dtype) if isinstance(p, Tensor) else dtypes.float32
    return (draw(input, generator, precision) < p).to(input.dtype).contiguous()


@method
def bernoulli_(input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with 1 with probability `p`, and otherwise with 0."""
    return write(input, bernoulli(input, p, generator=generator))


@op
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices drawn in proportion to the weights in each row of `input`.

    >>> multinomial(flow.tensor([0.0, 3.0]), 1)
    tensor([1])
    """
    if (
        tensor_argument(input).ndim not in (1, 2)
        or not input.is_floating_point()
        or checked_sizes([num_samples])[0] <= 0
    ):
        raise error(RuntimeError, f"cannot draw {num_samples} samples from {input._meta}: pass rows of float weights.")
    if num_samples > input.shape[-1] and not (replacement and input.shape[-1]):
        raise error(RuntimeError, f"cannot draw {num_samples} samples from {input.shape[-1]} categories.")
    weights = input.detach().double()
    _require(
        ((weights >= 0) & weights.isfinite()).all(-1) & (weights > 0).any(-1),
        "weights must be finite, not negative, and not all 0.",
    )
    # Of exponential clocks that tick at these rates, each is first in proportion to its rate.
    if replacement:
        return _ticks(weights.unsqueeze(-2).expand(*input.shape[:-1], num_samples, -1), generator).argmin(-1)
    times = _ticks(weights, generator)
    picks = [times.argmin(-1, keepdim=True)]
    while len(picks) < num_samples:
        times = times.scatter(-1, picks[-1], math.inf)
        picks.append(times.argmin(-1, keepdim=True))
    return cat(picks, -1)


def _ticks(rates: Tensor, generator: Generator | None) -> Tensor:
    return (-(-draw(rates, generator, dtypes.float64)).log1p() / rates).where(rates > 0, finfo(rates.dtype).max)


@method
def uniform_(input: Tensor, start: float = 0, /, to: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with numbers drawn uniformly from [start, to)."""
    if not start <= to:
        raise error(RuntimeError, f"the range [{start}, {to}) is empty. Swap its ends.")
    corner = complex(start, start) if input.dtype.is_complex else start
    return write(input, _uniform(input.detach(), input.dtype, generator) * (to - start) + corner)


@method
def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with numbers drawn from a normal distribution."""
    if not std >= 0:
        raise error(RuntimeError, f"std cannot be negative, but got {std}.")
    return write(input, _normal(input.detach(), input.dtype, generator) * std + mean)
