"""Deep learning in pure Python."""
