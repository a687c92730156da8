"""Datasets of images, read from files that you already have."""

from fluvial.core.namespaces import publish as _publish
from fluvial.vision.datasets.coco import CocoDetection
from fluvial.vision.datasets.folder import DatasetFolder, ImageFolder
from fluvial.vision.datasets.mnist import MNIST, FashionMNIST
from fluvial.vision.datasets.vision import VisionDataset

_publish(globals(), "folder")
