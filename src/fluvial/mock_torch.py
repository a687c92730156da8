"""Makes `import torch`, `oneflow`, `torchvision` and `flowvision` give fluvial. docs/from-pytorch.md has the limits."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from fluvial.core.namespaces import publish
from fluvial.mock.switching import Switch

__all__ = ["disable", "enable"]


def enable(
    lazy: bool | None = None, verbose: bool | None = None, extra_dict: Mapping[str, str] | None = None
) -> Switch:
    """Turn the aliases on, here and in child processes: from now on, or for a `with` block.

    Call it before importing a library that uses PyTorch. `extra_dict` maps further packages to those that replace them.

    >>> with enable():
    ...     import torch
    ...     torch.ones(1).dtype
    torch.float32
    """
    if lazy or verbose:
        raise NotImplementedError("enable: there are no dummies for `lazy` to make or `verbose` to report. Omit both.")
    return Switch(True, sys._getframe(1).f_globals, extra_dict or {})


def disable() -> Switch:
    """Turn the aliases off, so that those imports find the real packages: from now on, or for a `with` block.

    >>> with enable(), disable():
    ...     flow.ones(1).dtype
    fluvial.float32
    """
    return Switch(False, sys._getframe(1).f_globals, {})


publish(globals())
