"""usage: python -m fluvial.mock script.py [args]
       python -m fluvial.mock -m module [args]
       python -m fluvial.mock -c code [args]

Runs a program, with fluvial in the place of torch, oneflow, torchvision and flowvision."""

from __future__ import annotations

import os
import sys

from fluvial.mock.switching import path_for_children


def main() -> int:
    if sys.argv[1:2] in ([], ["-h"], ["--help"]):
        print(__doc__, file=sys.stdout if sys.argv[1:] else sys.stderr)
        return 0 if sys.argv[1:] else 2
    # Python itself then runs the program, so that its `__main__`, its path and its tracebacks are the usual ones.
    os.environ["PYTHONPATH"] = path_for_children()
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    os.execv(sys.executable, [sys.executable, *options[: -1 if options[-1:] == ["-m"] else None], *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
