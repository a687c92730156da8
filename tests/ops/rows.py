"""The language of the op table. A row is an `Op`; its samples describe tensors, which either library can then make."""

import dataclasses
import functools
import math

import numpy as np
import torch

import fluvial as flow
from fluvial.core import trees
from fluvial.ir import dtypes


@dataclasses.dataclass(frozen=True, slots=True)  # with slots, `trees` takes it for a leaf
class Given:
    """A tensor argument. Unless it names a dtype, it takes the one under test."""

    shape: tuple
    low: float = -3
    high: float = 3
    values: object = None
    dtype: str | None = None
    memory: str | None = None  # a key of MEMORY
    is_constant: bool = False  # never differentiated

    def __repr__(self):
        changed = (f for f in dataclasses.fields(self)[1:] if getattr(self, f.name) is not f.default)
        return f"x{self.shape}" + "".join(f".{field.name}={getattr(self, field.name)}" for field in changed)

    def to(self, dtype):
        return dataclasses.replace(self, dtype=dtype)

    def laid(self, memory):
        return dataclasses.replace(self, memory=memory)

    @property
    def constant(self):
        return dataclasses.replace(self, is_constant=True)

    def array(self, dtype, rng, memory=None):
        dtype = dtypes.named(self.dtype or dtype)
        if self.values is not None:
            drawn = np.array(self.values, float)
            drawn = drawn if dtype.is_floating_point else np.nan_to_num(drawn, posinf=9, neginf=-9)
        elif dtypes.is_inexact(dtype):
            drawn = rng.uniform(self.low, self.high, self.shape)
            drawn = drawn + 1j * rng.uniform(-1, 1, self.shape) if dtype.is_complex else drawn
        elif dtype is flow.bool:
            drawn = rng.integers(self.low > 0, 2, self.shape)
        else:
            low = math.ceil(self.low if dtype.is_signed else max(self.low, 0))
            drawn = rng.integers(low, max(math.ceil(self.high), low + 1), self.shape)
        array = np.asarray(drawn if dtypes.is_inexact(dtype) else np.asarray(drawn, np.int64)).astype(dtype._numpy)
        return MEMORY[self.memory or memory or "contiguous"](array) if array.ndim and array.size else array


MEMORY = {
    "contiguous": lambda array: array,
    "transposed": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, -1)[..., 1::2],
    "channels_last": lambda array: np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1),
    "expanded": lambda array: np.lib.stride_tricks.as_strided(array, strides=(0, *array.strides[1:])),
}


def x(*shape, low=-3, high=3):
    return Given(shape, low, high)


def positive(*shape):
    return Given(shape, 0.5, 3)


def mask(*shape):
    return Given(shape, dtype="bool")


def index(count, *shape):
    """Integers in [0, count)."""
    return Given(shape, 0, count, dtype="int64")


def exactly(values, dtype=None):
    return Given(np.shape(values), values=values, dtype=dtype)


EXTREMES = exactly([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 1e-30, 50.5, -2.5]).constant
WITH_NAN = exactly([[1, math.nan, 3], [2, 2, -math.inf], [math.inf, 0, -1]]).constant


def share(library, array):
    """A tensor of `library` with the strides of `array`."""
    if not array.size:
        return library.empty(array.shape, dtype=getattr(library, array.dtype.name))
    if array.dtype.name == "bfloat16":
        return library.from_numpy(array.view(np.int16)).view(library.bfloat16)
    return library.from_numpy(array)


class call:
    """The arguments of one call."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs
        self.leaves, self.structure = trees.flatten((args, kwargs))
        self.given = [leaf for leaf in self.leaves if isinstance(leaf, Given)]

    def tensors(self, library, dtype="float32", seed=0, memory=None, requires_grad=False):
        """The tensor arguments, in order. The same seed gives the same values in either library."""
        rng = np.random.default_rng(seed)
        made = [share(library, given.array(dtype, rng, memory)) for given in self.given]
        for tensor, given in zip(made, self.given):
            if requires_grad and not given.is_constant and (tensor.is_floating_point() or tensor.is_complex()):
                tensor.requires_grad_()
        return made

    def bind(self, function, library, **more):
        """`function`, as a function of `tensors` alone. Every transform and layout is checked on that."""

        def bound(*tensors):
            remaining = iter(tensors)
            leaves = [next(remaining) if isinstance(leaf, Given) else _constant(library, leaf) for leaf in self.leaves]
            args, kwargs = trees.unflatten(self.structure, leaves)
            return function(*args, **kwargs, **more)

        return bound

    def __repr__(self):
        return f"call{self.args, self.kwargs}"


def _constant(library, value):
    is_named = isinstance(value, flow.dtype | flow.memory_format | flow.layout)
    return getattr(library, repr(value).removeprefix("fluvial.")) if is_named else value


NAMESPACES = "", "F", "Tensor", "extras", "fft", "linalg", "signal.windows", "special"


def namespace(library, name):
    return functools.reduce(getattr, filter(None, name.replace("F", "nn.functional").split(".")), library)


class Op:
    """A row. `name` is "add", "F.linear" or "Tensor.repeat"; a function's method, `name_` and `out=` come with it.

    - `samples` are calls that PyTorch accepts in float32. In other dtypes, what it refuses must be refused alike.
    - `bad` calls raise the type of exception that they raise in PyTorch, and `refused` ones `NotImplementedError`.
    - `is_random` leaves the values uncompared with PyTorch's, and `is_undefined` with anything.
    - `reads_values` marks an op that gives Python values or memory, and so cannot be batched or replayed.
    - `unlike` lists what is not compared with PyTorch: dtypes, "strides", "aliasing" or "tangents".
      docs/differences.md says why.
    """

    def __init__(
        self, name, *samples, bad=(), refused=(), is_random=False, is_undefined=False, reads_values=False, unlike=()
    ):
        self.name, self.samples, self.bad, self.refused = name, samples, bad, refused
        self.is_random, self.is_undefined = is_random or is_undefined, is_undefined
        self.reads_values, self.unlike = reads_values, unlike
        self.owner, _, self.short_name = name.rpartition(".")

    def function(self, library):
        found = getattr(namespace(library, self.owner), self.short_name)
        return found if callable(found) else lambda tensor: getattr(tensor, self.short_name)

    def bound(self, sample, library=flow):
        return sample.bind(self.function(library), library)

    @functools.cached_property
    def in_place_name(self):
        name = f"__i{self.short_name[2:]}" if self.short_name.startswith("__") else f"{self.short_name}_"
        exists = hasattr(flow.Tensor, name) and hasattr(torch.Tensor, name)
        # `normal_` is an op of its own.
        return name if self.owner in ("", "Tensor") and exists and name != "normal_" else None

    def __repr__(self):
        return self.name


class Extra(Op):
    """A row for an op of `fluvial.extras`. `reference` takes its place in PyTorch, in float32, float64 and `dtypes`."""

    def __init__(self, name, reference, *samples, dtypes=(), **options):
        others = {"bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "complex64"} - set(dtypes)
        super().__init__(f"extras.{name}", *samples, unlike=("strides", "aliasing", *others), **options)
        self.reference = reference

    def function(self, library):
        return self.reference if library is torch else super().function(library)


def each(names, *samples, **options):
    """Rows that share their samples."""
    return [Op(name, *samples, **options) for name in names.split()]
