import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def command(ranks, *program):
    return [sys.executable, "-m", "fluvial.distributed.launch", "--nproc_per_node", str(ranks), *map(str, program)]


def launch(ranks, *program, **options):
    return subprocess.run(command(ranks, *program), capture_output=True, text=True, timeout=900, cwd=ROOT, **options)
