"""Train a small GPT on text, then print its validation loss and a sample.

    python examples/train_gpt.py
    python examples/train_gpt.py --text my_novel.txt
    python -m fluvial.distributed.launch --nproc_per_node 2 examples/train_gpt.py --parallel tensor

The training loop is in `fluvial/trainer/demo.py`, which `fluvial demo` runs too. The model is `fluvial/models/gpt.py`.
"""

import sys

from fluvial.trainer.demo import main

if __name__ == "__main__":
    sys.exit(main())
