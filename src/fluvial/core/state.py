"""The modes that are in force, each thread's own."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fluvial.compiler.recorder import Recorder
    from fluvial.core.level import Level


class _State(threading.local):
    grad_enabled: bool = True
    recorder: Recorder | None = None
    transforms: tuple[Level, ...] = ()  # outermost first


state = _State()
