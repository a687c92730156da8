"""Train the task that a config file describes."""

from __future__ import annotations

import argparse
import json
import sys

import fluvial as flow
from fluvial.trainer.config import load_config
from fluvial.trainer.loop import Trainer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a YAML file")
    parser.add_argument("overrides", nargs="*", metavar="a.b=value", help="settings that win over the file's")
    parser.add_argument("--resume", action="store_true", help="go on from the latest checkpoint, if there is one")
    parser.add_argument(
        "--eval-only", action="store_true", help="evaluate the latest checkpoint, or else the new model"
    )


def run(options: argparse.Namespace) -> int:
    """Returns the exit status. A fault in the settings or the files is one line, and any other a traceback."""
    try:
        trainer = Trainer(load_config(options.config, options.overrides))
        if options.resume or options.eval_only:
            _resume(trainer)
        if not options.eval_only:
            trainer._check_ready()
        elif not len(trainer.task.eval_set):
            raise ValueError(f"--eval-only needs samples, but {type(trainer.task).__name__} has no `eval_set`.")
    except (ImportError, OSError, ValueError) as fault:
        return _refuse(fault)
    if options.eval_only:
        scores = trainer.evaluate()
        if flow.env.get_rank() == 0:
            print(json.dumps({"step": trainer.step} | scores))
        return 0
    try:
        trainer.train()
    except FileExistsError as fault:
        return _refuse(fault)
    return 0


def _resume(trainer: Trainer) -> None:
    try:
        if not trainer.resume() and flow.env.get_rank() == 0:
            print(f"{trainer.output} has no checkpoint, so the model is a new one.", file=sys.stderr)
    except RuntimeError as fault:  # a damaged checkpoint, or a newer one
        raise ValueError(fault) from None


def _refuse(fault: Exception) -> int:
    print(f"error: {fault}", file=sys.stderr)
    return 1
