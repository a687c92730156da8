"""The parts of `python -m fluvial.distributed.launch`."""
