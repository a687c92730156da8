"""The functions behind the layers."""

from fluvial.core.namespaces import publish as _publish
from fluvial.nn.functional.activations import *
from fluvial.nn.functional.attention import *
from fluvial.nn.functional.convolution import *
from fluvial.nn.functional.layers import *
from fluvial.nn.functional.losses import *
from fluvial.nn.functional.normalization import *
from fluvial.nn.functional.padding import *
from fluvial.nn.functional.pooling import *
from fluvial.nn.functional.rearranging import *
from fluvial.nn.functional.resizing import *
from fluvial.nn.functional.warping import *

_publish(globals())
