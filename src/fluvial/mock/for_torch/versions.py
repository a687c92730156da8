"""The version, which selects libraries' code paths."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

from fluvial.mock.registry import add, version_of


def _release(version: Any) -> tuple[int, ...] | None:
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    found = re.match(r"\d+(\.\d+)*", text)
    return found and (*map(int, found[0].split(".")), 0, 0)[:3]


def _comparing(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: str, other: Any) -> bool:
        theirs = _release(other)
        return compare(_release(self), theirs) if theirs else compare(str(self), other)

    return method


class TorchVersion(str):
    """A string that compares as a version.

    >>> TorchVersion("2.13.0+fluvial") >= "2.8", TorchVersion("2.13.0") < (2, 13)
    (True, False)
    """

    __slots__ = ()
    __hash__ = str.__hash__
    __eq__, __ne__ = _comparing(operator.eq), _comparing(operator.ne)
    __lt__, __le__, __gt__, __ge__ = map(_comparing, (operator.lt, operator.le, operator.gt, operator.ge))


VERSION = TorchVersion(version_of("torch"))
add("torch", __version__=VERSION)
add("torch.torch_version", TorchVersion, __version__=VERSION)
add(
    "torch.version",
    __version__=str(VERSION),
    debug=False,
    **dict.fromkeys(["cuda", "hip", "rocm", "xpu", "git_version"]),
)
