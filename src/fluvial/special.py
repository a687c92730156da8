"""Special functions: those of probability, gamma and its relatives, Bessel's, and orthogonal polynomials."""

from fluvial.ops.special import *  # noqa: F403
from fluvial.ops.special import __all__ as __all__
