"""Models that run on one rank or on many."""

from fluvial.models.gpt import GPT, GPTConfig
from fluvial.models.gpt2_weights import load_gpt2, pretrained_file
from fluvial.models.parallel_plan import ParallelPlan

__all__ = ["GPT", "GPTConfig", "ParallelPlan", "load_gpt2", "pretrained_file"]
