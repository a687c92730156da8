"""Distributions and transforms: formulas against PyTorch's, and draws against those formulas."""

import importlib
import itertools
import math

import numpy as np
import pytest
import scipy.stats
import torch

import fluvial as flow

D = flow.distributions
REAL, POSITIVE, LARGE, CHANCE = [-0.5, 1.5], [0.7, 2.5], [5.5, 9.0], [0.2, 0.7]
WEIGHTS = [[1.0, 2.0, 5.0], [0.4, 0.3, 0.2]]
MATRIX = [[2.0, 0.5, 0.1], [0.5, 1.0, -0.3], [0.1, -0.3, 1.5]]


def plain(name, *args, **options):
    def make(d, t):
        tensors = {key: t(value) for key, value in options.items()}
        return getattr(d, name)(*(t(arg) if isinstance(arg, list) else arg for arg in args), **tensors)

    return make


def mixture(d, t):
    components = d.Independent(d.Normal(t([np.transpose(WEIGHTS).tolist()] * 2), t(POSITIVE)), 1)
    return d.MixtureSameFamily(d.Categorical(t(WEIGHTS)), components)


def squashed(d, t):
    return d.TransformedDistribution(
        d.Normal(t(0.1), t(0.5)), [d.AffineTransform(t(CHANCE), t([-1.0, 0.5])), d.TanhTransform()]
    )


# Each has a batch of two.
TABLE = {
    **{name: plain(name, REAL, POSITIVE) for name in ("Normal", "Laplace", "Cauchy", "Gumbel", "Uniform")},
    **{name: plain(name, POSITIVE) for name in ("Exponential", "Chi2", "HalfNormal", "HalfCauchy", "Poisson")},
    **{name: plain(name, POSITIVE, LARGE) for name in ("Gamma", "Beta", "Weibull", "Pareto")},
    "LogNormal": plain("LogNormal", REAL, [0.2, 0.4]),
    "InverseGamma": plain("InverseGamma", [9.0, 12.0], POSITIVE),
    "FisherSnedecor": plain("FisherSnedecor", LARGE, [20.0, 30.0]),
    "Kumaraswamy": plain("Kumaraswamy", [1.5, 2.0], LARGE),
    "StudentT": plain("StudentT", LARGE, REAL, 2.0),
    "Bernoulli": plain("Bernoulli", CHANCE),
    "Bernoulli-logits": plain("Bernoulli", logits=REAL),
    "Geometric": plain("Geometric", CHANCE),
    "Binomial": plain("Binomial", 5, logits=REAL),
    "NegativeBinomial": plain("NegativeBinomial", POSITIVE, CHANCE),
    "Categorical": plain("Categorical", WEIGHTS),
    "Categorical-logits": plain("Categorical", logits=WEIGHTS),
    "OneHotCategorical": plain("OneHotCategorical", WEIGHTS),
    "Multinomial": plain("Multinomial", 4, WEIGHTS),
    "Dirichlet": plain("Dirichlet", [[1.5, 2.0, 5.0], [0.4, 3.0, 1.2]]),
    "LogisticNormal": plain("LogisticNormal", [REAL, CHANCE], 0.5),
    "RelaxedBernoulli": plain("RelaxedBernoulli", temperature=0.8, probs=CHANCE),
    "RelaxedOneHotCategorical": plain("RelaxedOneHotCategorical", temperature=0.8, probs=WEIGHTS),
    "MultivariateNormal": plain("MultivariateNormal", WEIGHTS, MATRIX),
    "MultivariateNormal-precision": plain("MultivariateNormal", WEIGHTS[0], precision_matrix=[MATRIX, np.eye(3)]),
    "MultivariateNormal-tril": plain("MultivariateNormal", WEIGHTS, scale_tril=np.tril(MATRIX)),
    "LowRank": plain("LowRankMultivariateNormal", WEIGHTS[0], [REAL, CHANCE, POSITIVE], WEIGHTS),
    "Independent": lambda d, t: d.Independent(d.Normal(t(WEIGHTS), 2.0), 1),
    "Mixture": mixture,
    "Mixture-numbers": lambda d, t: d.MixtureSameFamily(d.Categorical(t(WEIGHTS)), d.Normal(t(WEIGHTS), 1.0)),
    "Transformed": squashed,
}
each = pytest.mark.parametrize("name", TABLE)


def double(lib, value, **options):
    return lib.tensor(np.array(value, dtype=np.float64), **options)


def made(lib, make, leaves=None, factor=1.0):
    def leaf(value):
        tensor = double(lib, np.array(value) * factor, requires_grad=leaves is not None)
        if leaves is not None:
            leaves.append(tensor)
        return tensor

    return make(lib.distributions, leaf)


def close(ours, theirs, tolerance=1e-8):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), rtol=tolerance, atol=tolerance)


@each
def test_formulas_match_pytorch(name):
    torch.manual_seed(0)
    leaves = {flow: [], torch: []}
    ours, theirs = (made(lib, TABLE[name], leaves[lib]) for lib in (flow, torch))
    values, shares = theirs.sample((3,)).numpy(), np.array([[0.1], [0.5], [0.8]])
    for fact in "batch_shape", "event_shape", "has_rsample", "has_enumerate_support":
        assert getattr(ours, fact) == getattr(theirs, fact)
    assert (ours.support.event_dim, ours.support.is_discrete) == (theirs.support.event_dim, theirs.support.is_discrete)
    questions = [
        lambda d, lib: d.log_prob(lib.tensor(values)),
        lambda d, lib: d.expand((3, 2)).log_prob(lib.tensor(values[0])),
        lambda d, lib: d.cdf(lib.tensor(values)),
        lambda d, lib: d.icdf(lib.tensor(shares)),
        lambda d, lib: d.entropy(),
        lambda d, lib: d.enumerate_support(),
        lambda d, lib: d.enumerate_support(expand=False),
        *(lambda d, lib, fact=fact: getattr(d, fact) for fact in ("mean", "variance", "stddev")),
        *(lambda d, lib, fact=fact: getattr(d, fact) for fact in ("scale_tril", "precision_matrix", "probs", "logits")),
    ]
    if name not in ("Weibull", "Kumaraswamy"):
        questions.append(lambda d, lib: d.mode)
    for ask in questions:
        try:
            expected = ask(theirs, torch)
        except (NotImplementedError, AttributeError):
            continue
        close(ask(ours, flow), expected, 1e-6)
    gradients = (
        lib.autograd.grad(questions[0](d, lib).sum(), leaves[lib]) for d, lib in [(ours, flow), (theirs, torch)]
    )
    for pair in zip(*gradients):
        close(*pair, 1e-6)


@pytest.mark.parametrize("name", ["Weibull", "Kumaraswamy"])
def test_the_density_is_flat_at_the_mode(name):
    d = made(flow, TABLE[name])
    mode = d.mode.requires_grad_()
    close(flow.autograd.grad(d.log_prob(mode).sum(), mode)[0], flow.zeros(2))


@each
def test_draws_follow_pytorchs(name):
    flow.manual_seed(0), torch.manual_seed(0)
    ours, theirs = (made(lib, TABLE[name]) for lib in (flow, torch))
    assert ours.sample().shape == theirs.sample().shape
    assert ours.expand((3, 2)).sample((0,)).shape == (0, 3, 2, *theirs.event_shape)
    drawn, expected = ours.sample((4000,)), theirs.sample((4000,))
    assert drawn.shape == expected.shape and drawn.numpy().dtype == expected.numpy().dtype
    assert ours.support.check(drawn).all()
    a, b = (x.numpy().reshape(4000, -1) for x in (drawn, expected))
    # The last column tests how the elements vary together.
    a, b = (np.column_stack([x, (x * np.arange(1, x.shape[1] + 1)).sum(1)]) for x in (a, b))
    assert scipy.stats.ks_2samp(a, b, method="asymp").pvalue.min() > 1e-4


@pytest.mark.parametrize("name", ["Normal", "Laplace", "Gamma", "Beta", "StudentT", "Weibull", "LowRank"])
def test_rsample_has_the_gradient_of_the_mean(name):
    flow.manual_seed(0)
    leaves = []
    d = made(flow, TABLE[name], leaves)
    estimates = flow.autograd.grad(d.rsample((4000,)).mean(0).sum(), leaves, retain_graph=True)
    for pair in zip(estimates, flow.autograd.grad(d.mean.sum(), leaves, materialize_grads=True)):
        close(*pair, 0.1)
    assert not d.sample().requires_grad


def test_straight_through_draws_are_hard_and_have_gradients():
    logits = double(flow, WEIGHTS[1], requires_grad=True)
    d = D.OneHotCategoricalStraightThrough(logits=logits)
    drawn = d.rsample()
    assert sorted(drawn.tolist()) == [0, 0, 1]
    close(*(flow.autograd.grad(x[0], logits, retain_graph=True)[0] for x in (drawn, d.probs)))


def test_divergences_match_pytorch():
    extra = {"narrow": plain("Uniform", [0.1, 2.6], [0.6, 3.0]), "Binomial": plain("Binomial", 5, CHANCE)}
    makers, compared = TABLE | extra, 0
    for first, second in itertools.product(makers, repeat=2):
        pairs = [(made(lib, makers[first]), made(lib, makers[second], factor=0.9)) for lib in (flow, torch)]
        try:
            expected = torch.distributions.kl_divergence(*pairs[1])
        except RuntimeError:  # it has no rule, or cannot broadcast the batches
            continue
        ours, compared = D.kl_divergence(*pairs[0]), compared + 1
        np.testing.assert_allclose(ours.numpy(), expected.numpy(), rtol=1e-6, atol=1e-7, err_msg=f"{first}, {second}")
    assert compared > 100


def test_a_family_needs_only_its_natural_parameters_and_rules_can_be_added():
    class Waiting(D.ExponentialFamily):
        arg_constraints = {"rate": D.constraints.positive}
        _mean_carrier_measure = 0
        _natural_params = property(lambda self: (-self.rate,))

        def __init__(self, rate):
            self.rate = rate
            super().__init__(rate.shape)

        def _log_normalizer(self, x):
            return -(-x).log()

    a, b = double(flow, POSITIVE), double(flow, LARGE)
    close(Waiting(a).entropy(), D.Exponential(a).entropy())
    close(D.kl_divergence(Waiting(a), Waiting(b)), D.kl_divergence(D.Exponential(a), D.Exponential(b)))
    assert Waiting(a).expand((3, 2)).rate.shape == (3, 2) and repr(Waiting(a[0])) == "Waiting(rate: 0.7)"
    with pytest.raises(NotImplementedError, match="register_kl"):
        D.kl_divergence(Waiting(a), D.Normal(a, b))
    D.register_kl(Waiting, D.Distribution)(lambda p, q: p.rate)
    assert D.kl_divergence(Waiting(a), D.Normal(a, b)) is a


def test_masked_categories_keep_everything_finite():
    logits = double(flow, [0.0, -math.inf, 1.0], requires_grad=True)
    d = D.Categorical(logits=logits)
    loss = d.entropy() + D.kl_divergence(d, D.Categorical(logits=logits * 2)) + d.log_prob(flow.tensor(0))
    assert loss.isfinite() and flow.autograd.grad(loss, logits)[0].isfinite().all()
    assert (d.sample((100,)) != 1).all()


def test_extreme_parameters_give_draws_with_finite_densities():
    for d in D.Gamma(1e-3, 1.0), D.Beta(1e-3, 1e-3), D.Dirichlet(flow.full((3,), 1e-3)), D.Uniform(1e3, 1e3 + 1e-3):
        assert d.log_prob(d.sample((200,))).isfinite().all()


TRANSFORMS = [
    lambda d, t: d.ExpTransform(),
    lambda d, t: d.SigmoidTransform(),
    lambda d, t: d.SoftplusTransform(),
    lambda d, t: d.TanhTransform(),
    lambda d, t: d.PowerTransform(t(WEIGHTS[0])),
    lambda d, t: d.AffineTransform(1.0, t(WEIGHTS[0]), event_dim=1),
    lambda d, t: d.AffineTransform(1.0, -2.0).inv,
    lambda d, t: d.CumulativeDistributionTransform(d.Normal(t(0.0), t(2.0))),
    lambda d, t: d.StickBreakingTransform(),
    lambda d, t: d.CorrCholeskyTransform(),
    lambda d, t: d.ComposeTransform([d.ExpTransform(), d.StickBreakingTransform(), d.ReshapeTransform((4,), (2, 2))]),
    lambda d, t: d.CatTransform([d.ExpTransform(), d.TanhTransform()], -1, [1, 2]),
    lambda d, t: d.StackTransform([d.ExpTransform(), d.TanhTransform(), d.identity_transform]),
    lambda d, t: d.biject_to(d.constraints.independent(d.constraints.interval(-1.0, 4.0), 2)),
    lambda d, t: d.biject_to(d.constraints.less_than(t(2.0))),
    lambda d, t: d.transform_to(d.constraints.simplex),
    lambda d, t: d.transform_to(d.constraints.lower_cholesky),
    lambda d, t: d.transform_to(d.constraints.positive_definite),
]


@pytest.mark.parametrize("make", TRANSFORMS)
def test_transforms_match_pytorch(make):
    def answers(lib):
        transform, x = made(lib, make), double(lib, np.abs(MATRIX))
        y = transform(x)
        assert transform.forward_shape(x.shape) == y.shape and transform.inverse_shape(y.shape) == x.shape
        assert transform.codomain.check(y).all() and transform.inv.inv == transform
        stretch = [transform.log_abs_det_jacobian(x, y)] if transform.bijective else []
        return y, transform.inv(y), transform.codomain.check(-y), *stretch

    for pair in zip(answers(flow), answers(torch), strict=True):
        close(*pair)


@pytest.mark.parametrize(("size", "diag"), [(3, 0), (4, -2), (3, 1), (4, 2)])
def test_triangles_and_vectors(size, diag):
    matrix = flow.arange(size * size).double().reshape(size, size).tril(diag)
    close(D.utils.vec_to_tril_matrix(D.utils.tril_matrix_to_vec(matrix, diag), diag), matrix)


@pytest.mark.parametrize(
    "call",
    [
        lambda d, lib: d.Normal(0.0, -1.0),
        lambda d, lib: d.Normal(math.nan, 1.0),
        lambda d, lib: d.Normal("0", 1.0),
        lambda d, lib: d.Normal(0.0, 1.0).log_prob(1.0),
        lambda d, lib: d.Normal(0.0, 1.0).sample(3),
        lambda d, lib: d.Normal(0.0, 1.0).sample((-1,)),
        lambda d, lib: d.Normal(lib.ones(2), 1.0).log_prob(lib.ones(3)),
        lambda d, lib: d.Normal(lib.ones(2), 1.0).expand((3,)),
        lambda d, lib: d.Uniform(1.0, 0.0),
        lambda d, lib: d.Bernoulli(),
        lambda d, lib: d.Bernoulli(0.5).log_prob(lib.tensor(0.5)),
        lambda d, lib: d.Bernoulli(0.5).rsample(),
        lambda d, lib: d.Geometric(0.0),
        lambda d, lib: d.Categorical(lib.tensor(1.0)),
        lambda d, lib: d.Categorical(lib.tensor([2.0, -1.0])),
        lambda d, lib: d.Categorical(lib.ones(2)).log_prob(lib.tensor(2)),
        lambda d, lib: d.Dirichlet(lib.ones(3)).log_prob(lib.ones(1)),
        lambda d, lib: d.MultivariateNormal(lib.ones(2), -lib.eye(2)),
        lambda d, lib: d.Independent(d.Normal(0.0, 1.0), 1),
        lambda d, lib: d.MixtureSameFamily(d.Categorical(lib.ones(2)), d.Normal(lib.ones(3), 1.0)),
        lambda d, lib: d.TransformedDistribution(d.Normal(0.0, 1.0), abs),
        lambda d, lib: d.Poisson(1.0).entropy(),
        lambda d, lib: d.biject_to(d.constraints.boolean),
    ],
)
def test_errors_are_pytorchs(call):
    with pytest.raises((TypeError, ValueError, RuntimeError)) as expected:
        call(torch.distributions, torch)
    with pytest.raises(expected.type):
        call(D, flow)


def test_validation_reads_no_values_where_there_are_none():
    def score(logits):
        d = D.Categorical(logits=logits)
        return d.log_prob(d.mode) + D.Normal(logits, 2.0).log_prob(logits * 2).sum(-1)

    logits, planned = double(flow, WEIGHTS), flow.compile(score, static=True)
    close(flow.vmap(score)(logits), score(logits))
    for factor in 1, 2:
        close(planned(logits * factor), score(logits * factor))
    assert score(logits.to("meta")).shape == (2,)
    assert D.Normal(0.0, -1.0, validate_args=False).scale == -1


def test_a_static_plan_draws_anew():
    draw = flow.compile(lambda loc: D.Normal(loc, 1.0).rsample() + D.Exponential(loc).sample(), static=True)
    assert len({draw(flow.ones(1)).item() for _ in range(3)}) == 3


def test_pytorchs_module_paths():
    assert importlib.import_module("fluvial.distributions.one_hot_categorical").OneHotCategorical is D.OneHotCategorical
    assert D.normal.Normal is D.Normal
