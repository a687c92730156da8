"""The attributes and methods of `Tensor` that concern the tape."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import Any, Self

from fluvial.autograd import gradients
from fluvial.autograd.nodes import Hook, Leaf, Node
from fluvial.autograd.retention import is_retaining, retain
from fluvial.core.dispatch import refresh
from fluvial.core.state import forbid_replay, state
from fluvial.core.tensor import Tensor, alias, method
from fluvial.ir import dtypes

_hook_keys = itertools.count()


class RemovableHandle:
    """Removes a hook, on `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self._hooks, self.id = hooks, next(_hook_keys)
        hooks[self.id] = hook

    def remove(self) -> None:
        self._hooks.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def requires_grad(tensor: Tensor) -> bool:
    """Whether the tape follows this tensor."""
    return refresh(tensor)._node is not None


@method
def requires_grad_(tensor: Tensor, requires_grad: bool = True) -> Tensor:
    """Make the tape follow this leaf, or stop it."""
    if not isinstance(requires_grad, bool):
        raise TypeError(f"requires_grad_: expected True or False, but got {requires_grad!r}.")
    node = refresh(tensor)._node
    if requires_grad and node is None:
        if not dtypes.is_inexact(tensor.dtype):
            raise RuntimeError(f"only tensors of floating point or complex dtype can require grad, not {tensor.dtype}.")
        tensor._node, tensor._view = vars(tensor).pop("_idle_leaf", None) or Leaf(tensor), None
        if tensor._level is not None and tensor._level.joins_outer_tape:
            tensor._inner._node = tensor._node
    elif not requires_grad and node is not None:
        if not node.is_leaf:
            raise RuntimeError("only a leaf's requires_grad can be changed. Use `detach()` to leave the graph.")
        if node.hooks:  # they outlast a spell without grad
            vars(tensor)["_idle_leaf"] = node
        tensor._node, tensor._view = None, None
    return tensor


def grad_fn(tensor: Tensor) -> Node | None:
    """The node that made this tensor, or None for a leaf."""
    node = refresh(tensor)._node
    return None if node is None or node.is_leaf else node


def is_leaf(tensor: Tensor) -> bool:
    """Whether the tensor has no `grad_fn`. Only such tensors get a `grad`, unless `retain_grad` is called."""
    return grad_fn(tensor) is None


def _get_grad(tensor: Tensor) -> Tensor | None:
    """The gradient that `backward` has accumulated."""
    if state.recorder is not None:
        if state.postponed:
            raise RuntimeError(
                "grad: in a pipeline, the backward pass runs after `build` has returned, so `build` cannot use its"
                " gradients. To clip them, put `clip_grad_max_norm` in the optimizer's parameter group."
            )
        state.recorder.note_gradient(tensor)
    return tensor._grad


def _set_grad(tensor: Tensor, grad: Tensor | None = None) -> None:
    if grad is not None and (not isinstance(grad, Tensor) or grad._meta is not tensor._meta or tensor._level):
        if not isinstance(grad, Tensor):
            raise TypeError(f"grad: expected a tensor or None, but got {type(grad).__name__}.")
        if (grad.shape, grad.dtype, grad.device) != (tensor.shape, tensor.dtype, tensor.device):
            raise RuntimeError(f"grad: cannot assign {grad._meta} as the gradient of {tensor._meta}. They must match.")
        if grad.is_global != tensor.is_global:
            raise RuntimeError(
                "grad: of the tensor and its gradient, only one is global. Use `to_global` or `to_local`."
            )
        if tensor._level is not None:
            grad = tensor._level.laid_out_like(grad, tensor)
    _get_grad(tensor)
    tensor._grad = grad


def _set_data(tensor: Tensor, data: Tensor) -> None:
    if not isinstance(data, Tensor):
        raise TypeError(f"data: expected a tensor, but got {type(data).__name__}.")
    if refresh(tensor)._node is not None and not dtypes.is_inexact(data.dtype):
        raise RuntimeError(f"data: a tensor that requires grad must be floating point or complex, not {data.dtype}.")
    forbid_replay()
    alias(data.detach(), tensor._node, into=tensor)


@method
def is_inference(input: Tensor) -> bool:
    """False, since the tensors that `inference_mode` makes are ordinary ones."""
    return False


def _base(tensor: Tensor) -> Tensor | None:
    view = tensor._view
    return view.base if view is not None and view.path is not None and view.is_attached(tensor) else None


def _version(tensor: Tensor) -> int:
    return tensor._storage.version


method(property(requires_grad, requires_grad_), "requires_grad")  # type: ignore[arg-type]
method(property(grad_fn), "grad_fn")
method(property(_base), "_base")
method(property(is_leaf), "is_leaf")
method(property(_get_grad, _set_grad, _set_grad), "grad")
method(
    property(Tensor.detach, _set_data, doc="The tensor outside the tape. Assigning to it rebinds the tensor."), "data"
)
method(property(_version), "_version")


@method
def detach_(tensor: Tensor) -> Tensor:
    """Take this tensor off the tape."""
    view = refresh(tensor)._view
    # An op's result may be a view of its own temporary, which nobody else holds.
    if view is not None and view.path and sys.getrefcount(view.base) > 2:
        raise RuntimeError("detach_: a view cannot be detached in place. Use `detach()`.")
    if tensor._level is not None and tensor._level.depth:  # every tape, and any tangent
        return alias(tensor.detach(), into=tensor)
    tensor._node = tensor._view = None
    return tensor


@method
def backward(
    tensor: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: gradients.Tensors | None = None,
) -> None:
    """Add this tensor's gradients to the `grad` of the leaves that it depends on."""
    gradients.backward(tensor, gradient, retain_graph, create_graph, inputs=inputs)


@method
def register_hook(tensor: Tensor, hook: Hook) -> RemovableHandle:
    """Call `hook` with this tensor's gradient, whenever that is computed. It may return another to use instead."""
    node = refresh(tensor)._node
    if node is None:
        raise RuntimeError("register_hook: the tensor does not require grad, so it gets no gradient.")
    forbid_replay()
    node.dissolve_if_entangled()
    if tensor._level is not None and tensor._level.depth:
        tensor._level.is_followed = True  # the hook may use anything
    node.hooks = node.hooks or {}
    return RemovableHandle(node.hooks, hook)


@method
def register_post_accumulate_grad_hook(tensor: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    """Call `hook` with this leaf, whenever `backward` has updated its `grad`."""
    if not isinstance(refresh(tensor)._node, Leaf):
        raise RuntimeError("register_post_accumulate_grad_hook: the tensor is not a leaf that requires grad.")
    register_hook(tensor, lambda grad: None)  # so that static plans see that its backward pass runs Python
    return RemovableHandle(tensor._node.afterwards, hook)  # type: ignore[union-attr]


@method
def retain_grad(tensor: Tensor) -> None:
    """Keep the gradient of this tensor in its `grad`, though it is not a leaf."""
    if not requires_grad(tensor):
        raise RuntimeError("retain_grad: the tensor does not require grad, so it gets no gradient.")
    if (node := grad_fn(tensor)) is not None:
        forbid_replay()
        retain(tensor, node)


def retains_grad(tensor: Tensor) -> bool:
    """Whether `retain_grad` has made this tensor, which is no leaf, keep its gradient."""
    return is_retaining(refresh(tensor)._node)


method(property(retains_grad), "retains_grad")
