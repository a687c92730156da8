"""Users' text files, however they were saved."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import charset_normalizer

from fluvial import env


def read_text(path: str | os.PathLike[str], encodings: list[str] | None = None) -> str:
    """`encodings` narrows the guess, as a short file needs."""
    try:
        content = Path(path).read_bytes()
    except OSError as failure:
        raise ValueError(f"cannot read {path}: {failure.strerror}.") from None
    guess = charset_normalizer.from_bytes(content, cp_isolation=encodings).best()
    if guess is None:
        raise ValueError(f"{path} does not hold text. Pass a plain text file, saved as UTF-8.")
    if not guess.encoding.startswith(("utf", "ascii")) and env.get_rank() == 0:
        print(f"reading {path} as {guess.encoding}. If letters come out wrong, save it as UTF-8.", file=sys.stderr)
    return str(guess).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
