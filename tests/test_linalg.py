"""What the op table's random samples never hit: singular matrices, large batches, long equations and close points."""

import math
import random
import tracemalloc

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial import linalg
from fluvial.autograd import gradcheck, gradgradcheck
from tests.ops.checks import assert_same, assert_same_strides, gradients

DOUBLES = pytest.mark.parametrize("dtype", ["float64", "complex128"])


def drawn(*shape, dtype="float64", seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def compare(function, *arrays, order=0):
    def run(library):
        tensors = [library.tensor(array, requires_grad=order > 0) for array in arrays]
        return gradients(library, function(library, *tensors), tensors, order)

    assert_same(run(flow), run(torch))


@pytest.mark.parametrize("seed", range(40))
def test_einsum_of_random_equations(seed):
    rng = random.Random(seed)
    sizes = {letter: rng.choice([1, 2, 3]) for letter in "abcdE"}
    inputs = ["".join(rng.choices("abcdE", k=rng.randrange(4))) for _ in range(rng.randint(1, 4))]
    used = sorted(set("".join(inputs)))
    output = rng.choice(["", "->..." + "".join(rng.sample(used, rng.randint(0, len(used))))])
    equation = ",".join(f"...{labels}" for labels in inputs) + output
    arrays = [drawn(*rng.choice([(), (1,), (2,), (3, 1)]), *map(sizes.get, labels)) for labels in inputs]
    compare(lambda library, *operands: library.einsum(equation, *operands), *arrays)


@pytest.mark.parametrize("equation", ["bqhd,bkhd->bhqk", "bhqk,bkhd->bqhd", "ab,cb->ca", "abc,cd->dab", "a,b->ba"])
def test_einsum_has_pytorchs_strides(equation):
    shapes = [[2 + ord(label) % 3 for label in labels] for labels in equation.partition("->")[0].split(",")]
    assert_same_strides(*(library.einsum(equation, *map(library.ones, shapes)) for library in (flow, torch)))


def test_einsum_avoids_an_order_that_would_not_fit_in_memory():
    v = flow.ones(1_000_000)
    assert flow.einsum("i,j,j->i", v, v, v)[0].item() == 1e6
    assert linalg.multi_dot([v[:, None], v[None], v])[0].item() == 1e6


def test_cdist_keeps_small_distances_between_far_points():
    x = (100 + 0.01 * drawn(40, 8)).astype("float32")
    expected = np.linalg.norm(x[:, None].astype(float) - x, axis=-1)
    np.testing.assert_allclose(flow.cdist(flow.tensor(x), flow.tensor(x)).numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, math.inf])
@pytest.mark.parametrize("rows", [3, 30])
def test_cdist_has_finite_derivatives_at_distance_zero(p, rows):
    x = flow.tensor(drawn(rows, 2).round(), requires_grad=True)
    assert all(gradients(flow, flow.cdist(x, x, p), [x], order)[0].isfinite().all() for order in (1, 2))


@pytest.mark.parametrize("p", [1, 2, 3, math.inf])
def test_cdist_never_holds_all_differences(p):
    x, y = (flow.randn(300, 500, requires_grad=True) for _ in range(2))
    tracemalloc.start()
    try:
        flow.cdist(x, y, p, "donot_use_mm_for_euclid_dist").sum().backward()
        assert tracemalloc.get_traced_memory()[1] < 300 * 300 * 500
    finally:
        tracemalloc.stop()


@DOUBLES
@pytest.mark.parametrize("shape", [(70, 4, 4), (70, 3, 5), (70, 5, 2), (3, 20, 20)])
def test_lu_has_lapacks_pivots_for_any_batch(shape, dtype):
    a = drawn(*shape, dtype=dtype)
    a[1, :, 1] = 0
    compare(lambda library, a: library.linalg.lu_factor_ex(a), a)


@pytest.mark.parametrize("p", [1, "fro", "nuc"])
def test_cond_can_be_differentiated_and_is_infinite_where_singular(p):
    assert gradcheck(lambda a: linalg.cond(a, p), flow.tensor(drawn(3, 3), requires_grad=True))
    assert linalg.cond(flow.zeros(2, 2), p).item() == math.inf


@pytest.mark.parametrize("name", ["inv_ex", "cholesky_ex", "lu_factor_ex", "ldl_factor_ex", "solve_ex"])
def test_one_failure_leaves_the_rest_of_a_batch(name):
    def run(library, **options):
        a = library.tensor([[[2.0, 1], [1, 2]], [[1, 1], [1, 1]], [[0, 0], [0, 1]]])
        results = getattr(library.linalg, name)(*[a] * (1 + (name == "solve_ex")), **options)
        return results[0][0], results.info

    assert_same(run(flow), run(torch))
    with pytest.raises(linalg.LinAlgError, match=name):
        run(flow, check_errors=True)


@pytest.mark.parametrize("pivots", [[0, 2], [3, 2], [1, -2], [-1, 2], [-3, -3]])
def test_pivots_are_checked_before_lapack_reads_them(pivots):
    for solve in linalg.ldl_solve, linalg.lu_solve:
        with pytest.raises(RuntimeError, match="pivot"):
            solve(flow.eye(2), flow.tensor(pivots, dtype=flow.int32), flow.eye(2))


@DOUBLES
@pytest.mark.parametrize("hermitian", [False, True])
def test_ldl_solves_indefinite_systems(dtype, hermitian):
    a, b = flow.tensor(drawn(2, 5, 5, dtype=dtype)), flow.tensor(drawn(5, 2, dtype=dtype), requires_grad=True)
    a = a + (a.mH if hermitian else a.mT)
    got, expected = (
        linalg.ldl_solve(*linalg.ldl_factor(a, hermitian=hermitian), b, hermitian=hermitian),
        linalg.solve(a, b),
    )
    assert_same((got, gradients(flow, got, [b])), (expected, gradients(flow, expected, [b])))


@DOUBLES
@pytest.mark.parametrize("order", [0, 1, 2])
def test_pinv_of_deficient_rank(dtype, order):
    factors = drawn(5, 2, dtype=dtype), drawn(2, 4, dtype=dtype, seed=1)
    compare(lambda library, a, b: library.linalg.pinv(a @ b, rtol=1e-10), *factors, order=order)


@pytest.mark.parametrize("driver", ["gelsd", "gelss"])
@pytest.mark.parametrize("scale", [0, 1])
def test_lstsq_has_residuals_only_at_full_rank(driver, scale):
    a = drawn(2, 5, 3) * [1, 1, scale]
    compare(lambda library, a, b: library.linalg.lstsq(a, b, driver=driver), a, drawn(2, 5, 2, seed=1))


def test_lstsq_fits_an_ill_conditioned_polynomial():
    a = linalg.vander(flow.linspace(0, 1, 50, dtype=flow.float64), N=14)
    assert (a @ linalg.lstsq(a, a.sum(1)).solution - a.sum(1)).abs().max() < 1e-12


@DOUBLES
@pytest.mark.parametrize("shape", [(3, 2), (2, 3)])
def test_geqrf_can_be_differentiated(shape, dtype):
    a = flow.tensor(drawn(*shape, dtype=dtype), requires_grad=True)
    assert_same(flow.geqrf(a), flow.geqrf(a.detach()))
    assert gradcheck(lambda a: tuple(flow.geqrf(a)), a) and gradgradcheck(lambda a: tuple(flow.geqrf(a)), a)


def test_matrix_exp_scales_each_matrix_by_itself():
    angles = np.array([0, 1e-3, 1, 300, math.nan])
    rotations = flow.matrix_exp(flow.tensor(angles[:, None, None] * [[0, -1], [1, 0]]))
    np.testing.assert_allclose(rotations[:, 1, 0].numpy(), np.sin(angles), atol=1e-12)


def test_the_gradient_of_matrix_exp_is_linear_at_any_scale():
    a, direction = flow.tensor(drawn(3, 3), requires_grad=True), flow.tensor(drawn(3, 3, seed=1))
    small, large = (flow.autograd.grad(a.matrix_exp(), a, direction * scale)[0] / scale for scale in (1, 1e30))
    assert_same(large, small)


@pytest.mark.parametrize("shape", [(2, 12, 7), (5, 20)])
def test_low_rank_forms_recover_a_matrix_of_low_rank(shape):
    a = flow.tensor(drawn(*shape[:-1], 3) @ drawn(3, shape[-1], seed=1))
    mean = a.mean(-2, keepdim=True)
    for (u, s, v), expected in [
        (flow.svd_lowrank(a, 4), a),
        (flow.svd_lowrank(a, 4, M=mean), a - mean),
        (flow.pca_lowrank(a, 4), a - mean),
    ]:
        assert_same((u * s.unsqueeze(-2)) @ v.mT, expected)
