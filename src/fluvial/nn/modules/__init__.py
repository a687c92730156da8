"""`Module`, and the layers that are made from it."""

from fluvial.core.namespaces import publish as _publish
from fluvial.nn.modules.activation import *
from fluvial.nn.modules.adaptive import *
from fluvial.nn.modules.attention import *
from fluvial.nn.modules.batchnorm import *
from fluvial.nn.modules.channelshuffle import *
from fluvial.nn.modules.container import *
from fluvial.nn.modules.conv import *
from fluvial.nn.modules.distance import *
from fluvial.nn.modules.dropout import *
from fluvial.nn.modules.flatten import *
from fluvial.nn.modules.fold import *
from fluvial.nn.modules.linear import *
from fluvial.nn.modules.loss import *
from fluvial.nn.modules.module import *
from fluvial.nn.modules.normalization import *
from fluvial.nn.modules.padding import *
from fluvial.nn.modules.pixelshuffle import *
from fluvial.nn.modules.pooling import *
from fluvial.nn.modules.rnn import *
from fluvial.nn.modules.sparse import *
from fluvial.nn.modules.transformer import *
from fluvial.nn.modules.upsampling import *

_publish(globals())  # or the file `utils` would hide `nn.utils`
