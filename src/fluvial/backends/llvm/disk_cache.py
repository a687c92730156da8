"""Object code on disk. The cache only saves time: whatever is wrong with it, the kernel is compiled again."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_DIGEST_BYTES = 32


def folder() -> Path:
    if chosen := os.environ.get("FLUVIAL_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "fluvial", "kernels")


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    try:
        with open(folder() / key, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                return None  # someone else could have put code there
            digest, code = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    return code if digest == _digest(key, code) else None


def write(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=folder(), suffix=".partial")
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, code) + code)
            os.replace(partial, folder() / key)
        finally:
            Path(partial).unlink(missing_ok=True)
