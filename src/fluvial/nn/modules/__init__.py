"""`Module` and the layers of `nn`, in the files where PyTorch has them: `nn.Conv2d` is `nn.modules.conv.Conv2d`."""

from fluvial.core.namespaces import publish as _publish
from fluvial.nn.modules.activation import *
from fluvial.nn.modules.adaptive import *
from fluvial.nn.modules.batchnorm import *
from fluvial.nn.modules.channelshuffle import *
from fluvial.nn.modules.container import *
from fluvial.nn.modules.conv import *
from fluvial.nn.modules.distance import *
from fluvial.nn.modules.dropout import *
from fluvial.nn.modules.flatten import *
from fluvial.nn.modules.fold import *
from fluvial.nn.modules.instancenorm import *
from fluvial.nn.modules.linear import *
from fluvial.nn.modules.loss import *
from fluvial.nn.modules.module import Module
from fluvial.nn.modules.normalization import *
from fluvial.nn.modules.padding import *
from fluvial.nn.modules.pixelshuffle import *
from fluvial.nn.modules.pooling import *
from fluvial.nn.modules.rnn import *
from fluvial.nn.modules.sparse import *
from fluvial.nn.modules.transformer import *
from fluvial.nn.modules.upsampling import *

_FILES = [
    "activation", "adaptive", "batchnorm", "channelshuffle", "container", "conv", "distance", "dropout", "flatten",
    "fold", "instancenorm", "lazy", "linear", "loss", "module", "normalization", "padding", "pixelshuffle", "pooling",
    "rnn", "sparse", "transformer", "upsampling",
]  # fmt: skip

for _file in _FILES:
    _publish(vars(globals()[_file]))
_publish(globals(), *_FILES)
