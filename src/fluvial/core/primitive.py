"""Primitives, and calls of them on operands of known metadata."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from fluvial.backends.executable import Executable
from fluvial.backends.timeline import Label as StepLabel
from fluvial.core.caches import PlanCache, charge_for
from fluvial.core.device import CPU, META, backend_of
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.ir.steps import Operand, Step

if TYPE_CHECKING:
    from fluvial.core.tensor import Tensor

_CALLS_KEPT = 2048
Label: TypeAlias = Hashable


class Labels(NamedTuple):
    """A name for each dimension of each operand and result, as in einsum. None marks one that must stay whole.

    The op can run on matching pieces of all the dimensions that share a label. If the results lack that label, it has
    to be among `summed`, and the pieces' results then add up to the whole; or among `folded`, and the op's `fold`
    combines them.
    """

    operands: Sequence[Sequence[Label]]
    results: Sequence[Sequence[Label]]
    summed: Sequence[Label] = ()
    folded: Sequence[Label] = ()


class Piece(NamedTuple):
    """Where one rank's part of a tensor lies within the whole."""

    start: tuple[int, ...]
    shape: tuple[int, ...]


class Primitive:
    """One op's facts and rules. A subclass defines:

    - `infer(*metas, **attributes)`, which checks a call and gives its results' metas. Its positional parameters name
      the operands, and its keyword-only ones the attributes. Dimensions in attributes count from the back, so that
      more dimensions in front change nothing: that is the `vmap` rule.
    - `lower(backend, *results, *operands, **attributes)`, which plans its kernels.
    - `vjp_<operand>(grad, ...)` for each differentiable operand, or one `vjp` that returns all gradients. A rule names
      what it needs: operands, results, attributes, the `call`, or which gradients it `needs`. Only those are
      kept alive. It is written for real numbers, and the tape sums away broadcasting.
    - `labels(call)` and `linear_in`, from which its layouts across ranks follow.
    """

    infer: Callable[..., Any]
    lower: Callable[..., list[Step]]

    operand_names: tuple[str, ...] = ()
    result_names: tuple[str, ...] = ("out",)
    # Each group names operands in which the op is jointly linear, so that they may stay partial sums.
    linear_in: tuple[tuple[str, ...], ...] = ()
    # Operands of which only the metadata matters.
    unread: tuple[str, ...] = ()
    is_view = changes_device = False
    # An effect, such as communication, is never dropped, merged or reordered.
    is_effect = False
    # The tape extends a holomorphic op's rules to complex numbers by conjugating around them.
    is_holomorphic = True
    # The rule of an op with several results gets a list of gradients, with zeros for the missing ones or else None.
    fills_missing_gradients = True
    # An op with no rules of its own gives a formula, which runs in its place whenever it is differentiated.
    decompose: Callable[..., Any] | None = None

    def __init__(self) -> None:
        self.name = type(self).__name__
        self.calls = PlanCache(_CALLS_KEPT)
        parameters = inspect.signature(self.infer).parameters.values()
        self.attribute_names = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        self.operand_names = self.operand_names or tuple(p.name for p in parameters if p.kind < p.VAR_POSITIONAL)
        self.has_several_results = self.result_names != Primitive.result_names
        self.is_differentiable = any(name.startswith("vjp") for name in dir(self))

    def plan(self, call: Call, results: Sequence[Operand], operands: Sequence[Operand]) -> list[Step]:
        return self.lower(backend_of(call.device), *results, *operands, **call.named)

    def skips(self, call: Call) -> Sequence[int]:
        """For a view, how many bytes further on than the operand each result starts."""
        return (0,)

    def labels(self, call: Call) -> Labels:
        """By default nothing can be split."""
        return Labels([(None,) * meta.ndim for meta in call.operands], [(None,) * meta.ndim for meta in call.results])

    def linear_groups(self, call: Call) -> list[set[int]]:
        """`linear_in`, as the positions of this call's operands."""
        names = self.operand_names[: len(call.operands)]
        return [{names.index(name) for name in group if name in names} for group in self.linear_in]

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        """The `vmap` rule. Batched operands, and the results, have the batch as their first dimension."""
        whole = [x if is_batched else x.expand(size, *x.shape) for x, is_batched in zip(operands, batched)]
        return self(*whole, attributes=call.attributes)

    def on_pieces(self, call: Call, operands: Sequence[Tensor], pieces: Sequence[Piece]) -> Any:
        """Run on one rank's pieces of global operands. `pieces` tells where those lie, and then where the results do.

        Ops whose attributes hold sizes or positions adjust them.
        """
        return self(*operands, attributes=call.attributes)

    def fold(self, stacked: Tensor) -> Tensor:
        """Combine the ranks' results, which are stacked along a new first dimension."""
        raise NotImplementedError

    def multiplications(self, call: Call) -> int:
        """For an op that does far more arithmetic than it has elements, how much. Automatic layouts share it out."""
        return 0

    def call(self, key: tuple[Any, ...]) -> Call:
        """`key` is the attributes, followed by each operand's meta."""
        return self.calls.get(key) or self.calls.remember(key, Call(self, key[1:], key[0]))

    if TYPE_CHECKING:
        # Bound by `dispatch`.
        def __call__(self, *operands: Tensor, attributes: tuple[Any, ...] = ()) -> Any: ...

    def __repr__(self) -> str:
        return self.name


class Call:
    """A primitive with its attributes and its operands' metas: checked once, planned once, then run many times."""

    __slots__ = (
        "attributes", "device", "execute", "has_values", "memo", "named", "operands", "primitive", "result", "results",
        "skips", "tape_rules",
    )  # fmt: skip

    def __init__(self, primitive: Primitive, operands: tuple[Meta, ...], attributes: tuple[Any, ...]) -> None:
        self.primitive, self.operands, self.attributes = primitive, operands, attributes
        self.named = dict(zip(primitive.attribute_names, attributes, strict=True))
        devices = {meta.device for meta in operands if meta.ndim or meta.device is not CPU}
        if len(devices) > 1:
            names = " and ".join(sorted(map(str, devices)))
            raise error(RuntimeError, f"expected all tensors on one device, but found {names}. Move one with `to`.")
        inferred = primitive.infer(*operands, **self.named)
        self.results: tuple[Meta, ...] = inferred if type(inferred) is tuple else (inferred,)
        # Where it runs. The CPU's 0-d tensors may join those of another device, which the results are then on.
        self.device = next((meta.device for meta in operands + self.results if meta.device is not CPU), CPU)
        if self.device is not CPU and not (primitive.is_effect or primitive.changes_device):
            self.results = tuple(meta.on(self.device) if meta.device is CPU else meta for meta in self.results)
        self.result: Meta = self.results[0]
        self.skips = primitive.skips(self)
        self.has_values = self.device is not META
        self.execute: Executable = self._plan_and_execute  # takes the operands' buffers, then the results'
        self.tape_rules: dict[int, Any] = {}
        self.memo: dict[Hashable, Any] = {}  # for what other stages work out about this call

    def _plan_and_execute(self, *buffers: Any) -> None:
        arrays = [meta.operand(number) for number, meta in enumerate(self.operands + self.results)]
        count = len(self.operands)
        steps = self.primitive.plan(self, arrays[count:], arrays[:count])
        charge_for(steps)
        self.execute = backend_of(self.device).link(steps, len(arrays), [label_of([self])])
        self.execute(*buffers)

    def __repr__(self) -> str:
        arguments = [*map(repr, self.operands), *(f"{name}={value}" for name, value in self.named.items())]
        return f"{self.primitive.name}({', '.join(arguments)})"


def read_operands(call: Call) -> list[int]:
    if "reads" not in call.memo:
        unread = [call.primitive.operand_names.index(name) for name in call.primitive.unread]
        call.memo["reads"] = [number for number in range(len(call.operands)) if number not in unread]
    return call.memo["reads"]


def label_of(calls: Sequence[Call]) -> StepLabel:
    """What a profile shows for the kernels that make these calls."""
    return StepLabel(tuple([call.primitive.name for call in calls]), tuple([meta.shape for meta in calls[0].operands]))
