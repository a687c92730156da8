"""How every file is written: a path keeps what it had until all of the new content is on the disk."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import itertools
import os
import shutil
import weakref
import zlib
from collections.abc import Iterator
from typing import IO

_CANNOT_FLUSH_A_FOLDER = errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOTSUP


def is_special(path: str | os.PathLike[str]) -> bool:
    """Whether something is there that a file cannot replace: a pipe, a device, or a file in /dev/fd with no name."""
    return os.path.exists(path) and not os.path.isfile(os.path.realpath(path))


class Draft:
    """A new file at `path`, which `publish` puts in `target`'s place. A pipe or a device is its own draft.

    It is in a hidden folder, since libraries make temporary files beside the one that they write. That is locked for
    as long as its writer lives, so the next draft of the same target can tell what a killed one has left.
    """

    def __init__(self, target: str | os.PathLike[str]) -> None:
        if os.fsdecode(target).endswith(os.sep):  # `realpath` would drop it, and a file would take the folder's name
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), os.fsdecode(target))
        self._is_direct = is_special(target)
        self.path = self.target = os.fsdecode(target if self._is_direct else os.path.realpath(target))
        if not self._is_direct:
            if os.path.exists(self.target) and not os.access(self.target, os.W_OK):  # a rename would not ask
                raise OSError(errno.EACCES, os.strerror(errno.EACCES), self.target)
            with self.naming_failures():
                folder, lock = _claim(self.target)
            self._release = weakref.finalize(self, _release, folder, lock, os.getpid())
            self.path = os.path.join(folder, "content")

    def publish(self) -> None:
        if self._is_direct:
            return
        with self.naming_failures():
            usual = os.stat(os.path.dirname(self.path)).st_mode & 0o666  # what the umask leaves
            mode = os.stat(self.target).st_mode & 0o777 if os.path.exists(self.target) else usual
            flush(self.path)
            os.chmod(self.path, mode)
            os.replace(self.path, self.target)
            self.discard()
            flush_folder(os.path.dirname(self.target))

    def discard(self) -> None:
        if not self._is_direct:
            self._release()

    @contextlib.contextmanager
    def naming_failures(self) -> Iterator[None]:
        """An error of the system, such as a full disk, names no file, or the draft. Make it name the target."""
        try:
            yield
        except OSError as fault:
            is_about_draft = fault.filename is None or ".draft" in str(fault.filename)
            if fault.errno and is_about_draft and not isinstance(fault, ConnectionError | TimeoutError):
                raise OSError(fault.errno, fault.strerror, self.target) from None
            raise


@contextlib.contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[str]:
    """A path to write. That file takes `target`'s place, with its permissions, unless the block raises."""
    draft = Draft(target)
    try:
        with draft.naming_failures():
            yield draft.path
        draft.publish()
    finally:
        draft.discard()


@contextlib.contextmanager
def writing(target: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """`replacing`, with the file open."""
    with replacing(target) as path, open(path, "wb") as file:
        yield file


def _claim(target: str) -> tuple[str, int]:
    """A new folder and its lock. The name depends on the machine, because a lock may not reach others."""
    parent, name = os.path.split(target)
    stem = os.path.join(parent, f".{name[:48]}.{zlib.crc32(os.fsencode(os.uname().nodename + name)):08x}")
    numbers = itertools.count()
    while True:
        folder = f"{stem}-{next(numbers)}.draft"
        with contextlib.suppress(OSError):  # it is missing, or in use
            _release(folder, _locked(folder), os.getpid())
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)
            with contextlib.suppress(BlockingIOError, FileNotFoundError):  # another writer took it for abandoned
                return folder, _locked(folder, if_possible=True)


def _locked(folder: str, if_possible: bool = False) -> int:
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as fault:  # some file systems have no locks, and then nothing counts as abandoned
            if isinstance(fault, BlockingIOError) or not if_possible:
                raise
        if not os.path.samestat(os.fstat(lock), os.lstat(folder)):
            raise FileNotFoundError(folder)
    except OSError:
        os.close(lock)
        raise
    return lock


def _release(folder: str, lock: int, process: int) -> None:
    if os.getpid() == process:  # a forked child leaves its parent's draft alone
        shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)


def make_folders(path: str | os.PathLike[str]) -> None:
    """`os.makedirs`, for folders that have to outlast a power cut."""
    if not os.path.isdir(path := os.path.abspath(path)):
        make_folders(parent := os.path.dirname(path))
        os.makedirs(path, exist_ok=True)
        flush_folder(parent)


def flush_folder(folder: str) -> None:
    try:
        flush(folder)
    except OSError as fault:
        if fault.errno not in _CANNOT_FLUSH_A_FOLDER:
            raise


def flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as fault:
        raise OSError(fault.errno, fault.strerror, path) from None
    finally:
        os.close(descriptor)
