"""The modes that are in force, each thread's own."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fluvial.autograd.nodes import SavingNode
    from fluvial.compiler.recorder import Recorder
    from fluvial.core.device import device as Device
    from fluvial.core.level import Level
    from fluvial.distributed.advice import Advisor
    from fluvial.distributed.defaults import GlobalMode
    from fluvial.ir.dtypes import dtype as DType


class _State(threading.local):
    grad_enabled: bool = True
    recorder: Recorder | None = None
    observers: tuple[Callable[[SavingNode], None], ...] = ()  # each is shown every new tape node
    run_node: Callable[..., Any] | None = None  # called in place of each node's `backward`, with the node first
    kept_fused: frozenset[str] | None = None  # under `decomposed`, the names of the fused ops that are exempt
    is_substituting: bool = False  # inside `functional_call`, where static plans would read the wrong tensors
    in_inference_mode: bool = False
    autocast: tuple[tuple[str, DType], ...] = ()  # each type of device for which it is on, with its dtype
    default_device: Device | GlobalMode | None = None  # where factories make tensors; None is the CPU
    outer_devices: tuple[Device | GlobalMode | None, ...] = ()  # to go back to, as `with device` blocks end
    asks_subclasses: bool = True  # whether ops go to their arguments' `__torch_function__`
    loss_scale: Callable[[], float] | None = None  # in a graph, what `backward` multiplies its gradients by
    defers_reduction: bool = False  # under `no_sync`, where `backward` leaves gradients as each rank's own sums
    postponed: list[Any] | None = None  # in a pipeline's forward pass, where `backward` only leaves its arguments here
    advisor: Advisor | None = None  # of the layouts of global tensors
    transforms: tuple[Level, ...] = ()  # outermost first


state = _State()


def forbid_replay() -> None:
    """What is happening has an effect that a static plan would not repeat."""
    if state.recorder is not None:
        state.recorder.forbid_replay()
