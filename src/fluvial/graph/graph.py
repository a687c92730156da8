"""`nn.Graph`: a whole step of training or inference, as static plans."""

from __future__ import annotations

import contextlib
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fluvial.amp import GradScaler
from fluvial.amp.casting import autocast_everywhere
from fluvial.amp.scaling import all_hold
from fluvial.autograd import backward
from fluvial.autograd.modes import in_grad_mode, no_grad
from fluvial.core import trees
from fluvial.core.host import depends_on, run_time_input
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.distributed import env
from fluvial.distributed.advice import advised_by
from fluvial.graph.compiled import replayed
from fluvial.graph.config import GraphConfig
from fluvial.nn import Module, ModuleDict
from fluvial.nn.modules.rollback import rolled_back
from fluvial.optim import Optimizer
from fluvial.parallel import enable_zero, micro_batches, no_sync
from fluvial.parallel.automatic.planning import Steering, StepPlan, plan_step
from fluvial.parallel.schedules import interleave
from fluvial.parallel.zero import lay_out_state
from fluvial.profiler import profile

_PLANS = "_whole_step", "_gradients", "_forward", "_unscale", "_update"
_SIGNATURES_SHOWN = 8


class Graph:
    """Subclass it, assign modules as attributes, and write the step in `build`. Calls then replay it.

    After `add_optimizer`, `build` calls `backward()`, and each call also updates the parameters. Inputs may change
    shape from call to call.

    >>> class Step(Graph):
    ...     def __init__(self, model):
    ...         super().__init__()
    ...         self.model = model
    ...         self.add_optimizer(flow.optim.SGD(model.parameters(), lr=0.1))
    ...
    ...     def build(self, x):
    ...         loss = self.model(x).square().mean()
    ...         loss.backward()
    ...         return loss
    >>> step, x = Step(flow.nn.Linear(2, 1)), flow.ones(4, 2)
    >>> step(x) > step(x)
    tensor(True)
    """

    def __init__(self) -> None:
        self.config = GraphConfig()
        self._optimizers: list[tuple[Optimizer, Any]] = []
        self._scaler: GradScaler | None = None
        self._signatures: OrderedDict[str, None] = OrderedDict()  # the latest that `build` was traced for
        self._debug_level = -1
        self._layouts: StepPlan | None = None
        self._forget_plans()

    def _forget_plans(self) -> None:
        vars(self).update({name: replayed(getattr(self, f"_run{name}")) for name in _PLANS})

    def build(self, *args: Any, **kwargs: Any) -> Any:
        """The step. It runs once for each signature of its arguments, on tensors whose values cannot be read."""
        raise NotImplementedError(f"{self.name} has no `build` method. Define one that runs the step.")

    @staticmethod
    def trace(func: Callable[..., Any]) -> Graph:
        """A graph whose `build` is `func`.

        >>> Graph.trace(flow.neg)(flow.ones(1))
        tensor([-1.])
        """
        return type(getattr(func, "__name__", "Graph"), (Graph,), {"build": staticmethod(func)})()

    @staticmethod
    def with_dynamic_input_shape(*, size: int = 10, enable_shared: bool = True) -> Callable[[Any], Any]:
        """OneFlow's decorator for `__init__`. Every graph takes new shapes here, so it has nothing to do."""
        return lambda init: init

    # Setting up

    def add_optimizer(self, optim: Optimizer, *, lr_sch: Any = None) -> None:
        """Update `optim`'s parameters at the end of each call, and then step its scheduler `lr_sch`.

        A parameter group with `clip_grad_max_norm`, and perhaps `clip_grad_norm_type`, is clipped first.
        """
        if not isinstance(optim, Optimizer):
            raise TypeError(f"add_optimizer: expected an optimizer, but got {type(optim).__name__}.")
        if lr_sch is not None and getattr(lr_sch, "optimizer", None) is not optim:
            raise ValueError("add_optimizer: `lr_sch` must be a scheduler of `optim`.")
        self.config._check_open("add_optimizer")
        self._optimizers.append((optim, lr_sch))

    def set_grad_scaler(self, grad_scaler: GradScaler | None = None) -> None:
        """Scale what `backward` starts from. Unless the scale is static, a step whose gradients overflow is skipped."""
        if not isinstance(grad_scaler, GradScaler | None):
            raise TypeError(f"set_grad_scaler: expected one of fluvial.amp's scalers, but got {grad_scaler!r}.")
        self.config._check_open("set_grad_scaler")
        if isinstance(grad_scaler, GradScaler):
            grad_scaler._enabled = grad_scaler._is_wanted
        self._scaler = grad_scaler if getattr(grad_scaler, "_enabled", True) else None

    def debug(self, v_level: int = -1, *, ranks: int | list[int] | None = None) -> None:
        """Print each new signature; from level 1 its kernels, and from 2 their code. `ranks=-1` is every rank."""
        is_chosen = ranks == -1 or env.get_rank() in (ranks if isinstance(ranks, list) else [ranks or 0])
        self._debug_level = v_level if is_chosen else -1

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor | Optimizer):
            way_out = "Put it in a module" if isinstance(value, Tensor) else "Use `add_optimizer`"
            raise AttributeError(f"{self.name}: {type(value).__name__} {name!r} cannot be an attribute. {way_out}.")
        if isinstance(value, Module) and "config" not in vars(self):
            raise AttributeError(f"{self.name}: call `super().__init__()` before assigning the module {name!r}.")
        if isinstance(value, Module):  # plans that were traced through another module no longer hold
            self._forget_plans()
        super().__setattr__(name, value)

    @property
    def name(self) -> str:
        """The name of its class."""
        return type(self).__name__

    @property
    def training(self) -> bool:
        """Whether the graph has an optimizer."""
        return bool(self._optimizers)

    @property
    def is_compiled(self) -> bool:
        """Whether it has been built, after which its `config` cannot change."""
        return self.config._is_fixed

    # Running

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if state.recorder is not None:
            raise RuntimeError(f"{self.name}: a graph cannot run inside another, or in `compile`. Call its modules.")
        self._clear_gradients()
        with self._reporting():
            result = in_grad_mode(self.training, self._step, args, kwargs)
        self.config._is_fixed = True
        for _, scheduler in self._optimizers:
            if scheduler is not None:
                scheduler.step()
        return result

    def _step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """One plan, unless Python has to loop over micro-batches, or to decide whether to update."""
        count, plans = self.config._accumulation_steps, vars(self)
        parts = [(args, kwargs)] if count == 1 else micro_batches.split((args, kwargs), count, self.name)
        if not self.config._is_fixed:
            self._lay_out(*parts[0])
        if count == 1 and not (self.training and self._checks_gradients):
            return plans["_whole_step"](*args, **kwargs)
        results = self._accumulate(parts)
        is_finite = all_hold(plans["_unscale"]())
        if is_finite:
            plans["_update"]()
        self._clear_gradients()
        if self.training and self._scaler is not None and self._checks_gradients:
            self._scaler._adjust(is_finite, least=1)
        return results[0] if count == 1 else micro_batches.joined(results)

    def _accumulate(self, parts: list[Any]) -> list[Any]:
        """Only a pipeline parts the forward pass from the backward, since one plan for both fuses and overlaps more."""
        plans, results = vars(self), []
        stages = {p.placement for group in self._groups() for p in group["params"] if p.is_global}
        if len(parts) > 1 and len(stages) > 1:
            return interleave(parts, lambda part: plans["_forward"](*part[0], **part[1]), self._run_backward)
        for number, (args, kwargs) in enumerate(parts, 1):
            with no_sync(number < len(parts)):
                results.append(plans["_gradients"](*args, **kwargs))
        return results

    def _lay_out(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        config = self.config
        if config._lays_out_automatically and self._layouts is None:
            modules = ModuleDict(self._modules())

            def step() -> None:
                with rolled_back([self, *modules.modules()]):
                    self._build(*trees.map_leaves(lambda leaf: leaf, (args, kwargs)))

            parameters = dict(modules.named_parameters())
            self._layouts = plan_step(step, parameters, config._accumulation_steps, config._auto_parallel)
            if env.get_rank() == 0:
                print(f"{self.name}: automatic layout\n{textwrap.indent(self._layouts.report, '  ')}")
            for optimizer, _ in self._optimizers:
                lay_out_state(optimizer)
        self._start_zero()

    def _start_zero(self) -> None:
        for optimizer, _ in self._optimizers if self.config._zero else ():
            enable_zero(optimizer, **self.config._zero or {})

    def _run_whole_step(self, *args: Any, **kwargs: Any) -> Any:
        result = self._run_gradients(*args, **kwargs)
        self._run_unscale()
        self._run_update()
        return result

    def _run_gradients(self, *args: Any, **kwargs: Any) -> Any:
        with advised_by(self._layouts and Steering(self._layouts)):
            result = self._build(args, kwargs)
        self._note_signature((*args, *kwargs.values()), result)
        return trees.map_leaves(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, result)

    def _run_forward(self, *args: Any, **kwargs: Any) -> tuple[Any, list[Any]]:
        """In a pipeline, other micro-batches come between `build` and the backward passes that it asks for."""
        passes: list[Any] = []
        state.postponed = passes
        try:
            return self._run_gradients(*args, **kwargs), passes
        finally:
            state.postponed = None

    def _run_backward(self, passes: list[Any]) -> None:
        with self._scaling_losses():
            for *arguments, inputs in passes:
                backward(*arguments, inputs=inputs)

    def _build(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self._scaling_losses(), autocast_everywhere(self.config._amp_dtype):
            return self.build(*args, **kwargs)

    @contextlib.contextmanager
    def _scaling_losses(self) -> Iterator[None]:
        outer, state.loss_scale = state.loss_scale, None if self._scaler is None else self._scaler.get_scale
        try:
            yield
        finally:
            state.loss_scale = outer

    @property
    def _checks_gradients(self) -> bool:
        return self._scaler is not None and self._scaler._is_dynamic

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer, _ in self._optimizers for group in optimizer.param_groups]

    def _run_unscale(self) -> list[Tensor]:
        """Returns whether each gradient is finite, if that matters."""
        scaler, count = self._scaler, self.config._accumulation_steps
        if scaler is None and count == 1:
            return []
        factor = run_time_input(lambda: 1 / (count * (scaler.get_scale() if scaler else 1)))
        depends_on(lambda: [id(p) for group in self._groups() for p in group["params"]])
        with no_grad():
            grads = [p.grad for group in self._groups() for p in group["params"] if p.grad is not None]
            for grad in grads:
                grad.mul_(factor)
            return [grad.isfinite().all() for grad in grads if self._checks_gradients]

    def _run_update(self) -> None:
        for optimizer, _ in self._optimizers:
            if all(p.grad is None for group in optimizer.param_groups for p in group["params"]):
                raise RuntimeError(f"{self.name}: an optimizer got no gradients. Call `loss.backward()` in `build`.")
            optimizer._clip_groups()
            optimizer.step()
        self._clear_gradients()

    def _clear_gradients(self) -> None:
        for optimizer, _ in self._optimizers:
            optimizer.zero_grad()

    # State

    def _modules(self) -> dict[str, Module]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Module)}

    def _trainers(self) -> dict[str, Any]:
        """All else that has a state dict, under keys that no attribute can have."""
        found: dict[str, Any] = {"System-GradScaler": self._scaler} if self._checks_gradients else {}
        for number, (optimizer, scheduler) in enumerate(self._optimizers):
            found |= {f"System-Optimizer-{number}": optimizer}
            found |= {} if scheduler is None else {f"System-Scheduler-{number}": scheduler}
        return found

    def _parts_to_restore(self) -> dict[str, Any]:
        """What a sharded checkpoint is read for. ZeRO starts now, so that each rank reads only its share."""
        if not self.config._lays_out_automatically:
            self._start_zero()
        return self._modules() | self._trainers()

    def state_dict(self, destination: dict[str, Any] | None = None) -> dict[str, Any]:
        """Each module's state dict under its attribute's name, and those of the optimizers, schedulers and scaler."""
        destination = OrderedDict() if destination is None else destination
        destination.update((key, part.state_dict()) for key, part in (self._modules() | self._trainers()).items())
        return destination

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Restore `state_dict()`. The optimizers, schedulers and scaler may be left out, and then keep their state."""
        modules, trainers = self._modules(), self._trainers()
        missing, unexpected = modules.keys() - state_dict.keys(), state_dict.keys() - modules.keys() - trainers.keys()
        if strict and (missing or unexpected):
            raise RuntimeError(
                f"{self.name}.load_state_dict: {sorted(missing)} are missing, and {sorted(unexpected)} unexpected."
            )
        together = ModuleDict({str(number): module for number, module in enumerate(modules.values())})
        entries = {
            f"{n}.{key}": value for n, name in enumerate(modules) for key, value in state_dict.get(name, {}).items()
        }
        with contextlib.ExitStack() as undo:  # so that a failure leaves all as it was
            for key in trainers.keys() & state_dict.keys():
                undo.callback(trainers[key].load_state_dict, trainers[key].state_dict())
                trainers[key].load_state_dict(state_dict[key])
            together.load_state_dict(entries, strict)
            undo.pop_all()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _PLANS} | {"_layouts": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._forget_plans()

    # Printing

    def _note_signature(self, inputs: Any, outputs: Any) -> None:
        self._signatures[f"{_described(inputs)} -> {_described(outputs)}"] = None
        if len(self._signatures) > _SIGNATURES_SHOWN:
            self._signatures.popitem(last=False)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        known = list(self._signatures)
        with profile() if self._debug_level > 0 else contextlib.nullcontext() as taken:
            yield
        if self._debug_level >= 0 and (new := [line for line in self._signatures if line not in known]):
            print(f"{self.name}: traced", *new)
            if taken is not None:
                print(taken.listing("llvm" if self._debug_level > 1 else None))

    def __repr__(self) -> str:
        lines = [repr(self.config), *(f"({name}): {module!r}" for name, module in self._modules().items())]
        lines += (f"({key}): {type(part).__name__}" for key, part in self._trainers().items())
        lines += [f"automatic layout:\n{textwrap.indent(self._layouts.report, '  ')}"] if self._layouts else []
        lines += (f"plan: {signature}" for signature in self._signatures)
        return f"{self.name}(\n  " + "\n".join(lines).replace("\n", "\n  ") + "\n)"


def _described(tree: Any) -> str:
    def shown(leaf: Any) -> str:
        if not isinstance(leaf, Tensor):
            return repr(leaf)
        return f"{leaf._meta} {leaf.sbp} on {leaf.placement}" if leaf.is_global else repr(leaf._meta)

    return f"({', '.join(map(shown, trees.flatten(tree)[0]))})"
