"""Transforms of PIL images and tensors. The random ones draw from fluvial's default generator."""

from fluvial.core.namespaces import publish as _publish
from fluvial.vision.transforms.blurring import GaussianBlur
from fluvial.vision.transforms.color import ColorJitter, Grayscale, RandomGrayscale
from fluvial.vision.transforms.composition import Compose, Lambda, RandomApply, RandomChoice
from fluvial.vision.transforms.conversion import ConvertImageDtype, Normalize, PILToTensor, ToPILImage, ToTensor
from fluvial.vision.transforms.functional import InterpolationMode
from fluvial.vision.transforms.geometry import CenterCrop, Pad, RandomHorizontalFlip, RandomVerticalFlip, Resize
from fluvial.vision.transforms.rectangles import RandomCrop, RandomErasing, RandomResizedCrop

_publish(globals(), "functional")
