"""The training loop."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fluvial as flow
from fluvial import Tensor, optim
from fluvial.amp.casting import autocast_everywhere
from fluvial.extras import optim as extra_optim
from fluvial.parallel import ParallelPlan
from fluvial.serialization.drafts import make_folders
from fluvial.trainer import checkpoints
from fluvial.trainer.batches import Purpose, reseed, steps_from
from fluvial.trainer.config import Config, check, check_known
from fluvial.trainer.groups import get_default_optimizer_params
from fluvial.trainer.hooks import Evaluator, Hook, Logger
from fluvial.trainer.task import Task, make_task, terms_of
from fluvial.utils.checkpoint import checkpoint


class Trainer:
    """Trains `task`, or else the one that `config.task` describes. Every rank makes one.

    >>> config = Config(output="run", steps=2, batch_size=2)
    >>> trainer = Trainer(config, flow.trainer.tasks.LanguageModelling(layers=1, width=8, context=4))
    >>> trainer.train()  # doctest: +ELLIPSIS
    step 2: eval/loss ...
    """

    def __init__(self, config: Config, task: Task | None = None, hooks: Sequence[Hook] = ()) -> None:
        check(config)
        self.config, self.output, self.step = config, Path(config.output).expanduser(), 0
        self.metrics: dict[str, float] = {}  # of the latest step
        reseed(self.config.seed, Purpose.WEIGHTS)
        self.task = make_task(config.task) if task is None else task
        self.model = self.task.model(_plan(config))
        _check_spread(self.task, self.model)
        self.optimizer = _optimizer(config, self.model)
        self.scaler = flow.GradScaler(config.device, enabled=config.amp == "float16")
        if config.activation_checkpointing:
            _checkpoint_blocks(self.task, self.model)
        self._rates = [group["lr"] for group in self.optimizer.param_groups]
        self._loss = flow.compile(self.task.loss, disable=not config.compile)
        self._checkpointer = checkpoints.Checkpointer()
        self.hooks = [Evaluator(), *hooks, *[Logger()] * (flow.env.get_rank() == 0), self._checkpointer]

    def resume(self) -> bool:
        """Load the latest checkpoint in `output`. Returns whether there was one."""
        if (folder := checkpoints.latest(self.output)) is not None:
            self._checkpointer.restore(self, folder)
        return folder is not None

    def _check_ready(self) -> None:
        """Raise what would stop `train`, as far as that is known beforehand."""
        if not len(self.task.train_set):
            raise ValueError(f"{type(self.task).__name__} has no samples in its `train_set`.")
        if not self.step and checkpoints.latest(self.output):
            raise FileExistsError(f"{self.output} holds a run already. Resume that, or set another `output`.")
        if self.step > self.config.steps:
            raise ValueError(f"{self.output} is at step {self.step} already, but `steps` is {self.config.steps}.")
        metrics = ("loss",) if type(self.task).evaluate is Task.evaluate else self.task.metrics
        if metrics and len(self.task.eval_set):
            check_known(self.config.evaluation.metric, metrics, kind="`evaluation.metric`")

    def train(self) -> None:
        """Take the steps that remain."""
        self._check_ready()
        make_folders(self.output)
        with contextlib.ExitStack() as ending:
            for hook in self.hooks:
                hook.before_train(self)
                ending.callback(hook.after_train, self)
            for batches in steps_from(self.step, self.config, self.task):
                for hook in self.hooks:
                    hook.before_step(self)
                self.metrics = self._update(batches)
                self.step += 1
                for hook in self.hooks:
                    hook.after_step(self)

    def evaluate(self) -> dict[str, float]:
        """The task's metrics on its `eval_set`."""
        samples, size = self.task.eval_set, self.config.batch_size // self.config.accumulation_steps
        if not len(samples):
            raise ValueError(f"{type(self.task).__name__} has no samples in its `eval_set`.")
        parts = (range(first, min(first + size, len(samples))) for first in range(0, len(samples), size))
        reseed(self.config.seed, Purpose.EVALUATION)
        with flow.no_grad(), self._autocast():
            batches = (self.task.collate([samples[n] for n in part]) for part in parts)
            return {name: float(score) for name, score in self.task.evaluate(self.model.eval(), batches).items()}

    def is_due(self, period: int) -> bool:
        """Whether the latest step was the last, or a multiple of `period`."""
        return not self.step % period or self.step == self.config.steps

    def _update(self, batches: list[Any]) -> dict[str, float]:
        for group, rate in zip(self.optimizer.param_groups, self._rates):
            group["lr"] = rate * _rate_factor(self.config, self.step)
        terms = []

        def scaled_loss(number: Tensor) -> Tensor:
            with self._autocast():
                own = terms_of(self._loss(self.model, batches[int(number)]))
            terms.append({name: term.detach() for name, term in own.items()})
            return self.scaler.scale(functools.reduce(flow.add, own.values()))

        reseed(self.config.seed, Purpose.PASSES, self.step)
        self.model.train()
        self.optimizer.zero_grad()
        flow.parallel.accumulate_gradients(scaled_loss, flow.arange(len(batches)), steps=len(batches))
        self.scaler.unscale_(self.optimizer)
        if any(group.get("clip_grad_max_norm") is not None for group in self.optimizer.param_groups):
            self.optimizer.clip_grad()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        names = dict.fromkeys(name for own in terms for name in own)  # a micro-batch may lack a term
        means = {
            name: flow.stack([own[name] for own in terms if name in own]).sum().item() / len(terms) for name in names
        }
        return means | {"loss": sum(means.values()), "lr": max(group["lr"] for group in self.optimizer.param_groups)}

    def _autocast(self) -> contextlib.AbstractContextManager[Any]:
        return autocast_everywhere(getattr(flow, self.config.amp) if self.config.amp else None)


def _rate_factor(config: Config, step: int) -> float:
    warmup, final = config.schedule.warmup_steps, config.schedule.final_factor
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / max(config.steps - 1 - warmup, 1)
    left = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[config.schedule.decay]
    return final + (1 - final) * left


def _plan(config: Config) -> ParallelPlan:
    world, sizes = flow.env.get_world_size(), {"tensor": config.parallel.tensor, "pipeline": config.parallel.pipeline}
    data, left_over = divmod(world, math.prod(sizes.values()))
    if left_over:
        raise ValueError(f"`parallel` asks for {sizes}, whose product does not divide the number of ranks, {world}.")
    used: dict[str, Any] = {name: size for name, size in (sizes | {"data": data}).items() if size > 1}
    return ParallelPlan(device=config.device, **used)


def _check_spread(task: Task, model: flow.nn.Module) -> None:
    if flow.env.get_world_size() > 1 and not any(parameter.is_global for parameter in model.parameters()):
        raise ValueError(
            f"{type(task).__name__}.model does not follow its plan, so each rank would do all the work."
            " Spread the model with `plan.place` and its inputs with `plan.activations`, or run on one rank."
        )


def _optimizer(config: Config, model: flow.nn.Module) -> optim.Optimizer:
    settings = config.optimizer
    found = {name: getattr(home, name) for home in (optim, extra_optim) for name in dir(home)}
    kinds: dict[str, Any] = {name: kind for name, kind in found.items() if hasattr(kind, "zero_grad")}
    del kinds["Optimizer"], kinds["CombinedOptimizer"]
    check_known(settings.name, kinds, kind="optimizer")
    options = inspect.signature(kinds[settings.name]).parameters.keys() - {"params"}
    for key in settings.options:
        check_known(key, options, "optimizer.options.")
    for pattern, changes in settings.overrides.items():
        for key in changes:
            check_known(key, options | {"clip_grad_max_norm", "clip_grad_norm_type"}, f"optimizer.overrides.{pattern}.")
    shared = {key: value for key, value in vars(settings).items() if key not in ("name", "lr", "options")}
    groups = get_default_optimizer_params(model, settings.lr, **shared)
    try:
        optimizer: optim.Optimizer = kinds[settings.name](groups, lr=settings.lr, **settings.options)
    except TypeError as fault:
        given = {"options": settings.options, "overrides": settings.overrides}
        raise ValueError(f"{settings.name} cannot take a value under `optimizer`, in {given}: {fault}.") from None
    if config.parallel.zero_stage:
        flow.parallel.enable_zero(optimizer, config.parallel.zero_stage)
    return optimizer


def _checkpoint_blocks(task: Task, model: flow.nn.Module) -> None:
    blocks = list(task.blocks(model))
    if not blocks:
        raise ValueError(f"`activation_checkpointing` needs modules, but {type(task).__name__}.blocks gives none.")
    for block in blocks:
        block.forward = functools.partial(checkpoint, block.forward)
