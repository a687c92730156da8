import torch

# The tests run in two processes, where the oracle's spinning threads would slow both to a crawl.
torch.set_num_threads(1)
