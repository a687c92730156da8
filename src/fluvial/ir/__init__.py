"""Dtypes, the kernel language, and the descriptions of work that backends run."""
