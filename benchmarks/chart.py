"""Draw the speed-ups in what `compare.py` has printed, which comes on standard input, as an SVG file."""

import argparse
import re
import sys

import matplotlib.pyplot as plt
import numpy as np

MODES = {"eager": "eager", "compiled": "compile", "static": "compile(static=True)"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the file to write")
    path = parser.parse_args().path
    rows = re.findall(r"^(\w+) +fluvial (\w+) .* ([\d.]+)x$", sys.stdin.read(), re.MULTILINE)
    speeds = {(name, mode): float(speed) for name, mode, speed in rows}
    names = list(dict.fromkeys(name for name, _ in speeds))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    figure, axes = plt.subplots(figsize=(7, 5.5), layout="constrained")
    for number, (mode, label) in enumerate(MODES.items()):
        lengths = [speeds.get((name, mode), 1) - 1 for name in names]
        axes.barh(np.arange(len(names)) + 0.27 * (number - 1), lengths, 0.27, left=1, label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.25, 0.5, 1, 2, 4, 8, 16, 32], [f"{tick}×" for tick in ticks], minor=False)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel("speed-up over PyTorch")
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
