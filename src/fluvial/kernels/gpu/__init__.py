"""Kernels for GPUs. Each takes any sizes and strides at run time, and indexes with 64 bits."""
