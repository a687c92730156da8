"""What all optimizers share: parameter groups, and state for each parameter."""

from __future__ import annotations

import copy
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from fluvial.core import trees
from fluvial.core.host import computed, depends_on
from fluvial.core.tensor import Tensor
from fluvial.distributed.conversion import from_whole
from fluvial.distributed.relayout import in_layout
from fluvial.distributed.sbp import broadcast
from fluvial.nn.modules.rollback import undone_on_failure
from fluvial.nn.utils.clipping import clip_grad_norm_
from fluvial.ops import empty_like
from fluvial.optim.hooks import Hooked, with_hooks
from fluvial.optim.hooks import register_optimizer_step_post_hook as register_optimizer_step_post_hook
from fluvial.optim.hooks import register_optimizer_step_pre_hook as register_optimizer_step_pre_hook

Group: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]
ParamsT: TypeAlias = Params  # PyTorch's name, which other libraries' optimizers import

required = object()  # the default of an option that each group must give


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter.grad = None
        elif (grad := parameter.grad) is not None:
            parameter.grad = (grad.detach() if grad.requires_grad else grad).zero_()


def like_gradient(tensor: Tensor, param: Tensor) -> Tensor:
    """A global tensor of `param`'s shape, in the layout of its gradient. Under ZeRO, that splits it."""
    if param._meta.layout is None or tensor._meta.layout is None or tensor.shape != param.shape:
        return tensor
    return in_layout(tensor, param._meta.layout.of_gradient)


def options_among(arguments: dict[str, Any]) -> Group:
    """An optimizer's defaults, from the `locals()` of its constructor."""
    return {name: value for name, value in arguments.items() if name not in ("self", "params", "__class__")}


class Optimizer(Hooked):
    """Updates parameters from their gradients. `params` holds tensors, named tensors, or groups with own options.

    >>> class Descent(Optimizer):
    ...     @flow.no_grad()
    ...     def step(self):
    ...         for group in self.param_groups:
    ...             for p in group["params"]:
    ...                 p -= group["lr"] * p.grad
    >>> x = flow.ones(1, requires_grad=True)
    >>> x.sum().backward()
    >>> Descent([x], {"lr": 0.25}).step()
    >>> x.item()
    0.75
    """

    def __init__(self, params: Params, defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise TypeError(f"{type(self).__name__}: expected an iterable of tensors or dicts, but got one tensor.")
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{type(self).__name__}: the optimizer got an empty parameter list.")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def __init_subclass__(cls, is_replayable: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "step" in vars(cls):
            cls.step = with_hooks(cls.step, is_replayable)  # type: ignore[method-assign]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_hooks"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure` computes the loss and its gradients first, and its result is returned."""
        raise NotImplementedError(f"{type(self).__name__} has no `step` method. Define one.")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or unless `set_to_none`, fill them with zeros."""
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    def clip_grad(self, error_if_nonfinite: bool = False) -> None:
        """Clip each group that has `clip_grad_max_norm` by its own norm, of `clip_grad_norm_type` or else 2.

        This is OneFlow's. `step` does not call it, but `nn.Graph` and the trainer do.
        """
        if all(bound is None for bound, _ in self._clipping()):
            warnings.warn("clip_grad: no parameter group has a `clip_grad_max_norm`.", stacklevel=2)
        self._clip_groups(error_if_nonfinite)

    def _clipping(self) -> list[tuple[Any, Any]]:
        return [(group.get("clip_grad_max_norm"), group.get("clip_grad_norm_type", 2.0)) for group in self.param_groups]

    def _clip_groups(self, error_if_nonfinite: bool = False) -> None:
        depends_on(self._clipping)
        for group, (bound, order) in zip(self.param_groups, self._clipping()):
            if bound is not None:
                clip_grad_norm_(group["params"], bound, order, error_if_nonfinite)

    def _check_options(self, group: Group) -> None:
        """Raise if an option of `group` is invalid."""

    def _require(self, holds: Any, complaint: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {complaint}")

    def _require_not_negative(self, group: Group, *options: str) -> None:
        for option in options:
            value = group[option]
            holds = (not isinstance(value, Tensor) or value.numel() == 1) and value >= 0
            self._require(holds, f"{option} must be a number, 0 or more, but got {value}.")

    def add_param_group(self, param_group: Group) -> None:
        """Add `param_group["params"]`. Its other entries override the optimizer's defaults."""
        name = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(f"{name}: a parameter group must be a dict, but got {type(param_group).__name__}.")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError(f"{name}: the order of a set changes between runs. Pass the parameters in a list.")
        given = [given] if isinstance(given, Tensor) else list(given)
        names = [entry[0] for entry in given if isinstance(entry, tuple)]
        params = [entry[1] if isinstance(entry, tuple) else entry for entry in given]
        options = self.defaults | param_group | {"params": params}
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"{name}: only tensors can be optimized, but got {type(param).__name__}.")
            if not (param.is_leaf or "_retaining" in param.__dict__ or options.get("differentiable")):
                raise ValueError(f"{name}: can't optimize a non-leaf tensor. Use `detach().requires_grad_()`.")
        if len(names) not in (0, len(params)):
            raise ValueError(f"{name}: either all parameters have names or none has, but only {names} do.")
        if not set(params).isdisjoint(self._all_parameters()):
            raise ValueError(f"{name}: some parameters appear in more than one parameter group.")
        if (
            self.param_groups
            and bool(names) != ("param_names" in self.param_groups[0])
            and "param_names" not in options
        ):
            raise ValueError(f"{name}: either all parameter groups have names for their parameters, or none has.")
        if missing := [option for option, value in options.items() if value is required]:
            raise ValueError(f"{name}: a parameter group lacks the required options {missing}.")
        self._check_options(options)
        param_group.update({"params": params, "param_names": names} if names else {"params": params})
        for option, default in self.defaults.items():
            param_group.setdefault(option, default)
        self.param_groups.append(param_group)

    @staticmethod
    def _group_tensors_by_device_and_dtype(
        tensorlistlist: Sequence[Sequence[Any]], with_indices: bool = False
    ) -> dict[Any, tuple[list[list[Any]], list[int]]]:
        """For subclasses written for PyTorch: the lists, split by the device and dtype of the first one's tensors."""
        places = defaultdict(list)
        for index, tensor in enumerate(tensorlistlist[0]):
            places[tensor.device, tensor.dtype].append(index)
        return {
            key: (
                [[tensors[i] for i in indices] if tensors else [] for tensors in tensorlistlist],
                indices if with_indices else [],
            )
            for key, indices in places.items()
        }

    def _all_parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def state_dict(self) -> dict[str, Any]:
        """The groups and the state, with numbers in place of the parameters. It shares the optimizer's tensors."""
        self._notify("before_saving")
        numbers: dict[Any, int] = {}
        for number, param in enumerate(self._all_parameters()):
            numbers.setdefault(param, number)
        saved = {
            "state": {numbers.get(key, key): _shallow_copy(entry) for key, entry in self.state.items()},
            "param_groups": [
                {option: value for option, value in group.items() if option != "params"}
                | {"params": [numbers[param] for param in group["params"]]}
                for group in self.param_groups
            ],
        }
        return self._filtered("after_saving", saved)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy the options and state from `state_dict`. If they do not fit, nothing changes."""
        state_dict = self._filtered("before_loading", dict(state_dict))
        saved = copy.deepcopy(trees.map_leaves(_local, state_dict["param_groups"]))
        sizes = [[len(group["params"]) for group in groups] for groups in (saved, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"load_state_dict: the saved parameter groups have sizes {sizes[0]}, not {sizes[1]}.")
        params = dict(zip((number for group in saved for number in group["params"]), self._all_parameters()))
        groups = [own | group | {"params": own["params"]} for group, own in zip(saved, self.param_groups)]
        for group in groups:
            self._check_options(group)
        state: defaultdict[Tensor, Any] = defaultdict(dict)
        for key, entry in state_dict["state"].items():
            state[params.get(key, key)] = self._restored(params[key], entry) if key in params else copy.deepcopy(entry)
        with undone_on_failure([self]):
            self.__setstate__({"state": state, "param_groups": groups})  # where subclasses upgrade old checkpoints
            self._notify("after_loading")

    def _restored(self, param: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        """A copy of one parameter's state, in that parameter's dtype and layout."""
        return {
            name: copy.deepcopy(_local(value))
            if name == "step"
            else trees.map_leaves(lambda x: _copy_for(param, x), value)
            for name, value in saved.items()
        }

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [""] * bool(number) + [f"Parameter Group {number}"]
            lines += [f"    {option}: {group[option]}" for option in sorted(group) if option != "params"]
        return "\n".join([*lines, ")"])


def _shallow_copy(entry: Any) -> Any:
    return dict(entry) if type(entry) is dict else entry


def _local(value: Any) -> Any:
    """A checkpoint that one rank has read for all has only global tensors, even for what was saved from local ones."""
    return computed(value) if isinstance(value, Tensor) and value._meta.layout is not None else value


def _copy_for(param: Tensor, value: Any) -> Any:
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    value = value.detach()
    dtype = param.dtype if param.dtype.is_floating_point and value.dtype.is_floating_point else value.dtype
    is_alike = value.shape == param.shape
    if value.is_global and (param.is_local or (not is_alike and value.placement != param.placement)):
        value = _local(value)
    if param._meta.layout is not None and value._meta.layout is None and (is_alike or value.ndim):
        value = from_whole(value, param.placement, param.sbp if is_alike else (broadcast,) * len(param.sbp))
    elif is_alike and value._meta.layout is not None and param._meta.layout is not None:
        value = like_gradient(value, param)
    if not is_alike:
        stays = value.is_global or (value.is_cpu and not value.ndim)  # arithmetic on a scalar is cheapest there
        return value.to(value.device if stays else param.device, dtype, copy=True)
    return like_gradient(empty_like(like_gradient(param.detach(), param), dtype=dtype), param).copy_(value)
