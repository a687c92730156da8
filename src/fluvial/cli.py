"""The `fluvial` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from fluvial import doctor
from fluvial.trainer import command, demo


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("fluvial", description="Deep learning in pure Python.")
    commands = parser.add_subparsers(dest="command", required=True)
    demo.add_arguments(commands.add_parser("demo", help="train a small GPT", description=demo.__doc__))
    train = commands.add_parser("train", help="train from a config file", description=command.__doc__)
    command.add_arguments(train)
    commands.add_parser("doctor", help="check this installation", description=doctor.__doc__)
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments[:1] == ["train"]:  # so that flags may stand among the overrides
        return command.run(train.parse_intermixed_args(arguments[1:]))
    options = parser.parse_args(arguments)
    return doctor.run() if options.command == "doctor" else demo.run(options)


if __name__ == "__main__":
    sys.exit(main())
