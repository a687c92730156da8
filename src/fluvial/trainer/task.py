"""What a trainer needs to know about a problem."""

from __future__ import annotations

import importlib
import inspect
import os
import runpy
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from fluvial import Tensor, nn
from fluvial.parallel import ParallelPlan, TransformerLayer
from fluvial.trainer.config import check_known
from fluvial.utils.data import default_collate

_TYPES: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (float, int),
    "bool": (bool,),
    "str": (str, os.PathLike),
    "None": (type(None),),
}


class Task:
    """A subclass sets `train_set` and perhaps `eval_set`, and defines `model` and `loss`.

    Its constructor takes the settings under `task`. Every rank reads whole batches, and the model takes its share.

    >>> class Line(Task):
    ...     train_set = [flow.tensor([1.0]), flow.tensor([2.0])]
    ...
    ...     def model(self, plan):
    ...         return flow.nn.Linear(1, 1)
    ...
    ...     def loss(self, model, batch):
    ...         return (model(batch) - 3 * batch).square().mean()
    >>> list(Line().evaluate(flow.nn.Identity(), [flow.ones(2, 1)]).items())
    [('loss', 4.0)]
    """

    train_set: Any = ()  # each has a length, and is indexed by number
    eval_set: Any = ()
    metrics: tuple[str, ...] = ()  # the keys of `evaluate`, so that a wrong `evaluation.metric` is refused at once

    def model(self, plan: ParallelPlan) -> nn.Module:
        """A new model, spread as `plan` says."""
        raise NotImplementedError(f"{type(self).__name__} has no `model` method. Define one that makes the model.")

    def loss(self, model: Any, batch: Any) -> Tensor | Mapping[str, Tensor]:
        """A batch's mean loss, or named terms that add up to it."""
        raise NotImplementedError(f"{type(self).__name__} has no `loss` method. Define one that scores a batch.")

    def collate(self, samples: list[Any]) -> Any:
        """A batch of the samples."""
        return default_collate(samples)

    def blocks(self, model: Any) -> Iterable[nn.Module]:
        """The modules whose activations `activation_checkpointing` computes again."""
        return [module for module in model.modules() if isinstance(module, TransformerLayer)]

    def evaluate(self, model: Any, batches: Iterable[Any]) -> dict[str, float]:
        """Metrics of `eval_set`'s batches. By default, the mean of their losses."""
        losses = [sum(term.item() for term in terms_of(self.loss(model, batch)).values()) for batch in batches]
        return {"loss": sum(losses) / len(losses)}


def terms_of(loss: Tensor | Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {"loss": loss} if isinstance(loss, Tensor) else {name: term.sum() for name, term in loss.items()}


def make_task(settings: Mapping[str, Any]) -> Task:
    """`name` is one of `fluvial.trainer.tasks`, or `package.module:Class`, or `file.py:Class`."""
    arguments = dict(settings)
    if not isinstance(name := arguments.pop("name", None), str):
        raise ValueError("`task.name` must name a task, such as `LanguageModelling` or `my_file.py:MyTask`.")
    home, _, name = name.rpartition(":")
    tasks = {key: x for key, x in _names_in(home).items() if isinstance(x, type) and issubclass(x, Task)}
    check_known(name, tasks.keys() - {"Task"}, kind="task")
    parameters = inspect.signature(tasks[name]).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in arguments:
            check_known(key, parameters, "task.")
        for key, parameter in parameters.items():
            if parameter.default is parameter.empty and key not in arguments:
                raise ValueError(f"the task {name} needs the setting `task.{key}`.")
    for key in arguments.keys() & parameters.keys():
        _check_type(key, arguments[key], parameters[key].annotation)
    return tasks[name](**arguments)


def _names_in(home: str) -> dict[str, Any]:
    """As under `python`, a file can import its neighbours, and a module can be in the current folder."""
    is_file = home.endswith(".py")
    if home and (folder := os.path.abspath(os.path.dirname(home) if is_file else "")) not in sys.path:
        sys.path.append(folder)
    return runpy.run_path(home) if is_file else vars(importlib.import_module(home or f"{__package__}.tasks"))


def _check_type(key: str, value: Any, annotation: Any) -> None:
    """Only the types of YAML's plain values are checked."""
    wanted = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    names = wanted.split(" | ")
    if set(names) <= _TYPES.keys() and not any(isinstance(value, _TYPES[name]) for name in names):
        raise ValueError(f"`task.{key}` must be {' or '.join(names)}, but is {value!r}.")
