"""The random stream, and tensors of standard draws from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.generator import Generator, default_generator
from fluvial.core.host import run_time_input
from fluvial.core.meta import checked_sizes
from fluvial.core.promotion import get_default_dtype
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.distributed.randomness import keys_for
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.creation import Options, made, shape_of
from fluvial.ops.forms import with_out
from fluvial.ops.limits import finfo, iinfo
from fluvial.primitives.creation import flat_indices, uniform
from fluvial.primitives.indexing import ensured
from fluvial.primitives.methods.conversion import MemoryFormat

__all__ = [
    "Generator", "default_generator", "get_rng_state", "initial_seed", "manual_seed", "rand", "rand_like", "randint",
    "randint_like", "randn", "randn_like", "randperm", "seed", "set_rng_state",
]  # fmt: skip


def manual_seed(seed: int | float) -> Generator:
    """Seed the default generator, for local and for global tensors.

    >>> flow.rand(1, generator=manual_seed(0)) == flow.rand(1, generator=manual_seed(0))
    tensor([True])
    """
    return default_generator.manual_seed(int(seed) if isinstance(seed, float) else seed)  # such as `time.time()`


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
    """The default generator's state, for local and for global tensors.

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


def next_key(like: Tensor, generator: Generator | None = None) -> tuple[Tensor, Tensor]:
    """The seed and the stream of a new draw for a tensor like `like`."""
    seed, stream = run_time_input(_keys(like, generator))
    for level in state.transforms:
        stream = level.vary_stream(stream)
    return seed, stream


def draw(
    like: Tensor,
    generator: Generator | None = None,
    dtype: DType = dtypes.float32,
    holds: Tensor | None = None,
    complaint: str = "",
) -> Tensor:
    """A float32 or float64 in [0, 1) for each element of `like`, unless `holds` is false for one."""
    seed, stream = next_key(like, generator)
    places = flat_indices(like) if holds is None else ensured(flat_indices(like), holds, RuntimeError, complaint)
    return uniform(seed, stream, places, attributes=(dtype,))


def precision_for(dtype: DType) -> DType:
    if not dtype.is_floating_point:
        raise error(NotImplementedError, f"expected a real floating-point dtype, but got {dtype}. Use `randint`.")
    return dtypes.widened(dtype)


@fused
def standard_uniform(like: Tensor, dtype: DType, generator: Generator | None) -> Tensor:
    if dtype.is_complex:
        real, imaginary = (draw(like, generator, dtypes.real_part(dtype)) for _ in range(2))
        return real + 1j * imaginary
    values = draw(like, generator, precision_for(dtype))
    if values.dtype is not dtype:  # rounding to nearest could give 1
        steps = 2**11 if dtype is dtypes.float16 else 2**8
        values = ((values * steps).floor() / steps).to(dtype)
    return values


@fused
def standard_normal(like: Tensor, dtype: DType, generator: Generator | None, *check: Any) -> Tensor:
    """By the Box-Muller transform."""
    radius, angle = (draw(like, generator, precision_for(dtypes.real_part(dtype)), *check) for _ in range(2))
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
        lambda like, dtype: standard_uniform(like, dtype, generator),
        shape_of(sizes, size),
        get_default_dtype(),
        options,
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
        lambda like, dtype: standard_normal(like, dtype, generator), shape_of(sizes, size), get_default_dtype(), options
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
        lambda like, dtype: standard_uniform(like.detach(), dtype, generator).to(memory_format=memory_format),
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
        lambda like, dtype: standard_normal(like.detach(), dtype, generator).to(memory_format=memory_format),
        input,
        tensor_argument(input).dtype,
        options,
    )


def integer_bounds(dtype: DType) -> tuple[int, int]:
    """The integers between which `dtype` holds every one."""
    if dtype.is_complex:
        raise error(NotImplementedError, f"integers cannot be drawn as {dtype}. Use a real dtype.")
    if dtype.is_floating_point:
        return -(most := round(2 / finfo(dtype).eps)), most
    return (0, 1) if dtype is dtypes.bool else (iinfo(dtype).min, min(iinfo(dtype).max, 2**63 - 1))


def _check_range(low: int, high: int, dtype: DType) -> None:
    least, most = (finfo(dtype).min, finfo(dtype).max) if dtype.is_floating_point else integer_bounds(dtype)
    if low < max(least, -(2**63)) or high - 1 > min(most, 2**63 - 1):
        raise error(RuntimeError, f"{dtype} cannot hold the integers in [{low}, {high}). Use a wider dtype.")


def integers(like: Tensor, dtype: DType, low: int, high: int, generator: Generator | None) -> Tensor:
    def below(count: int) -> Tensor:
        return (draw(like, generator, dtypes.float64) * count).long()

    low, high = checked_sizes((low, high))
    if high <= low:
        raise error(RuntimeError, f"the upper bound must exceed the lower one, but got {low} and {high}.")
    _check_range(low, high, dtype)
    count = high - low
    # One draw has 53 bits, too few to be even over a wide range. Sums and products wrap around as they should.
    if count <= 2**32:
        values = below(count)
    elif count < 2**63:
        values = (below(2**32) * 2**31 + below(2**31)) % count
    else:
        values = below(count >> 32) * 2**32 + below(2**32)
    return (values + low).to(dtype)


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
    shape = checked_sizes([size])
    return made(lambda like, dtype: integers(like, dtype, low, high, generator), shape, dtypes.int64, options)


def randint_like(
    input: Tensor,
    low: Any = 0,
    high: Any = None,
    *,
    generator: Generator | None = None,
    memory_format: MemoryFormat | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint`, like `input`.

    >>> randint_like(flow.ones(2), 1)
    tensor([0., 0.])
    """
    low, high = (0, low) if high is None else (low, high)
    return made(
        lambda like, dtype: integers(like.detach(), dtype, low, high, generator).to(memory_format=memory_format),
        input,
        tensor_argument(input).dtype,
        options,
    )


@with_out
def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers in [0, n), in random order.

    >>> sorted(randperm(3).tolist())
    [0, 1, 2]
    """

    def shuffled(like: Tensor, dtype: DType) -> Tensor:
        if n - 1 > integer_bounds(dtype)[1]:
            raise error(RuntimeError, f"{dtype} cannot hold all the integers below {n}. Use a wider dtype.")
        return draw(like, generator, dtypes.float64).argsort().to(dtype)

    return made(shuffled, checked_sizes([[n]]), dtypes.int64, options)
