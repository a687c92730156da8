"""Object code on disk. The cache only saves time: whatever is wrong with it, the kernel is compiled again."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

_DIGEST_BYTES = 32
_WARY = os.O_NOFOLLOW | os.O_NONBLOCK  # of a link or a pipe in a folder that others can write to


def folder() -> Path | None:
    """None for a user who has no home."""
    if chosen := os.environ.get("FLUVIAL_CACHE_DIR"):
        return Path(chosen)
    bases = os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    return next((Path(base, "fluvial", "kernels") for base in bases if os.path.isabs(base)), None)


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    if (cache := folder()) is None:
        return None
    try:
        with open(cache / key, "rb", opener=lambda path, flags: os.open(path, flags | _WARY)) as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o022 or not stat.S_ISREG(status.st_mode):
                return None  # someone else could have put code there
            digest, code = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    return code if digest == _digest(key, code) else None


def write(key: str, code: bytes) -> None:
    if (cache := folder()) is None:
        return
    with contextlib.suppress(OSError):
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=cache, suffix=".partial")
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, code) + code)
            os.replace(partial, cache / key)
        finally:
            Path(partial).unlink(missing_ok=True)
