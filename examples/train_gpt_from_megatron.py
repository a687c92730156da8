"""Train a small GPT from a Megatron dataset: your own, or one made here from the bytes of a text's paragraphs."""

import argparse
import math
import random
import sys
import tempfile
from pathlib import Path
from pydoc_data import topics

from tqdm import trange

import fluvial as flow
from fluvial import nn
from fluvial.extras import data
from fluvial.models import GPT, GPTConfig

CONTEXT, BATCH, VALIDATION_BATCHES = 64, 24, 20
SPLITS = 9, 1  # shares of the documents, for training and validation


def convert(text: str, prefix: Path) -> Path:
    paragraphs = text.split("\n\n")
    random.Random(0).shuffle(paragraphs)  # a split is a run of documents
    with data.GPTIndexedBinDataWriter(prefix, flow.uint8) as writer:
        for paragraph in paragraphs:
            writer.write(list(f"{paragraph}\n\n".encode()))
    return prefix


class TrainingStep(nn.Graph):
    def __init__(self, model: GPT, optimizer: flow.optim.Optimizer) -> None:
        super().__init__()
        self.model = model
        self.add_optimizer(optimizer)

    def build(self, tokens: flow.Tensor) -> flow.Tensor:
        loss = self.model.loss(tokens[:, :-1], tokens[:, 1:])
        loss.backward()
        return loss


def train(prefix: Path, options: argparse.Namespace) -> None:
    flow.manual_seed(options.seed)
    training, validation = (
        nn.GPTIndexedBinDataReader(prefix, CONTEXT, batches * BATCH, BATCH, split_sizes=SPLITS, split_index=index)
        for index, batches in enumerate((options.steps, VALIDATION_BATCHES))
    )
    model = GPT(GPTConfig(options.vocab_size, CONTEXT, layers=4, heads=4, width=96))
    optimizer = flow.optim.AdamW(model.parameters(), betas=(0.9, 0.99))
    take_step = TrainingStep(model, optimizer)
    for step in trange(1, options.steps + 1, desc="training", leave=False, disable=None):
        decay = 0.55 + 0.45 * math.cos(math.pi * step / options.steps)
        optimizer.param_groups[0]["lr"] = 4e-3 * min(step / 50, 1) * decay
        loss = take_step(training())
        if step == 1 or step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    model.eval()
    with flow.no_grad():
        batches = (validation() for _ in range(VALIDATION_BATCHES))
        total = sum(model.loss(tokens[:, :-1], tokens[:, 1:]).item() for tokens in batches)
    print(f"validation loss {total / VALIDATION_BATCHES:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--prefix", type=Path, help="an existing dataset's path, without .bin or .idx")
    source.add_argument("--text", type=Path, help="a UTF-8 file (default: Python's language reference)")
    parser.add_argument("--vocab-size", type=int, default=256, help="one more than the largest token")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.steps, options.vocab_size) < 1:
        parser.error("--steps and --vocab-size must be positive.")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            text = options.text.read_text("utf-8") if options.text else "\n".join(topics.topics.values())
            train(options.prefix or convert(text, Path(scratch, "text")), options)
        except (IndexError, OSError, RuntimeError, ValueError) as failure:
            sys.exit(f"error: {failure}")


if __name__ == "__main__":
    main()
