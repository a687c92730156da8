"""Data parallelism for local tensors. With global tensors, broadcast weights and a split batch need no wrapper."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fluvial.autograd.modes import no_grad
from fluvial.autograd.reduction import BUCKET_BYTES
from fluvial.autograd.replicas import Replicas, next_age
from fluvial.core.device import usable
from fluvial.core.host import depends_on, read, share_array
from fluvial.core.namespaces import publish
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.distributed.collectives import all_gather, broadcast_first
from fluvial.distributed.env import get_rank, get_world_size
from fluvial.ir.naming import checksum
from fluvial.nn.modules.data_parallel import DataParallel
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import is_lazy

__all__ = ["DataParallel", "DistributedDataParallel"]


class DistributedDataParallel(Module):
    """Each rank trains its own copy of `module` on its own batch, and `backward` averages their gradients.

    All start from the first rank's parameters, unless `init_sync` or OneFlow's `broadcast_parameters` is false. They
    take its buffers before each forward pass that follows a training one. A rank may leave any parameter unused.

    >>> model = DistributedDataParallel(flow.nn.Linear(2, 1, bias=False))
    >>> model(flow.ones(2)).backward()
    >>> model.module.weight.grad
    tensor([[1., 1.]])
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        # These three only tell PyTorch what work it may skip.
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        *,
        broadcast_parameters: bool = True,
    ) -> None:
        super().__init__()
        _check(module, device_ids, output_device, bucket_cap_mb)
        self.module, self.dim, self.broadcast_buffers = module, dim, broadcast_buffers
        self.device_ids = self.output_device = None
        self.process_group, self.find_unused_parameters = process_group, find_unused_parameters
        self._ranks = tuple(range(get_world_size())) if process_group is None else process_group._ranks
        if get_rank() not in self._ranks:
            raise ValueError(f"DistributedDataParallel: rank {get_rank()} is not in the group {list(self._ranks)}.")
        self._bucket_bytes = BUCKET_BYTES if bucket_cap_mb is None else max(bucket_cap_mb * 2**20, 1)
        self._buffers_may_differ = True
        self._name = self._agreed_name()
        if init_sync:
            self._take_first_ranks(module.parameters() if broadcast_parameters else ())
            self._take_first_ranks(module.buffers() if broadcast_buffers else ())
        self._replicate()

    def _replicate(self) -> None:
        trained = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        self._replicas = Replicas(trained, self._ranks, self._bucket_bytes, self._name)

    def _agreed_name(self) -> int:
        """Also checks that the ranks' modules are alike."""
        facts = repr([(parameter._meta, parameter.requires_grad) for parameter in self.module.parameters()])
        marks = share_array(np.array([[checksum(facts), next_age()]]))
        if len(self._ranks) > 1:
            marks = all_gather(marks, attributes=(self._ranks, (0,), (len(self._ranks), 2)))
        if len(set(read(marks)[:, 0])) > 1:
            raise RuntimeError(
                "DistributedDataParallel: the ranks' modules have different parameters. Build the same on all."
            )
        return int(read(marks)[0, 1])

    @no_grad()
    def _take_first_ranks(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if len(self._ranks) > 1 else ():
            version = tensor._storage.version  # an earlier forward pass may have saved a constant buffer
            tensor.copy_(broadcast_first(tensor, attributes=(self._ranks, (), tensor._meta.shape)))
            tensor._storage.version = version

    @property
    def require_backward_grad_sync(self) -> bool:
        """False inside `no_sync`. Setting it has the same effect."""
        return not self._replicas.is_paused

    @require_backward_grad_sync.setter
    def require_backward_grad_sync(self, value: bool) -> None:
        self._replicas.is_paused = not value

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        self._replicas.attach()
        depends_on(lambda: self._buffers_may_differ and self.broadcast_buffers)
        if self._buffers_may_differ and self.broadcast_buffers:
            self._take_first_ranks(self.module.buffers())
        # Written past `__setattr__`, which would tell static plans that the module has changed.
        vars(self)["_buffers_may_differ"] = state.grad_enabled
        return self.module(*inputs, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Backward passes in this block only accumulate. The first one after it averages the totals."""
        outer, self._replicas.is_paused = self._replicas.is_paused, True
        try:
            yield
        finally:
            self._replicas.is_paused = outer

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_replicas"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._replicate()


def _check(module: Module, device_ids: Any, output_device: Any, bucket_cap_mb: float | None) -> None:
    name = "DistributedDataParallel"
    if not isinstance(module, Module):
        raise TypeError(f"{name}: expected a module, but got {type(module).__name__}.")
    if named := [*(device_ids or ()), *[output_device] * (output_device is not None)]:
        if not any(parameter.is_cuda for parameter in module.parameters()):
            raise ValueError(f"{name}: the module is on the CPU, so leave `device_ids` and `output_device` out.")
        if len(device_ids or ()) > 1 or any(usable(device).type != "cuda" for device in named):
            raise ValueError(f"{name}: `device_ids` and `output_device` can name only the module's GPU, not {named}.")
    if bucket_cap_mb is not None and not bucket_cap_mb >= 0:
        raise ValueError(f"{name}: `bucket_cap_mb` cannot be negative, but got {bucket_cap_mb}.")
    parameters = list(module.parameters())
    if any(map(is_lazy, parameters)):
        raise RuntimeError(f"{name}: the module has uninitialized parameters. Run a forward pass first.")
    if any(parameter.is_global for parameter in parameters):
        raise RuntimeError(f"{name}: the module is global, so its gradients are summed already. Use it as it is.")
    if not any(parameter.requires_grad for parameter in parameters):
        raise RuntimeError(f"{name}: no parameter of the module requires grad, so there is nothing to average.")


publish(globals())
