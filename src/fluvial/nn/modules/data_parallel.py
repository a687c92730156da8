"""The wrapper by which PyTorch programs spread a batch over the GPUs of one process."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from fluvial.backends.cuda.runtime import device_count
from fluvial.nn.modules.module import Module

__all__ = ["DataParallel"]


class DataParallel(Module):
    """It only calls `module`, since a process has one device. Global tensors are the way to use several devices.

    >>> list(DataParallel(flow.nn.Linear(1, 1)).state_dict())
    ['module.weight', 'module.bias']
    """

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        if len(device_ids or ()) > min(device_count(), 1) or output_device is not None:
            warnings.warn("DataParallel: the module runs where it is, on one device. Use ranks instead.", stacklevel=2)
        self.module, self.dim = module, dim
        self.device_ids: list[int] = []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)
