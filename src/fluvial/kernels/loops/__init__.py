"""Loop nests as native kernels: every pointwise op, reduction and copy, and every fused group of them.

`body` reads the terms, `space` simplifies the dimensions, and `plan` cuts them into tasks for one of the kernels in
`schedules`. Those walk the outer dimensions with a `cursor`, and `sweep` the innermost one in `vectors`.
"""

from fluvial.kernels.loops.plan import is_native, plan_loops

__all__ = ["is_native", "plan_loops"]
