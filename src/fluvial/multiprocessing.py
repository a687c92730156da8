"""Python's `multiprocessing`, which hands over tensors as they are: by copy, or after `share_memory_`, without one."""

from multiprocessing import *  # noqa: F403
from multiprocessing import __all__ as __all__
