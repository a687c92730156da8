"""`torch.utils.tensorboard`, by tensorboardX. It is imported only when it is asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from fluvial import Tensor, bfloat16
from fluvial.core.optional import require
from fluvial.mock.for_torch.pytree import tree_map_only

_Writer: Any = require("tensorboardX").SummaryWriter


class SummaryWriter(_Writer):
    def add_graph(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("add_graph is not supported on fluvial: there is no TorchScript. Print the model.")


def _array(tensor: Tensor) -> Any:
    return (tensor.float() if tensor.dtype is bfloat16 else tensor).numpy(force=True)


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    """tensorboardX knows PyTorch's tensors by the name of their class."""

    @functools.wraps(method)
    def converting(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(Tensor, _array, (args, kwargs))
        return method(*args, **kwargs)

    return converting


for _name in dir(_Writer):
    if _name.startswith("add_") and _name not in vars(SummaryWriter):
        setattr(SummaryWriter, _name, _taking_tensors(getattr(_Writer, _name)))
