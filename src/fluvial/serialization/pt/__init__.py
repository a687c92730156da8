"""PyTorch's own file format: a pickle whose tensors refer to storages that are kept beside it."""

from fluvial.serialization.pt.reading import is_pt, read
from fluvial.serialization.pt.writing import write, write_old

__all__ = ["is_pt", "read", "write", "write_old"]
