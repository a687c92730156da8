"""Special functions: those of probability, gamma and its relatives, Bessel's, and orthogonal polynomials."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.special import *  # noqa: F403

_publish(globals())
