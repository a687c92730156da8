"""A run's settings, from a YAML file and the command line."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fluvial.core.optional import require
from fluvial.trainer.text import read_text


@dataclass
class Parallel:
    tensor: int = 1
    pipeline: int = 1  # the other ranks share the batch
    zero_stage: int = 0


@dataclass
class Optimizer:
    name: str = "AdamW"
    lr: float = 1e-4
    weight_decay: float = 0.01
    weight_decay_norm: float | None = 0.0
    weight_decay_bias: float | None = 0.0
    clip_grad_max_norm: float | None = 1.0
    clip_grad_norm_type: float = 2.0
    overrides: dict[str, dict[str, Any]] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


@dataclass
class Schedule:
    decay: str = "cosine"
    warmup_steps: int = 0
    final_factor: float = 0.1


@dataclass
class Checkpoints:
    period: int = 1000
    keep: int = 2


@dataclass
class Evaluation:
    period: int = 1000
    metric: str = "loss"
    best_is: str = "min"


@dataclass
class Config:
    """docs/trainer.md describes each setting.

    >>> Config(steps=10).optimizer.lr
    0.0001
    """

    task: dict[str, Any] = field(default_factory=dict)
    output: str = "output"
    seed: int = 0
    steps: int = 1000
    batch_size: int = 8
    accumulation_steps: int = 1
    device: str = "cpu"
    compile: bool = False
    amp: str | None = None
    activation_checkpointing: bool = False
    log_period: int = 10
    workers: int = 0
    parallel: Parallel = field(default_factory=Parallel)
    optimizer: Optimizer = field(default_factory=Optimizer)
    schedule: Schedule = field(default_factory=Schedule)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    evaluation: Evaluation = field(default_factory=Evaluation)


_CHOICES = {
    "device": ("cpu", "cuda"),
    "amp": (None, "bfloat16", "float16"),
    "parallel.zero_stage": (0, 1, 2, 3),
    "schedule.decay": ("constant", "cosine", "linear"),
    "evaluation.best_is": ("min", "max"),
}
_LEAST = {
    "seed": 0,
    "schedule.warmup_steps": 0,
    "schedule.final_factor": 0,
    "steps": 1,
    "batch_size": 1,
    "accumulation_steps": 1,
    "log_period": 1,
    "workers": 0,
    "parallel.tensor": 1,
    "parallel.pipeline": 1,
    "checkpoints.period": 1,
    "checkpoints.keep": 1,
    "evaluation.period": 1,
    "optimizer.weight_decay": 0,
    "optimizer.weight_decay_norm": 0,
    "optimizer.weight_decay_bias": 0,
    "optimizer.clip_grad_max_norm": 0,
}


def check(config: Config) -> None:
    def setting(path: str) -> Any:
        section, _, name = path.rpartition(".")
        return getattr(getattr(config, section) if section else config, name)

    for path, choices in _CHOICES.items():
        if setting(path) not in choices:
            raise ValueError(f"`{path}` must be one of {list(choices)}, but is {setting(path)!r}.")
    for path, least in _LEAST.items():
        if setting(path) is not None and not setting(path) >= least:
            raise ValueError(f"`{path}` must be at least {least}, but is {setting(path)}.")
    if config.optimizer.clip_grad_max_norm == 0:
        raise ValueError("`optimizer.clip_grad_max_norm` of 0 would zero every gradient. To turn it off, write null.")
    for key in config.optimizer.options.keys() & {"lr", "weight_decay"}:
        raise ValueError(f"`optimizer.options.{key}` would have no effect. Set `optimizer.{key}` instead.")
    if config.batch_size % config.accumulation_steps:
        raise ValueError(
            f"`accumulation_steps`, {config.accumulation_steps}, must divide `batch_size`, {config.batch_size}."
        )


def check_known(key: Any, known: Collection[str], prefix: str = "", kind: str = "setting") -> None:
    if key not in known:
        close = difflib.get_close_matches(str(key), known, 1)
        advice = f"Did you mean `{prefix}{close[0]}`?" if close else f"There are {', '.join(sorted(known))}."
        raise ValueError(f"there is no {kind} `{prefix}{key}`. {advice}")


def _check_keys(given: Any, defaults: Any, prefix: str = "") -> None:
    if not isinstance(given, dict):
        raise ValueError(f"`{prefix[:-1] or 'the file'}` must hold `key: value` pairs, but holds {given!r}.")
    for key, value in given.items():
        check_known(key, vars(defaults), prefix)
        if dataclasses.is_dataclass(getattr(defaults, key)):
            _check_keys(value, getattr(defaults, key), f"{prefix}{key}.")


def load_config(path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Config:
    """The settings in a YAML file, and then `overrides` such as "optimizer.lr=3e-4".

    >>> from pathlib import Path
    >>> _ = Path("run.yaml").write_text("optimizer: {lr: 1e-3}")
    >>> config = load_config("run.yaml", ["steps=5"])
    >>> config.optimizer.lr, config.steps
    (0.001, 5)
    """
    if wrong := [override for override in overrides if "=" not in override]:
        raise ValueError(f"expected an override such as `optimizer.lr=3e-4`, but got {wrong[0]!r}.")
    conf, text = require("omegaconf").OmegaConf, read_text(path, ["utf_8", "utf_16", "utf_32", "cp1252"])
    merged = conf.structured(Config)
    for source, read, given in (path, conf.create, text), ("the overrides", conf.from_dotlist, list(overrides)):
        with _naming(source):
            _check_keys(conf.to_container(settings := read(given)), Config())
            merged = conf.merge(merged, settings)
    with _naming(f"{path} with the overrides" if overrides else path):
        check(config := conf.to_object(merged))
    return config


@contextlib.contextmanager
def _naming(source: object) -> Iterator[None]:
    try:
        yield
    except require("omegaconf.errors").OmegaConfBaseException as fault:
        raise ValueError(f"in {source}, `{fault.full_key}`: {str(fault).splitlines()[0]}") from None
    except require("yaml").MarkedYAMLError as fault:
        place = f" at line {fault.problem_mark.line + 1}" if fault.problem_mark else ""
        advice = "Write `key: value`, and indent with plain spaces."
        raise ValueError(f"in {source}, the YAML is invalid{place}: {fault.problem}. {advice}") from None
    except (require("yaml").YAMLError, AssertionError, ValueError) as fault:
        raise ValueError(f"in {source}, {fault}") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError) as fault:  # PyYAML lets these out
        raise ValueError(f"in {source}, a value is malformed or nested too deeply ({type(fault).__name__}).") from None
