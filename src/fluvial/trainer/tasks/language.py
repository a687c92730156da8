"""Predicting each token of a text from those before it."""

from __future__ import annotations

from collections.abc import Iterable
from pydoc_data import topics

import numpy as np

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.core.optional import require
from fluvial.models import GPT, GPTConfig, load_gpt2, pretrained_file
from fluvial.parallel import ParallelPlan
from fluvial.trainer.task import Task
from fluvial.trainer.text import read_text

_HELD_OUT = 20  # one window in so many, from the text's end


class LanguageModelling(Task):
    """A new GPT on a text's UTF-8 bytes, or a `pretrained` GPT-2 on its tokens. The default text is Python's reference.

    `layers`, `heads`, `width` and `dropout` are those of a new model.

    >>> LanguageModelling(context=16).train_set[0].shape
    fluvial.Size([17])
    """

    def __init__(
        self,
        text: str | None = None,
        pretrained: str | None = None,
        context: int = 64,
        layers: int | None = None,
        heads: int | None = None,
        width: int | None = None,
        dropout: float | None = None,
    ) -> None:
        given = {"layers": layers, "heads": heads, "width": width, "dropout": dropout}
        sizes = {name: value for name, value in given.items() if value is not None}
        if pretrained and sizes:
            raise ValueError(f"LanguageModelling: {pretrained} has sizes of its own, so leave out {list(sizes)}.")
        self.pretrained = pretrained
        self.config = GPTConfig(256, context, **{"layers": 4, "heads": 4, "width": 96} | sizes)  # type: ignore[arg-type]
        tokens = self._tokens("\n".join(topics.topics.values()) if text is None else read_text(text))
        if len(tokens) < 2 * context + 1:
            raise ValueError(f"LanguageModelling: {text} has {len(tokens)} tokens, too few for a context of {context}.")
        windows = tokens.unfold(0, context + 1, context)
        self.train_set, self.eval_set = windows.tensor_split([-max(len(windows) // _HELD_OUT, 1)])

    def _tokens(self, text: str) -> Tensor:
        if not self.pretrained:
            return flow.tensor(np.frombuffer(text.encode(), np.uint8), dtype=flow.int64)
        tokenizers, path = require("tokenizers"), pretrained_file(self.pretrained, "tokenizer.json")
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as fault:  # the library raises nothing narrower
            raise ValueError(f"LanguageModelling: {path} is damaged: {fault}. Fetch it again.") from None
        return flow.tensor(tokenizer.encode(text).ids)

    def model(self, plan: ParallelPlan) -> GPT:
        model = load_gpt2(self.pretrained) if self.pretrained else GPT(self.config)
        if self.config.context > model.config.context:
            raise ValueError(
                f"LanguageModelling: `context` is {self.config.context}, but {self.pretrained} has room for"
                f" {model.config.context}."
            )
        return model.parallelize(plan)

    def loss(self, model: GPT, batch: Tensor) -> Tensor:
        return model.loss(batch[:, :-1], batch[:, 1:])

    def blocks(self, model: GPT) -> Iterable[nn.Module]:
        return model.blocks
