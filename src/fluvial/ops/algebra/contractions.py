"""Sums of products over named dimensions: `einsum` and its kin. Each contraction of two tensors is one `matmul`."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from fluvial.core.errors import error
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops.arguments import check_tensors, integer, integers
from fluvial.ops.forms import op, with_out
from fluvial.primitives.matmul import product

__all__ = ["einsum", "inner", "tensordot"]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_BROADCAST = 0x100  # the dimensions under an ellipsis are labelled by the characters after this one, from the back
Shapes = tuple[tuple[int, ...], ...]


class _Term(NamedTuple):
    """A tensor, with a character for each of its dimensions."""

    tensor: Tensor
    labels: str

    def sizes(self, labels: Sequence[str]) -> list[int]:
        return [self.tensor._meta.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Sequence[str]) -> Tensor:
        order = [self.labels.index(label) for label in labels]
        return self.tensor if order == sorted(order) else self.tensor.permute(order)

    def spread(self, labels: Sequence[str]) -> Tensor:
        """`arranged`, with a dimension of size 1 for each label that it lacks."""
        x = self.arranged([label for label in labels if label in self.labels])
        sizes = iter(x._meta.shape)
        return _reshaped(x, [next(sizes) if label in self.labels else 1 for label in labels])

    def without(self, labels: Sequence[str]) -> str:
        return "".join([label for label in self.labels if label not in labels])


def _reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if x._meta.shape == tuple(shape) else x.reshape(shape)


def _spelled_out(subscripts: str, broadcast: int) -> str:
    """`subscripts`, with a label for each of the `broadcast` dimensions that its ellipsis stands for."""
    before, ellipsis, after = subscripts.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise error(RuntimeError, f"subscripts are letters and at most one '...', but got {subscripts!r}.")
    return before + "".join(chr(_BROADCAST + dim) for dim in range(broadcast, 0, -1) if ellipsis) + after


@functools.lru_cache(1024)
def _parsed(equation: str, shapes: Shapes) -> tuple[list[str], str, dict[str, int]]:
    """The labels of the operands and of the result, and each label's size."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    written = left.split(",")
    if len(written) != len(shapes):
        raise error(RuntimeError, f"{equation!r} has subscripts for {len(written)} operands, but got {len(shapes)}.")
    counts = [len(shape) - len(subscripts.replace("...", "")) for subscripts, shape in zip(written, shapes)]
    inputs = list(map(_spelled_out, written, counts))
    sizes: dict[str, int] = {}
    for subscripts, labels, shape in zip(written, inputs, shapes):
        if len(labels) != len(shape) or any(size != shape[labels.index(label)] for label, size in zip(labels, shape)):
            raise error(RuntimeError, f"the subscripts {subscripts!r} do not fit an operand of shape {list(shape)}.")
        for label, size in zip(labels, shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = label if label in _LETTERS else "..."
                raise error(RuntimeError, f"{name!r} has the sizes {sizes[label]} and {size}, which do not broadcast.")
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if left.count(letter) == 1)
    output = _spelled_out(right, max(counts))
    if len(set(output) & set(sizes)) != len(output):
        raise error(RuntimeError, f"each subscript of the result must appear once, and in an operand: {equation!r}.")
    return inputs, output, sizes


@functools.lru_cache(1024)
def _cheapest_order(inputs: tuple[str, ...], output: str, shapes: Shapes) -> Sequence[Sequence[int]]:
    """The positions of the terms to contract at each step. Their result goes to the end of the list."""
    import opt_einsum

    return opt_einsum.contract_path(f"{','.join(inputs)}->{output}", *shapes, shapes=True)[0]


def _simplified(term: _Term, kept: str, sizes: dict[str, int]) -> _Term:
    """`term` with each label once, and without the dimensions that only broadcast."""
    x, labels = term
    while len(set(labels)) < len(labels):
        label = max(labels, key=labels.count)
        first, second = labels.index(label), labels.rindex(label)
        x = x.diagonal(0, first, second)
        labels = labels[:first] + labels[first + 1 : second] + labels[second + 1 :] + label
    idle = [one for one, size in zip(labels, x._meta.shape) if size == 1 and (sizes[one] != 1 or one not in kept)]
    term = _Term(x, labels)
    return _Term(x.squeeze([*map(labels.index, idle)]), term.without(idle)) if idle else term


def _summed(term: _Term, kept: str) -> _Term:
    dropped = term.without(kept)
    if not dropped:
        return term
    dtype = term.tensor.dtype if term.tensor.is_floating_point() else None  # autocast would make it float32
    return _Term(term.tensor.sum([*map(term.labels.index, dropped)], dtype=dtype), term.without(dropped))


def _contracted(a: _Term, b: _Term, kept: str) -> _Term:
    """The product of two terms, summed over all labels but the `kept`, whose order the result's memory follows."""
    a, b = _summed(a, kept + b.labels), _summed(b, kept + a.labels)
    labels = [label for label in dict.fromkeys(kept) if label in a.labels or label in b.labels]
    if not a.without(kept):
        return _Term(a.spread(labels) * b.spread(labels), "".join(labels))
    batch = [label for label in labels if label in a.labels and label in b.labels]
    rows, columns = ([label for label in labels if label not in other.labels] for other in (b, a))
    if rows and columns and labels.index(columns[-1]) < labels.index(rows[0]):
        a, b, rows, columns = b, a, columns, rows
    # Nested as in the larger operand's memory, the summed dimensions merge there without a copy.
    larger = a if a.tensor._meta.numel >= b.tensor._meta.numel else b
    summed = sorted(a.without(kept), key=lambda label: -larger.tensor._meta.strides[larger.labels.index(label)])
    count, height, width, depth = a.sizes(batch), a.sizes(rows), b.sizes(columns), math.prod(a.sizes(summed))
    left = _reshaped(a.arranged(batch + rows + summed), [*count, math.prod(height), depth])
    right = _reshaped(b.arranged(batch + summed + columns), [*count, depth, math.prod(width)])
    return _Term(_reshaped(left @ right, count + height + width), "".join(batch + rows + columns))


def _subscripts_of(sublist: Any) -> str:
    if not isinstance(sublist, list | tuple):
        raise error(
            TypeError, f"expected an equation, or a list of subscripts after each operand, but got {sublist!r}."
        )
    if any(item is not ... and not 0 <= integer(item, "subscript") < len(_LETTERS) for item in sublist):
        raise error(ValueError, f"subscripts must be in [0, {len(_LETTERS)}) or `...`, but got {sublist}.")
    return "".join("..." if item is ... else _LETTERS[item] for item in sublist)


def _equation_and_operands(args: Sequence[Any]) -> tuple[str, Sequence[Tensor]]:
    if len(args) < 2:
        raise error(ValueError, "expected an equation and an operand, or an operand and its list of subscripts.")
    if isinstance(args[0], str):
        return args[0], args[1] if len(args) == 2 and isinstance(args[1], list | tuple) else args[1:]
    equation = ",".join(map(_subscripts_of, args[1::2]))
    return (f"{equation}->{_subscripts_of(args[-1])}", args[:-1:2]) if len(args) % 2 else (equation, args[::2])


def einsum(*args: Any) -> Tensor:
    """Multiply operands whose dimensions an equation names, and sum over the names that its result lacks.

    Without `->`, the result has the names that appear once, in alphabetical order. A name that repeats within an
    operand takes a diagonal, and `...` stands for any number of dimensions, which broadcast. Three or more operands are
    contracted in a cheap order. In place of the equation, a list of integers may follow each operand.

    >>> x = flow.arange(4).view(2, 2)
    >>> einsum("ij,j->i", x, x[0]), einsum("ii", x), einsum(x, [0, 1], [1])
    (tensor([1, 3]), tensor(3), tensor([2, 4]))
    """
    equation, operands = _equation_and_operands(args)
    check_tensors(operands)
    inputs, output, sizes = _parsed(equation, tuple([x._meta.shape for x in operands]))
    kept = output if len(operands) > 1 else inputs[0]  # a lone operand is summed even over size 1, which widens ints
    terms = [_simplified(_Term(*pair), kept, sizes) for pair in zip(operands, inputs)]
    order: Sequence[Sequence[int]] = [range(len(terms))]
    if len(terms) > 2:
        order = _cheapest_order(tuple(x.labels for x in terms), output, tuple(x.tensor._meta.shape for x in terms))
    for places in order:
        result, *others = [terms.pop(place) for place in sorted(places, reverse=True)][::-1]
        while others:
            other = others.pop(0)
            result = _contracted(result, other, output + "".join([x.labels for x in others + terms]))
        terms.append(result)
    result = _summed(terms[0], output)
    return result.tensor.permute([*map(result.labels.index, output)]) if len(operands) == 1 else result.arranged(output)


def _paired_dims(dims: Any, a: Tensor, b: Tensor) -> list[list[int]]:
    dims = (dims.item() if dims.numel() == 1 else dims.tolist()) if isinstance(dims, Tensor) else dims
    if not isinstance(dims, tuple | list):
        if not 0 <= integer(dims, "dims") <= min(a.ndim, b.ndim):
            raise error(RuntimeError, f"`dims` must be in [0, {min(a.ndim, b.ndim)}], but got {dims}.")
        dims = list(range(-dims, 0)), list(range(dims))
    if len(dims) != 2:
        raise error(ValueError, f"`dims` must be a count, or a list of dimensions for each operand, but got {dims}.")
    pair = [[checked_dim(dim, x.ndim) for dim in integers(own, "dims")] for own, x in zip(dims, (a, b))]
    if any(len(own) != len(pair[0]) or len(set(own)) < len(own) or len(own) > x.ndim for own, x in zip(pair, (a, b))):
        raise error(RuntimeError, f"`dims` must name equally many dimensions of each operand, each once: {dims}.")
    return pair


@with_out
def tensordot(a: Tensor, b: Tensor, dims: int | Tensor | Sequence[int | Sequence[int]] = 2) -> Tensor:
    """Contract the last `dims` dimensions of `a` with the first of `b`, or those in two lists with each other.

    >>> tensordot(flow.ones(2, 3, 4), flow.ones(4, 5, 3), ([1, 2], [2, 0])).shape
    fluvial.Size([2, 5])
    """
    tensor_argument(a)
    tensor_argument(b)
    of_a, of_b = _paired_dims(dims, a, b)
    for one, other in zip(of_a, of_b):
        if a.shape[one] != b.shape[other]:
            if 1 not in (a.shape[one], b.shape[other]):
                sizes = f"{list(a.shape)} and {list(b.shape)}"
                raise error(RuntimeError, f"dimensions {one} and {other} of {sizes} must have one size.")
            a, b = a.sum(one, keepdim=True, dtype=a.dtype), b.sum(other, keepdim=True, dtype=b.dtype)
    rows, columns = ([dim for dim in range(x.ndim) if dim not in own] for x, own in ((a, of_a), (b, of_b)))
    height, width, depth = [a.shape[d] for d in rows], [b.shape[d] for d in columns], [a.shape[d] for d in of_a]
    left = a.permute(rows + of_a).reshape(math.prod(height), math.prod(depth))
    right = b.permute(of_b + columns).reshape(math.prod(depth), math.prod(width))
    return (left @ right if rows or columns else product(left, right)).reshape(height + width)


@op
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The dot product of each vector along the last dimension of `input` with each of `other`.

    >>> inner(flow.ones(2, 3), flow.ones(4, 3)).shape
    fluvial.Size([2, 4])
    """
    if not tensor_argument(input).ndim * tensor_argument(other).ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise error(RuntimeError, f"shapes {list(input.shape)} and {list(other.shape)} must end in one size.")
    return tensordot(input, other, (-1, -1))
