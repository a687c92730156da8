"""Global tensors: one logical tensor, spread over the ranks of a job."""
