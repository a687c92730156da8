"""Linear algebra, on matrices or batches of them."""

from fluvial.ops.linalg import *  # noqa: F403
from fluvial.ops.linalg import __all__ as __all__
