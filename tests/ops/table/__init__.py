"""Every public op, with a file for each family. `rows.Op` says what a row holds.

A family's `NOT_OPS` names its public functions that compute nothing from a tensor's values, or have tests of their own.
"""

import importlib
import pkgutil

_FAMILIES = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
OPS = [op for family in _FAMILIES for op in family.OPS]
NOT_OPS = {name for family in _FAMILIES for name in getattr(family, "NOT_OPS", "").split()}
