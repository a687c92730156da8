"""A run's periodic, best and final checkpoints.

The data's order and all random numbers follow from the seed and the step, so neither is saved.
"""

from __future__ import annotations

import math
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fluvial as flow
from fluvial.trainer.config import check_known
from fluvial.trainer.hooks import Hook

if TYPE_CHECKING:
    from fluvial.trainer.loop import Trainer

_VERSION = 1
_POINTER = "last_checkpoint"  # it names a folder only once that is whole


def latest(output: Path) -> Path | None:
    return output / (output / _POINTER).read_text().strip() if (output / _POINTER).exists() else None


class Checkpointer(Hook):
    def __init__(self) -> None:
        self.best: float | None = None

    def after_step(self, trainer: Trainer) -> None:
        config, scores = trainer.config, {x.removeprefix("eval/") for x in trainer.metrics if x.startswith("eval/")}
        is_misnamed = bool(scores) and config.evaluation.metric not in scores
        if scores and not is_misnamed:
            score, sign = (
                trainer.metrics[f"eval/{config.evaluation.metric}"],
                1 - 2 * (config.evaluation.best_is == "min"),
            )
            if math.isfinite(score) and (self.best is None or sign * score > sign * self.best):
                self.best = score
                self._save(trainer, "best")
        if trainer.is_due(config.checkpoints.period) or is_misnamed:
            name = "final" if trainer.step == config.steps else f"step_{trainer.step:07d}"
            self._save(trainer, name)
            if flow.env.get_rank() == 0:
                _point_to(trainer.output, name)
                older = [
                    folder
                    for folder in sorted(trainer.output.glob("step_" + "[0-9]" * 7))
                    if int(folder.name[5:]) <= trainer.step
                ]
                for folder in older[: -config.checkpoints.keep]:
                    shutil.rmtree(folder)
        if is_misnamed:  # only now, so that the run can be resumed with the right name
            check_known(config.evaluation.metric, scores, kind="`evaluation.metric`")

    def _save(self, trainer: Trainer, name: str) -> None:
        state = {key: part.state_dict() for key, part in _parts(trainer).items()}
        state |= {"version": _VERSION, "step": trainer.step, "best": self.best, "settings": _settings(trainer)}
        flow.parallel.save(state, trainer.output / name)

    def restore(self, trainer: Trainer, folder: Path) -> None:
        """The optimizer's options stay those of the config."""
        parts = _parts(trainer)
        state = flow.parallel.load(folder, like={key: parts[key] for key in ("model", "optimizer")})
        if state.get("version") != _VERSION:
            raise ValueError(
                f"{folder} has the trainer's format {state.get('version')}, not {_VERSION}. Upgrade fluvial."
            )
        options = [dict(group) for group in trainer.optimizer.param_groups]
        now = _settings(trainer)
        then = state.get("settings", now)
        try:
            if then["optimizer"] != now["optimizer"]:
                raise ValueError(f"it was trained by {then['optimizer']}, not {now['optimizer']}.")
            for key, part in parts.items():
                if state[key]:  # a scaler that was off has no state
                    part.load_state_dict(state[key])
            if then["groups"] != now["groups"]:
                raise ValueError("its optimizer grouped the parameters in another way.")
        except (RuntimeError, ValueError) as fault:
            reason = " ".join(" ".join(str(fault).splitlines()[:2]).split())
            raise ValueError(
                f"{folder} does not fit this config: {reason} Go back to its settings, or set another `output`."
            ) from None
        for group, own in zip(trainer.optimizer.param_groups, options):
            group.update(own)
        trainer.step, self.best = state["step"], state["best"] if then["best_by"] == now["best_by"] else None


def _settings(trainer: Trainer) -> dict[str, Any]:
    """What gives the optimizer's state and the best score their meaning."""
    config, names = trainer.config, {parameter: name for name, parameter in trainer.model.named_parameters()}
    return {
        "optimizer": config.optimizer.name,
        "groups": [[names.get(x) for x in group["params"]] for group in trainer.optimizer.param_groups],
        "best_by": [config.evaluation.best_is, config.evaluation.metric],
    }


def _parts(trainer: Trainer) -> dict[str, Any]:
    return {"model": trainer.model, "optimizer": trainer.optimizer, "scaler": trainer.scaler}


def _point_to(output: Path, name: str) -> None:
    with (draft := output / f"{_POINTER}.part").open("w") as file:
        print(name, file=file, flush=True)
        os.fsync(file.fileno())
    os.replace(draft, output / _POINTER)
