"""A model's inner feature maps."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping

from fluvial import Tensor, nn

__all__ = ["IntermediateLayerGetter"]


class IntermediateLayerGetter(nn.ModuleDict):
    """Run `model`'s children in the order in which they were registered, and return some of their outputs.

    `return_layers` maps a child's name to the name of its output. Children after the last of those are dropped.

    >>> model = flow.nn.Sequential(flow.nn.Linear(2, 3), flow.nn.Linear(3, 4), flow.nn.Linear(4, 5))
    >>> body = IntermediateLayerGetter(model, {"0": "early", "1": "late"})
    >>> {name: output.shape[1] for name, output in body(flow.ones(1, 2)).items()}, len(body)
    ({'early': 3, 'late': 4}, 2)
    """

    def __init__(self, model: nn.Module, return_layers: Mapping[str, str]) -> None:
        children = list(model.named_children())
        names = [name for name, _ in children]
        if unknown := [name for name in return_layers if name not in names]:
            raise ValueError(f"IntermediateLayerGetter: the model has no children named {unknown}. It has {names}.")
        last = max(map(names.index, return_layers), default=0)
        super().__init__(OrderedDict(children[: last + 1]))
        self.return_layers = dict(return_layers)

    def forward(self, x: Tensor) -> OrderedDict[str, Tensor]:
        outputs = OrderedDict()
        for name, layer in self.items():
            x = layer(x)
            if name in self.return_layers:
                outputs[self.return_layers[name]] = x
        return outputs
