"""What OneFlow has and PyTorch lacks. docs/from-oneflow.md maps each of OneFlow's names to its spelling here."""

from fluvial.core.namespaces import publish as _publish
from fluvial.extras.encoding import CategoricalOrdinalEncoder, categorical_ordinal_encode
from fluvial.extras.initializers import variance_scaling_
from fluvial.extras.layers import *
from fluvial.extras.ops import *

_publish(globals(), "data", "image", "optim", "quantization", "summary")
