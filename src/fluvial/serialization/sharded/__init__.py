"""Checkpoints that are folders, in which each rank has written its own pieces. docs/checkpoints.md has the format."""
