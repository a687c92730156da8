"""Parameter groups for an optimizer."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fluvial import Tensor, nn

_NORMS = (
    nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm, nn.GroupNorm, nn.InstanceNorm1d,
    nn.InstanceNorm2d, nn.InstanceNorm3d, nn.LayerNorm, nn.RMSNorm,
)  # fmt: skip


def get_default_optimizer_params(
    model: nn.Module,
    base_lr: float | None = None,
    weight_decay: float | None = None,
    weight_decay_norm: float | None = None,
    weight_decay_bias: float | None = None,
    clip_grad_max_norm: float | None = None,
    clip_grad_norm_type: float | None = None,
    overrides: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[dict[str, Any]]:
    """As few groups as hold `model`'s trainable parameters. An option that is None is left to the optimizer.

    Each key of `overrides` is a regular expression for whole parts of a parameter's full name, such as "backbone" or
    "blocks.0.*bias". Later ones win, and one that matches nothing is an error.

    >>> model = flow.nn.Sequential(flow.nn.Linear(2, 2), flow.nn.Linear(2, 2))
    >>> groups = get_default_optimizer_params(model, 0.1, overrides={"1.weight": {"lr": 0.5}})
    >>> [(group["lr"], len(group["params"])) for group in groups]
    [(0.1, 3), (0.5, 1)]
    """
    usual = {"lr": base_lr, "weight_decay": weight_decay, "clip_grad_max_norm": clip_grad_max_norm}
    usual["clip_grad_norm_type"] = None if clip_grad_max_norm is None else clip_grad_norm_type
    groups, unmatched = [], set(overrides or ())
    for name, parameter in model.named_parameters():
        owner, _, last = name.rpartition(".")
        options = dict(usual)
        if isinstance(model.get_submodule(owner), _NORMS) and weight_decay_norm is not None:
            options["weight_decay"] = weight_decay_norm
        if last == "bias" and weight_decay_bias is not None:
            options["weight_decay"] = weight_decay_bias
        for pattern, changes in (overrides or {}).items():
            if _matches(pattern, name):
                options |= changes
                unmatched.discard(pattern)
        if parameter.requires_grad:
            groups.append(
                {"params": [parameter], **{key: value for key, value in options.items() if value is not None}}
            )
    if unmatched:
        example = next((name for name, _ in model.named_parameters()), None)
        raise ValueError(f"the overrides {sorted(unmatched)} match no parameter. Their names are like {example!r}.")
    return reduce_param_groups(groups)


def _matches(pattern: str, name: str) -> bool:
    try:
        return re.search(rf"(^|\.)(?:{pattern})($|\.)", name) is not None
    except re.error as fault:
        raise ValueError(f"the override {pattern!r} is not a regular expression: {fault.msg}.") from None


def reduce_param_groups(groups: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Merge groups whose options are equal. A parameter in several groups gets all their options, the later winning.

    >>> a, b = flow.ones(1), flow.ones(1)
    >>> len(reduce_param_groups([{"params": [a], "lr": 1}, {"params": [b], "lr": 2}, {"params": [b], "lr": 1}]))
    1
    """
    options_of: dict[Tensor, dict[str, Any]] = {}
    for group in groups:
        for parameter in [group["params"]] if isinstance(group["params"], Tensor) else group["params"]:
            options_of.setdefault(parameter, {}).update({key: x for key, x in group.items() if key != "params"})
    merged: list[tuple[dict[str, Any], list[Tensor]]] = []
    for parameter, options in options_of.items():
        members = next((members for known, members in merged if known == options), None)
        if members is None:
            merged.append((options, members := []))
        members.append(parameter)
    return [{"params": members, **options} for options, members in merged]
