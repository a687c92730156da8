"""What `fluvial.special` holds."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.special.bessel import *
from fluvial.ops.special.polynomials import *
from fluvial.ops.special.probability import *
from fluvial.ops.special.synonyms import *

_publish(globals())
