"""Models that run on one rank or on many."""

from fluvial.core.namespaces import publish as _publish
from fluvial.models.bert import BERT, BERTConfig
from fluvial.models.detr.loss import DETRLoss
from fluvial.models.detr.model import DETR, DETRConfig, DETROutput, pad_images
from fluvial.models.detr.photos import detr_input
from fluvial.models.detr.weights import load_detr
from fluvial.models.encoder_weights import load_bert, load_vit
from fluvial.models.gpt import GPT, GPTConfig
from fluvial.models.gpt2_weights import load_gpt2
from fluvial.models.hub import pretrained_file
from fluvial.models.resnet import ResNet, load_resnet
from fluvial.models.vit import ViT, ViTConfig
from fluvial.parallel import ParallelPlan

_publish(globals())
