"""The `fluvial` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from fluvial.trainer import demo


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("fluvial", description="Deep learning in pure Python.")
    commands = parser.add_subparsers(dest="command", required=True)
    demo.add_arguments(commands.add_parser("demo", help="train a small GPT", description=demo.__doc__))
    return demo.run(parser.parse_args(arguments))


if __name__ == "__main__":
    sys.exit(main())
