"""Models that run on one rank or on many."""

from fluvial.models.gpt import GPT, GPTConfig
from fluvial.models.gpt2_weights import load_gpt2
from fluvial.models.hub import pretrained_file
from fluvial.models.parallel_plan import ParallelPlan
from fluvial.models.resnet import ResNet, load_resnet

__all__ = ["GPT", "GPTConfig", "ParallelPlan", "ResNet", "load_gpt2", "load_resnet", "pretrained_file"]
