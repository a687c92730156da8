import multiprocessing

import torch

# The tests run in two processes, where the oracle's spinning threads would slow both to a crawl.
torch.set_num_threads(1)
# Python 3.14 starts workers from a server, to which the tests' local classes and lambdas cannot be sent.
multiprocessing.set_start_method("fork", force=True)
