"""The older spellings of `fluvial.amp` for CUDA."""

from __future__ import annotations

import functools

from fluvial import amp
from fluvial.core.namespaces import publish
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]


def autocast(enabled: bool = True, dtype: DType = dtypes.float16, cache_enabled: bool = True) -> amp.autocast:
    """`fluvial.autocast("cuda", ...)`."""
    return amp.autocast("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    """`fluvial.amp.GradScaler("cuda", ...)`.

    >>> GradScaler(enabled=False).get_scale()
    1.0
    """

    __init__ = functools.partialmethod(amp.GradScaler.__init__, "cuda")


custom_fwd = functools.partial(amp.custom_fwd, device_type="cuda")
custom_bwd = functools.partial(amp.custom_bwd, device_type="cuda")

publish(globals())
