"""Kernels, written in the kernel language, each beside the function that plans its launches."""
