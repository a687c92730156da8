"""The questions that programs ask before they use a GPU. This version has no CUDA backend, so each answer is no."""

from __future__ import annotations

from fluvial.cuda import amp

__all__ = ["amp", "device_count", "empty_cache", "is_available", "is_initialized", "manual_seed", "manual_seed_all"]


def is_available() -> bool:
    """Whether tensors can live on a GPU.

    >>> is_available()
    False
    """
    return False


def is_initialized() -> bool:
    """Whether a GPU has been used."""
    return False


def device_count() -> int:
    """The number of GPUs that can be used."""
    return 0


def manual_seed(seed: int) -> None:
    """Seed the current GPU's generator. With no GPU it does nothing, as in PyTorch."""


def manual_seed_all(seed: int) -> None:
    """Seed every GPU's generator."""


def empty_cache() -> None:
    """Give back the GPUs' idle memory."""
