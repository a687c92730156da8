"""NumPy: the reference for every generated kernel, and the path for rare dtypes."""
