"""Each step's samples and random numbers. They follow from the seed and the step alone, so a run resumes exactly."""

from __future__ import annotations

import enum
import functools
import random
from collections.abc import Iterable
from typing import Any

import numpy as np

import fluvial as flow
from fluvial.trainer.config import Config
from fluvial.trainer.task import Task
from fluvial.utils.data import DataLoader, Dataset


class Purpose(enum.IntEnum):
    WEIGHTS, ORDER, SAMPLES, PASSES, EVALUATION = range(5)


def reseed(seed: int, purpose: Purpose, step: int = 0) -> None:
    derived = int(np.random.SeedSequence([seed, purpose, step]).generate_state(1)[0])
    for seeder in flow.manual_seed, random.seed, np.random.seed:
        seeder(derived)


@functools.lru_cache(maxsize=2)
def _shuffle(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, Purpose.ORDER, epoch]).permutation(count)


class _Steps(Dataset[list[Any]]):
    """The micro-batches of each step. Each epoch is another shuffle, and a batch may span two."""

    def __init__(self, config: Config, task: Task) -> None:
        self.config, self.task = config, task

    def __getitem__(self, step: int) -> list[Any]:
        config, samples = self.config, self.task.train_set
        places = (divmod(step * config.batch_size + n, len(samples)) for n in range(config.batch_size))
        chosen = [_shuffle(config.seed, epoch, len(samples))[place] for epoch, place in places]
        reseed(config.seed, Purpose.SAMPLES, step)
        parts = np.split(np.array(chosen), config.accumulation_steps)
        return [self.task.collate([samples[n] for n in part.tolist()]) for part in parts]


def steps_from(first: int, config: Config, task: Task) -> Iterable[list[Any]]:
    steps = range(first, config.steps)
    context = "fork" if config.workers else None  # in every Python, since a task need not be picklable
    return DataLoader(
        _Steps(config, task),
        None,
        sampler=steps,
        num_workers=config.workers,
        collate_fn=list,
        multiprocessing_context=context,
    )
