"""Models that run on one rank or on many."""

from fluvial.models.gpt import GPT, GPTConfig
from fluvial.models.parallel_plan import ParallelPlan

__all__ = ["GPT", "GPTConfig", "ParallelPlan"]
