"""What runs around each step: evaluation and logs."""

from __future__ import annotations

import contextlib
import json
import math
import time
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from fluvial.core.optional import require
from fluvial.serialization import drafts

if TYPE_CHECKING:
    from fluvial.trainer.loop import Trainer


class Hook:
    """Override any of these. They run on every rank, and `after_train` even if training fails.

    >>> class Printer(Hook):
    ...     def after_step(self, trainer):
    ...         print(trainer.step, trainer.metrics["loss"])
    """

    def before_train(self, trainer: Trainer) -> None:
        """Runs before the first step of each call of `train`."""

    def before_step(self, trainer: Trainer) -> None:
        """`trainer.step` does not count this step yet."""

    def after_step(self, trainer: Trainer) -> None:
        """`trainer.step` counts this step. What is added to `trainer.metrics` is logged."""

    def after_train(self, trainer: Trainer) -> None:
        """Runs as `train` ends, even if by an exception."""


class Evaluator(Hook):
    def after_step(self, trainer: Trainer) -> None:
        if len(trainer.task.eval_set) and trainer.is_due(trainer.config.evaluation.period):
            trainer.metrics |= {f"eval/{name}": value for name, value in trainer.evaluate().items()}


class Logger(Hook):
    """A progress bar, `metrics.json` and TensorBoard's files. It is for one rank."""

    def before_train(self, trainer: Trainer) -> None:
        self.path = trainer.output / "metrics.json"
        self.drop_after(self.path, trainer.step)
        self.board = require("tensorboardX").SummaryWriter(
            str(trainer.output / "tensorboard"), purge_step=trainer.step + 1
        )
        self.progress = tqdm(
            desc="training", total=trainer.config.steps, initial=trainer.step, unit="step", disable=None
        )

    @staticmethod
    def drop_after(path: Path, step: int) -> None:
        """A run that is resumed drops what was logged after its checkpoint, and a line that a kill has cut."""
        with drafts.writing(path) as log:
            for line in path.read_bytes().splitlines() if path.exists() else ():
                with contextlib.suppress(LookupError, RecursionError, TypeError, ValueError):
                    if json.loads(line)["step"] <= step:
                        log.write(line + b"\n")

    def before_step(self, trainer: Trainer) -> None:
        self.start = time.perf_counter()

    def after_step(self, trainer: Trainer) -> None:
        self.progress.set_postfix_str(f"loss {trainer.metrics['loss']:.4g}", refresh=False)
        self.progress.update()
        scores = {name: value for name, value in trainer.metrics.items() if name.startswith("eval/")}
        if scores:
            self.progress.write(f"step {trainer.step}: " + ", ".join(f"{name} {x:.4g}" for name, x in scores.items()))
        if scores or trainer.is_due(trainer.config.log_period):
            metrics = {name: float(value) for name, value in trainer.metrics.items()}
            metrics["seconds"] = time.perf_counter() - self.start
            finite = {
                name: value if math.isfinite(value) else None for name, value in metrics.items()
            }  # JSON has no NaN
            with self.path.open("a") as log:
                print(json.dumps({"step": trainer.step} | finite), file=log)
            for name, value in metrics.items():
                self.board.add_scalar(name, value, trainer.step)

    def after_train(self, trainer: Trainer) -> None:
        self.progress.close()
        self.board.close()
