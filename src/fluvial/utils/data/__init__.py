"""Datasets, and the loader that turns them into batches."""

from fluvial.core.namespaces import publish as _publish
from fluvial.utils.data.collation import default_collate, default_convert
from fluvial.utils.data.dataloader import DataLoader
from fluvial.utils.data.dataset import *
from fluvial.utils.data.distributed import DistributedSampler
from fluvial.utils.data.sampler import *
from fluvial.utils.data.worker import get_worker_info

_publish(globals(), "dataloader", "dataset", "distributed", "sampler")
