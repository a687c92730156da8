"""Takes the tensors out of any object that can be pickled, and puts others in their places."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from typing import Any

from fluvial.core.tensor import Tensor


def taken_apart(obj: Any) -> tuple[bytes, list[Tensor]]:
    """A pickle of all else in `obj`, and each of its tensors once."""
    found: dict[int, tuple[int, Tensor]] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            return found.setdefault(id(part), (len(found), part))[0] if isinstance(part, Tensor) else None

    Pickler(stream := io.BytesIO()).dump(obj)
    return stream.getvalue(), [tensor for _, tensor in found.values()]


def put_together(rest: bytes, tensors: Sequence[Any]) -> Any:
    """`rest` comes from a rank of this job, never from a file."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return tensors[number]

    return Unpickler(io.BytesIO(rest)).load()
