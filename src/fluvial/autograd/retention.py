"""Stores gradients in `grad`: those of leaves, and those that `retain_grad` asks for."""

from __future__ import annotations

import sys
from weakref import ref

from fluvial.autograd.nodes import Leaf, Node
from fluvial.backends.locks import Lock
from fluvial.core.dispatch import fresh, tape
from fluvial.core.level import deeper
from fluvial.core.meta import meta_of
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.primitives.creation import copy_of, order_of

_RETAINER = sys.maxsize  # its key among a node's hooks, which run in the order of their keys
_locked = Lock()


def _holders(tensor: Tensor) -> int:
    return sys.getrefcount(tensor._storage)


_ONE_HOLDER = _holders(fresh(meta_of((), dtypes.bool)))


def _is_unshared(gradient: Tensor) -> bool:
    if gradient._meta.layout is None:
        return _holders(gradient) == _ONE_HOLDER
    is_whole_storage = gradient._inner._storage is gradient._storage and gradient._inner._meta.is_dense
    return is_whole_storage and _holders(gradient) == _ONE_HOLDER + 1 and sys.getrefcount(gradient._inner) == 2


@_locked
def accumulate(owner: Tensor, gradient: Tensor, is_new: bool = False) -> None:
    """Add to `owner.grad`. A first gradient is kept without a copy if it `is_new`, or no other handle shares it."""
    if (gradient.shape, gradient.dtype) != (owner.shape, owner.dtype):
        raise RuntimeError(f"backward: a tensor that was {gradient._meta} in the forward pass is now {owner._meta}.")
    stored = owner.grad
    if stored is None:
        fits = gradient._meta.strides == owner._meta.strides and gradient._meta.is_dense
        fits = fits and not gradient._meta.is_number and (is_new or _is_unshared(gradient))
        owner.grad = gradient if fits else copy_of(gradient, order=order_of(owner._meta))
    elif gradient._node is None and stored._node is None:
        stored += gradient
    else:
        owner.grad = stored + gradient


def laid_out_like(gradient: Tensor, tensor: Tensor) -> Tensor:
    return gradient if tensor._level is None else tensor._level.laid_out_like(gradient, tensor)


def store(leaf: Tensor, gradient: Tensor, is_new: bool = False) -> None:
    """`accumulate` a leaf's gradient from a backward pass, in the leaf's layout, and run its hooks."""
    accumulate(leaf, laid_out_like(gradient, leaf), is_new)
    run_afterwards(leaf._node, leaf)


def run_afterwards(node: Node | None, owner: Tensor) -> None:
    for hook in list(getattr(node, "afterwards", {}).values()):
        hook(owner)


class _Retainer:
    def __init__(self, owner: Tensor) -> None:
        self.owner = ref(owner)

    def __call__(self, gradient: Tensor) -> None:
        owner = self.owner()
        if owner is not None and deeper(owner._level, gradient._level) is owner._level:  # a batch has no place there
            accumulate(owner, gradient.clone())


def retain(tensor: Tensor, node: Node) -> None:
    node.dissolve_if_entangled()
    node.hooks = node.hooks or {}
    node.hooks[_RETAINER] = _Retainer(tensor)


def is_retaining(node: Node | None) -> bool:
    return node is not None and _RETAINER in (node.hooks or ())


def move_ownership(old: Tensor, new: Tensor) -> None:
    """Send to `new` the gradient that would be stored in `old`."""
    node = old._node
    if isinstance(node, Leaf) and node.owner() is old:
        node.owner = ref(new)
    elif node is not None and is_retaining(node):
        retain(new, node)


def _follow_write(old: Node, tensor: Tensor) -> None:
    if old.hooks and old is not tensor._node and old.hooks.pop(_RETAINER, None) and tensor._node is not None:
        retain(tensor, tensor._node)


tape.follow_write = _follow_write
