"""OneFlow's checkpoints: one pickle, a folder with a pickle and a folder for each tensor, or only those folders."""
