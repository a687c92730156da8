"""The files of PyTorch's from which programs import public names, where fluvial keeps those in others."""

from __future__ import annotations

import fluvial as flow
from fluvial import nn
from fluvial.mock.registry import REDIRECTS, add
from fluvial.nn import parallel, utils

for _name in ["ASGD", "Adadelta", "Adagrad", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Rprop"]:
    add(f"torch.optim.{_name.lower()}", getattr(flow.optim, _name))
add("torch.nn.parallel.distributed", parallel.DistributedDataParallel)
add("torch.nn.parallel.data_parallel", nn.DataParallel)
add("torch.nn.utils.clip_grad", utils.clip_grad_norm_, utils.clip_grad_value_)
add("torch.nn.utils.convert_parameters", utils.parameters_to_vector, utils.vector_to_parameters)
add("torch.utils.data._utils")
REDIRECTS["torch.utils.data._utils.collate"] = "fluvial.utils.data.collation"
add("torch.autograd")
REDIRECTS["torch.autograd.profiler"] = "fluvial.profiler"
for _count in "any", *range(1, 7):
    for _kind, _item in ("size_{}", int), ("size_{}_opt", int | None), ("ratio_{}", float):
        add("torch.nn.common_types", **{f"_{_kind.format(_count)}_t": _item | tuple[_item, ...]})  # type: ignore[valid-type]
