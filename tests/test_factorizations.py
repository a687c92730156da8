"""Factorizations where the op table cannot judge them: bad values, singular matrices and repeated values."""

import itertools
import math
import pickle

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial import linalg
from fluvial.func import grad, hessian, jacfwd, jacrev, jvp

DTYPES = "float32", "float64", "complex64", "complex128"


def random(*shape, dtype="float64", seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return flow.tensor((real + 1j * imaginary if "complex" in dtype else real).astype(dtype))


def close(got, expected, tolerance=1e-9):
    got, expected = (x.numpy(force=True) if hasattr(x, "numpy") else x for x in (got, expected))
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 7, 4), (2, 4, 7), (40, 40)])
def test_factors_multiply_to_the_matrix(dtype, shape):
    a, k = random(*shape, dtype=dtype), min(shape[-2:])
    for full in False, True:
        svd, qr = linalg.svd(a, full), linalg.qr(a, "complete" if full else "reduced")
        close((svd.U[..., :k] * svd.S.unsqueeze(-2)) @ svd.Vh[..., :k, :], a, 1e-4)
        close(qr.Q @ qr.R, a, 1e-4)
        for basis in svd.U, svd.Vh.mH, qr.Q:
            close(basis.mH @ basis - flow.eye(basis.shape[-1]), 0, 1e-4)
    gram = a @ a.mH / k + flow.eye(shape[-2])
    values, vectors = linalg.eigh(gram)
    close(gram @ vectors, vectors * values.unsqueeze(-2), 1e-4)
    close(linalg.cholesky(gram) @ linalg.cholesky(gram, upper=True), gram, 1e-4)
    close(gram @ linalg.solve(gram, a), a, 1e-4)
    close(gram.triu() @ linalg.solve_triangular(gram, a, upper=True), a, 1e-4)


@pytest.mark.parametrize("upper", [False, True])
def test_the_other_triangle_is_never_read(upper):
    a = random(2, 4, 4, dtype="complex128")
    a = a @ a.mH
    is_read = flow.ones(4, 4, dtype=flow.bool).tril()
    damaged = flow.where(is_read.mT if upper else is_read, a, math.nan)
    for function in (
        lambda a: linalg.cholesky(a, upper=upper),
        lambda a: linalg.eigvalsh(a, "U" if upper else "L"),
        lambda a: linalg.eigh(a, "U" if upper else "L").eigenvectors,
        lambda a: linalg.solve_triangular(a, random(4, 2, dtype="complex128"), upper=upper),
        lambda a: linalg.solve_triangular(a[0], random(4, 2, dtype="complex128"), upper=upper),
    ):
        close(function(damaged), function(a))


@pytest.mark.parametrize("wrap", [lambda f: f, flow.compile, flow.vmap], ids=["eager", "compiled", "vmap"])
@pytest.mark.parametrize(
    "function, bad, message",
    [
        (linalg.inv, [[1, 2], [2, 4]], "singular"),
        (lambda a: linalg.solve(a, flow.ones(2)), [[0, 0], [0, 1]], "singular"),
        (linalg.cholesky, [[1, 2], [2, 1]], "not positive-definite"),
        (linalg.cholesky, [[1, 0], [0, math.nan]], "not positive-definite"),
        (linalg.svd, [[1, 0], [0, math.nan]], "NaN"),
        (linalg.svdvals, [[1, 0], [0, math.nan]], "NaN"),
    ],
)
def test_one_bad_matrix_raises(wrap, function, bad, message):
    with pytest.raises(linalg.LinAlgError, match=message) as caught:
        wrap(function)(flow.tensor([[[1.0, 0], [0, 1]], bad]))
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), RuntimeError)
    wrap(function)(flow.eye(2).expand(2, 2, 2))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    "function, bad",
    [
        *itertools.product([linalg.svdvals, lambda a: linalg.svd(a).S], [math.inf]),
        *itertools.product([linalg.eigvalsh, lambda a: linalg.eigh(a)[0], lambda a: linalg.qr(a).R], [math.inf]),
        *itertools.product([linalg.eigvalsh, linalg.inv, linalg.det, lambda a: linalg.slogdet(a)[1]], [math.nan]),
        (grad(lambda a: linalg.det(a).abs().sum()), math.nan),
    ],
)
def test_a_matrix_that_is_not_finite_spoils_only_its_own_result(function, bad, dtype):
    a = random(2, 5, 5, dtype=dtype)
    a[1, 2, 1] = bad
    good, spoiled = function(a)
    close(good, function(a[0]), 1e-5)
    assert not spoiled.isfinite().all()


def test_zero_pivots_that_raise_nothing():
    a = flow.stack([flow.eye(2), flow.ones(2, 2)]).requires_grad_()
    sign, logabsdet = a.slogdet()
    assert (sign.tolist(), logabsdet.tolist()) == ([1, 0], [0, -math.inf])
    regular, singular = flow.autograd.grad(logabsdet.sum(), a)[0]
    assert regular.tolist() == [[1, 0], [0, 1]] and singular.isnan().all()
    for zeros in flow.zeros(1, 1), flow.zeros(2, 1, 1):
        assert linalg.solve_triangular(zeros, flow.ones(1, 1), upper=True).isinf().all()


def leibniz(a):
    """The determinant as a polynomial, whose derivatives are right everywhere."""
    size = len(a)
    return sum(
        round(np.linalg.det(np.eye(size)[list(order)])) * math.prod(a[row, order[row]] for row in range(size))
        for order in itertools.permutations(range(size))
    )


def derivatives(library, function, a, count):
    a = library.tensor(a, requires_grad=True)
    result, rng = function(a), np.random.default_rng(1)
    for _ in range(count):
        direction = library.tensor(rng.standard_normal(tuple(result.shape))).to(result.dtype)
        (result,) = library.autograd.grad(result, a, direction, create_graph=True)
        yield result


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("rank", range(5))
@pytest.mark.parametrize("is_exact", [False, True])
def test_derivatives_of_det_at_every_rank(dtype, rank, is_exact):
    a = (random(4, rank, dtype=dtype) @ random(rank, 4, dtype=dtype, seed=1)).numpy()
    if is_exact:
        a[rank:] = 0
    count = 4 if rank == 4 else 2
    for got, expected in zip(derivatives(flow, linalg.det, a, count), derivatives(torch, leibniz, a, count)):
        close(got, expected)


def test_det_under_transforms_at_a_singular_matrix():
    a = np.array([[1.0, 2, 3], [2, 4, 6], [0, 0, 0]])
    expected = torch.func.hessian(leibniz)(torch.tensor(a))
    for outer, inner in itertools.product([jacfwd, jacrev], repeat=2):
        close(outer(inner(linalg.det))(flow.tensor(a)), expected)
    close(flow.compile(hessian(linalg.det))(flow.tensor(a)), expected)


def test_gradient_of_a_det_that_underflows():
    a = flow.tensor([1e-200, 1e-200, 1.0], dtype=flow.float64).diag_embed()
    close(grad(linalg.det)(a).diagonal() * 1e200, [1, 1, 0])


@pytest.mark.parametrize("transform", [jacrev, jacfwd, lambda f: flow.compile(grad(f))])
@pytest.mark.parametrize("scale", [0, 3])
@pytest.mark.parametrize(
    "values", [linalg.svdvals, lambda a: linalg.svd(a).S, linalg.eigvalsh, lambda a: linalg.eigh(a).eigenvalues]
)
def test_gradient_of_repeated_values(transform, scale, values):
    a = flow.eye(3, dtype=flow.float64) * scale
    close(transform(lambda a: (values(a) ** 2).sum())(a), 2 * a)


@pytest.mark.parametrize("transform", [jacrev, jacfwd])
def test_a_derivative_through_the_vectors_of_repeated_values_is_never_a_wrong_number(transform):
    def square_root(a):
        values, vectors = linalg.eigh(a)
        return vectors * values.sqrt() @ vectors.T

    identity = flow.eye(2, dtype=flow.float64)
    for function in square_root, polar, grad(lambda a: linalg.eigvalsh(a).log().sum()):
        assert not transform(function)(identity)[0, 1, 0, 1].isfinite()


def assert_matches_differences(function, a, step=1e-6):
    """In forward mode, in reverse mode, and each of those over reverse mode."""
    direction = random(*a.shape, dtype=a.numpy().dtype.name, seed=2)
    weights = random(*function(a).shape, dtype=function(a).numpy().dtype.name, seed=3)
    gradient = grad(lambda a: (function(a) * weights + 5).abs().sum())
    for f in function, gradient:
        expected = (f(a + step * direction) - f(a - step * direction)) / (2 * step)
        close(jvp(f, (a,), (direction,))[1], expected, 1e-5)
        probe = random(*expected.shape, dtype=expected.numpy().dtype.name, seed=4)
        (pulled,) = flow.func.vjp(f, a)[1](probe)
        close((pulled.conj() * direction).sum().item().real, (probe.conj() * expected).sum().item().real, 1e-5)


def polar(a):
    u, _, vh = linalg.svd(a, full_matrices=False)
    return u @ vh


def best_rank_one(a):
    u, s, vh = linalg.svd(a)
    return u[:, :1] * s[0] @ vh[:1]


def exponential(a):
    values, vectors = linalg.eigh((a + a.mH) / 4, "U")
    return (vectors * values.exp()) @ vectors.mH


OF_ANY_SHAPE = {
    "polar": polar,
    "best_rank_one": best_rank_one,
    "svdvals": linalg.svdvals,
    "q": lambda a: linalg.qr(a).Q,
    "r": lambda a: linalg.qr(a, "r").R,
}
OF_SQUARES = {
    "exponential": exponential,
    "eigvalsh": lambda a: linalg.eigvalsh(a + a.mH),
    "lower": lambda a: linalg.cholesky(a @ a.mH + flow.eye(3)),
    "upper": lambda a: linalg.cholesky(a @ a.mH + flow.eye(3), upper=True),
    "solve": lambda a: linalg.solve(a + 4 * flow.eye(3), a * a, left=False),
    "solve_triangular": lambda a: linalg.solve_triangular(a + 4 * flow.eye(3), a * a, upper=False),
    "inv": lambda a: linalg.inv(a + 4 * flow.eye(3)),
    "det": linalg.det,
    "slogdet": lambda a: math.prod(linalg.slogdet(a)),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    "name, shape", [*itertools.product(OF_ANY_SHAPE, [(4, 2), (2, 4)]), *itertools.product(OF_SQUARES, [(3, 3)])]
)
def test_derivatives_match_finite_differences(name, shape, dtype):
    assert_matches_differences((OF_ANY_SHAPE | OF_SQUARES)[name], random(*shape, dtype=dtype))


def test_complete_qr_of_a_tall_matrix_has_no_derivative():
    with pytest.raises(RuntimeError, match="mode='reduced'"):
        linalg.qr(random(3, 2).requires_grad_(), "complete").Q.sum().backward()


def test_out():
    a, outs = random(3, 2), (flow.empty(0, dtype=flow.float64), flow.empty(2, 2, dtype=flow.float64))
    q, r = linalg.qr(a, out=outs)
    assert q is outs[0] and r is outs[1]
    close(q @ r, a)


def test_writing_to_a_diagonal_is_differentiated():
    def shifted(a, shift):
        a = a.clone()
        a.diagonal(1).mul_(shift)
        return (a * a).sum()

    a, shift = random(3, 4).numpy(), random(3).numpy()
    got = grad(shifted, (0, 1))(flow.tensor(a), flow.tensor(shift))
    for mine, theirs in zip(got, torch.func.grad(shifted, (0, 1))(torch.tensor(a), torch.tensor(shift))):
        close(mine, theirs)
