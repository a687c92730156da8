"""Probability distributions: draws, densities and divergences, with gradients."""

from fluvial.core.namespaces import publish as _publish
from fluvial.distributions import aliases, constraints, divergences, kl, transforms, utils
from fluvial.distributions.categories import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from fluvial.distributions.combined import Independent, MixtureSameFamily
from fluvial.distributions.constraint_registry import biject_to, transform_to
from fluvial.distributions.counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from fluvial.distributions.distribution import Distribution, ExponentialFamily
from fluvial.distributions.gaussians import LowRankMultivariateNormal, MultivariateNormal
from fluvial.distributions.half_line import (
    Chi2,
    Exponential,
    FisherSnedecor,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Pareto,
    Weibull,
)
from fluvial.distributions.kl import kl_divergence, register_kl
from fluvial.distributions.proportions import Beta, Dirichlet, Kumaraswamy
from fluvial.distributions.real_line import Cauchy, Gumbel, Laplace, Normal, StudentT, Uniform
from fluvial.distributions.relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from fluvial.distributions.transformed import LogisticNormal, LogNormal, TransformedDistribution
from fluvial.distributions.transforms import *

aliases.add_module_aliases(globals())
_publish(globals(), "constraint_registry", "constraints", "kl", "transforms", "utils")
