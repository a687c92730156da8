"""Backends turn operations on strided operands into steps; `executable.link` makes steps callable."""
