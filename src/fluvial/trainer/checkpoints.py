"""A run's periodic, best and final checkpoints.

The data's order and all random numbers follow from the seed and the step, so neither is saved.
"""

from __future__ import annotations

import contextlib
import math
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fluvial as flow
from fluvial.nn.modules.loading import fault_in
from fluvial.nn.modules.rollback import undone_on_failure
from fluvial.serialization import drafts, files
from fluvial.serialization.sharded.index import INDEX, path_inside
from fluvial.serialization.sharded.reading import Reader
from fluvial.trainer.config import check_known
from fluvial.trainer.hooks import Hook

if TYPE_CHECKING:
    from fluvial.trainer.loop import Trainer

_VERSION = 1
_POINTER = "last_checkpoint"  # it names a folder only once that is whole
_PERIODIC = re.compile(r"step_([0-9]{7,})")
_LONGEST_NAME = 255
_KINDS: dict[str, Any] = {
    "model": dict, "optimizer": dict, "scaler": dict, "step": int, "best": int | float | None, "settings": dict,
}  # fmt: skip


def latest(output: Path) -> Path | None:
    if not os.path.lexists(pointer := output / _POINTER):
        return None
    with open(path_inside(str(output), _POINTER), "rb") as file:
        name = os.fsdecode(file.read(_LONGEST_NAME).strip())
    if name not in os.listdir(output) or not (output / name).is_dir():
        raise ValueError(f"{pointer} names {name!r}, which is no folder beside it. Write a checkpoint's name into it.")
    return Path(path_inside(str(output), os.path.join(name, INDEX))).parent


class Checkpointer(Hook):
    def __init__(self) -> None:
        self.best: float | None = None

    def after_step(self, trainer: Trainer) -> None:
        config, scores = trainer.config, {x.removeprefix("eval/") for x in trainer.metrics if x.startswith("eval/")}
        is_misnamed = bool(scores) and config.evaluation.metric not in scores
        if scores and not is_misnamed:
            score = trainer.metrics[f"eval/{config.evaluation.metric}"]
            sign = -1 if config.evaluation.best_is == "min" else 1
            if math.isfinite(score) and (self.best is None or sign * score > sign * self.best):
                self.best = score
                self._save(trainer, "best")
        if trainer.is_due(config.checkpoints.period) or is_misnamed:
            name = "final" if trainer.step == config.steps else f"step_{trainer.step:07d}"
            self._save(trainer, name)
            if flow.env.get_rank() == 0:
                with drafts.writing(trainer.output / _POINTER) as pointer:
                    pointer.write(f"{name}\n".encode())
                _prune(trainer.output, trainer.step, config.checkpoints.keep)
        if is_misnamed:  # only now, so that the run can be resumed with the right name
            check_known(config.evaluation.metric, scores, kind="`evaluation.metric`")

    def _save(self, trainer: Trainer, name: str) -> None:
        state = {key: getattr(trainer, key).state_dict() for key in ("model", "optimizer", "scaler")}
        state |= {"version": _VERSION, "step": trainer.step, "best": self.best, "settings": _settings(trainer)}
        flow.parallel.save(state, trainer.output / name)

    def restore(self, trainer: Trainer, folder: Path) -> None:
        """The optimizer's options stay those of the config. A failure changes nothing."""
        state = flow.parallel.load(folder, like={"model": trainer.model, "optimizer": trainer.optimizer})
        _check_format(state, folder)
        then, now = state["settings"], _settings(trainer)
        with _refusing_misfits(folder), undone_on_failure([trainer.optimizer, trainer.scaler]):
            if then["optimizer"] != now["optimizer"]:
                raise ValueError(f"it was trained by {then['optimizer']}, not {now['optimizer']}.")
            for key, own in trainer.model.state_dict().items():  # first, as the clearest sign of another model
                if isinstance(own, flow.Tensor) and (fault := fault_in(key, state["model"].get(key, own), own, False)):
                    raise ValueError(fault)
            if then["groups"] != now["groups"]:
                raise ValueError("it has other parameters, or its optimizer grouped them in another way.")
            best = state["best"] if then["best_by"] == now["best_by"] else None
            options = [dict(group) for group in trainer.optimizer.param_groups]
            trainer.optimizer.load_state_dict(state["optimizer"])
            if state["scaler"]:  # one that was off has no state
                trainer.scaler.load_state_dict(state["scaler"])
            trainer.model.load_state_dict(state["model"])  # last, since it writes in place
        for group, own in zip(trainer.optimizer.param_groups, options):
            group.update(own)
        trainer.step, self.best = state["step"], _score_in(trainer.output / "best", now["best_by"], best)


def _score_in(folder: Path, best_by: list[str], otherwise: float | None) -> float | None:
    """The best checkpoint may be later than the one that is resumed, and a worse one must not replace it."""
    with contextlib.suppress(OSError, *files.SIGNS_OF_BAD_STRUCTURE), Reader(folder) as reader:
        if (state := reader.outline())["settings"]["best_by"] == best_by:
            return float(state["best"])
    return otherwise


def _check_format(state: Any, folder: Path) -> None:
    if not isinstance(state, dict) or type(state.get("version")) is not int:
        raise files.damaged(folder, "the trainer did not write it")
    if state["version"] > _VERSION:
        raise files.too_new(folder, state["version"], _VERSION)
    wrong = [key for key, kind in _KINDS.items() if key not in state or not isinstance(state[key], kind)]
    if wrong or state["step"] < 0:
        raise files.damaged(folder, f"it has no valid {(wrong or ['step'])[0]!r}")


@contextlib.contextmanager
def _refusing_misfits(folder: Path) -> Iterator[None]:
    try:
        yield
    except files.SIGNS_OF_BAD_STRUCTURE as fault:
        reason = " ".join(" ".join(str(fault).splitlines()[:2]).split())
        raise ValueError(
            f"{folder} does not fit this config: {reason} Go back to its settings, or set another `output`."
        ) from None


def _prune(output: Path, step: int, keep: int) -> None:
    """Folders that a kill has left without an index go too, and do not count among those kept."""
    numbered = [(int(found[1]), path) for path in output.iterdir() if (found := _PERIODIC.fullmatch(path.name))]
    older = [path for number, path in sorted(numbered) if number <= step and path.is_dir() and not path.is_symlink()]
    kept = [folder for folder in older if (folder / INDEX).exists()][-keep:]
    for folder in older:
        if folder not in kept:
            (folder / INDEX).unlink(missing_ok=True)
            shutil.rmtree(folder)


def _settings(trainer: Trainer) -> dict[str, Any]:
    """What gives the optimizer's state and the best score their meaning."""
    config, names = trainer.config, {parameter: name for name, parameter in trainer.model.named_parameters()}
    return {
        "optimizer": config.optimizer.name,
        "groups": [[names.get(x) for x in group["params"]] for group in trainer.optimizer.param_groups],
        "best_by": [config.evaluation.best_is, config.evaluation.metric],
    }
