"""Special functions. Those that models use have kernels, and the rest come from SciPy."""
