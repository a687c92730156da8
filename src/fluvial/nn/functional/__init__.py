"""The functions behind the layers."""

from fluvial.core.namespaces import publish as _publish
from fluvial.nn.functional.activations import *
from fluvial.nn.functional.attention import *
from fluvial.nn.functional.class_losses import *
from fluvial.nn.functional.convolution import *
from fluvial.nn.functional.ctc import *
from fluvial.nn.functional.distances import *
from fluvial.nn.functional.dropouts import *
from fluvial.nn.functional.embeddings import *
from fluvial.nn.functional.layers import *
from fluvial.nn.functional.losses import *
from fluvial.nn.functional.margin_losses import *
from fluvial.nn.functional.multi_head import *
from fluvial.nn.functional.normalization import *
from fluvial.nn.functional.padding import *
from fluvial.nn.functional.pooling import *
from fluvial.nn.functional.rearranging import *
from fluvial.nn.functional.resizing import *
from fluvial.nn.functional.warping import *

_publish(globals())
