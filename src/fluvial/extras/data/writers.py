"""What all writers share: a path has the whole new file, or keeps what it had."""

from __future__ import annotations

import contextlib
import os
import warnings
import weakref
from collections.abc import Iterator
from typing import Self

from fluvial.extras.data import checks
from fluvial.serialization.drafts import Draft


def _warn_of_loss(name: str, path: str, process: int) -> None:
    if os.getpid() == process:
        message = f"{name} was never closed, so {path!r} was not written. Use it in a `with` block."
        warnings.warn(message, RuntimeWarning, stacklevel=1)


class Writer:
    """The file appears at `path` on `close`, or at the end of a `with` block that does not raise."""

    def __init__(self, path: checks.Path) -> None:
        self._draft = Draft(path)
        self._file = open(self._draft.path, "wb")  # noqa: SIM115
        self._reminder = weakref.finalize(self, _warn_of_loss, type(self).__name__, self._draft.target, os.getpid())

    def _append(self, content: bytes) -> None:
        with self._abandoning_on_failure():
            self._file.write(content)

    def _publish(self) -> None:
        self._draft.publish()

    def close(self) -> None:
        """Finish writing. Only now does the result appear under its name."""
        if self._reminder.detach():
            with self._abandoning_on_failure():
                self._file.close()
                self._publish()

    @contextlib.contextmanager
    def _abandoning_on_failure(self) -> Iterator[None]:
        """The draft may end in half a record, so a later `close` must not publish it."""
        try:
            with self._draft.naming_failures():
                yield
        except BaseException:
            self._abandon()
            raise

    def _abandon(self) -> None:
        self._reminder.detach()
        with contextlib.suppress(OSError):
            self._file.close()
        self._draft.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon()
