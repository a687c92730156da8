"""Tensors, their storage and metadata, and the dispatch that carries a primitive through every mode."""
