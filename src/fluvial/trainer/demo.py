"""Train a small character-level GPT, then print its validation loss and a sample."""

from __future__ import annotations

import argparse
import io
import math
import sys
from collections.abc import Callable, Sequence
from pydoc_data import topics
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from fluvial import ops, optim
from fluvial.autograd import no_grad
from fluvial.distributed import env
from fluvial.graph import Graph
from fluvial.models import GPT, GPTConfig, ParallelPlan
from fluvial.trainer.text import read_text

if TYPE_CHECKING:
    from fluvial import Tensor

CONTEXT, BATCH = 64, 24  # 2, 3, 4, 6 or 8 ranks can share a batch evenly
LAYERS, HEADS, WIDTH, DROPOUT = 4, 4, 96, 0.1
PEAK_RATE, WARMUP_STEPS = 4e-3, 50
VALIDATION_SHARE, VALIDATION_BATCHES = 10, 20  # the last tenth of the text is held out
SAMPLE_LENGTH = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--text", metavar="FILE", help="the text to learn from (default: Python's language reference)")
    add("--steps", type=_count, default=800, help="how many steps to train for (default: %(default)s)")
    add("--seed", type=_count, default=0, help="seeds the weights, the batches and dropout (default: %(default)s)")
    add("--parallel", choices=ParallelPlan.KINDS, default="none", help="how the ranks of a launched job share the work")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="where the model runs (default: %(default)s)")
    add("--eager", action="store_true", help="run op by op, instead of as a compiled graph")
    add("--print-losses", action="store_true", help="print each step's loss, instead of a progress bar")


def _count(argument: str) -> int:
    if not argument.isdecimal() or int(argument) >= 2**63:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 to 2**63 - 1, but got {argument!r}")
    return int(argument)


def training_text(path: str | None) -> str:
    text = "\n".join(topics.topics.values()) if path is None else read_text(path)
    if len(text) < (needed := VALIDATION_SHARE * (CONTEXT + 1)):
        raise ValueError(f"{path} is too short: it has {len(text)} characters, and training needs at least {needed}.")
    return text


def random_batch(tokens: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Stretches of the text, and the character that follows each position. Every rank draws the same ones."""
    places = rng.integers(len(tokens) - CONTEXT, size=(BATCH, 1)) + np.arange(CONTEXT)
    return ops.from_numpy(tokens[places]), ops.from_numpy(tokens[places + 1])


def learning_rate(step: int, steps: int) -> float:
    """A linear warm-up, then a cosine down to a tenth."""
    return PEAK_RATE * min(step / WARMUP_STEPS, 1) * (0.55 + 0.45 * math.cos(math.pi * step / steps))


class TrainingStep(Graph):
    def __init__(self, model: GPT, optimizer: optim.Optimizer) -> None:
        super().__init__()
        self.model = model
        self.add_optimizer(optimizer)

    def build(self, inputs: Tensor, targets: Tensor) -> Tensor:
        loss = self.model.loss(inputs, targets)
        loss.backward()
        return loss


def eager_step(model: GPT, optimizer: optim.Optimizer) -> Callable[[Tensor, Tensor], Tensor]:
    def step(inputs: Tensor, targets: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = model.loss(inputs, targets)
        loss.backward()
        optimizer.step()
        return loss

    return step


def train(text: str, options: argparse.Namespace) -> None:
    speaks = env.get_rank() == 0
    say = print if speaks else lambda *_: None
    alphabet, tokens = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    training, validation = np.split(tokens, [-(len(tokens) // VALIDATION_SHARE)])
    rng = np.random.default_rng(options.seed)

    ops.manual_seed(options.seed)
    model = GPT(GPTConfig(len(alphabet), CONTEXT, LAYERS, HEADS, WIDTH, DROPOUT))
    model.parallelize(ParallelPlan(options.parallel, device=options.device))
    # Local and global tensors count their draws apart. From a new seed both start at 0, so dropout is the same.
    ops.manual_seed(options.seed + 1)
    optimizer = optim.AdamW(model.parameters(), betas=(0.9, 0.99))
    take_step = eager_step(model, optimizer) if options.eager else TrainingStep(model, optimizer)
    say(f"{sum(p.numel() for p in model.parameters()):,} parameters, {len(text):,} characters")

    progress = tqdm(range(1, options.steps + 1), "training", unit="step", disable=options.print_losses or not speaks)
    for step in progress:
        optimizer.param_groups[0]["lr"] = learning_rate(step, options.steps)
        loss = take_step(*random_batch(training, rng)).item()  # on every rank, since reading a global tensor gathers it
        progress.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        if options.print_losses:
            say(f"step {step} loss {loss:.6f}")

    model.eval()
    with no_grad():
        losses = [model.loss(*random_batch(validation, rng)).item() for _ in range(VALIDATION_BATCHES)]
    say(f"validation loss {np.mean(losses):.6f}\n")
    sample = model.generate(ops.from_numpy(validation[None, :1]), SAMPLE_LENGTH, temperature=0.7)
    say("".join(map(chr, alphabet[sample[0].numpy(force=True)])))


def run(options: argparse.Namespace) -> int:
    """Returns the exit status."""
    try:
        if options.parallel == "none" and env.get_world_size() > 1:
            raise ValueError(
                f"{env.get_world_size()} ranks need --parallel data, tensor or pipeline to share the work."
            )
        text = training_text(options.text)
    except ValueError as failure:
        if env.get_rank() == 0:
            print(f"error: {failure}", file=sys.stderr)
        return 1
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal may lack some of the sample's letters
    train(text, options)
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    return run(parser.parse_args(arguments))
