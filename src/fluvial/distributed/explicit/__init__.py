"""Communication that the user asks for by name, on local tensors and objects."""
