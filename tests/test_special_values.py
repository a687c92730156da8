"""What the op table's samples never hit in pointwise, complex and Fourier ops."""

import math

import pytest
import torch

import fluvial as flow
from tests.ops.checks import assert_same, gradients


def leaf(values, library=flow):
    return library.tensor(values, dtype=library.float64, requires_grad=True)


@pytest.mark.parametrize("wrap", [lambda f: f, flow.compile], ids=["eager", "compiled"])
def test_writes_to_the_parts_of_a_complex_tensor_are_differentiated(wrap):
    def run(library, wrap):
        def edit(a, b):
            z = library.complex(a, b) * 1j
            z.imag *= a
            z.real[0] = b[1]
            library.view_as_real(z)[1].sin_()
            return z * z

        tensors = leaf([1.0, 2.0], library), leaf([3.0, -4.0], library)
        result = wrap(edit)(*tensors)
        return result, gradients(library, result, tensors, order=2)

    assert_same(run(flow, wrap), run(torch, lambda f: f))


def test_a_complex_view_writes_to_its_real_base():
    pairs = flow.ones(2, 2)
    flow.view_as_complex(pairs)[0] *= 1j
    assert pairs.tolist() == [[-1, 1], [1, 1]]


@pytest.mark.parametrize("dtype", [flow.float16, flow.bfloat16, flow.float32, flow.float64])
def test_nextafter_steps_in_the_tensors_own_dtype(dtype):
    one = flow.ones(1, dtype=dtype)
    assert one.nextafter(2 * one).item() == 1 + flow.finfo(dtype).eps


def test_frexp_and_ldexp_are_exact_at_the_ends_of_the_range():
    x = flow.tensor([1e-45, -3e-39, 3.4e38, 0.0])
    assert flow.equal(flow.ldexp(*x.frexp()), x)
    assert flow.ldexp(flow.ones(2), flow.tensor([2**40, -(2**40)])).tolist() == [math.inf, 0]


def test_ldexp_has_a_gradient_for_negative_integer_powers():
    x = leaf([1.0, 1.0])
    flow.ldexp(x, flow.tensor([-2, 3])).sum().backward()
    assert x.grad.tolist() == [0.25, 8]


def test_polar_has_the_right_gradient_for_a_negative_magnitude():
    length = leaf([-2.0])
    flow.polar(length, flow.zeros_like(length)).real.backward()
    assert length.grad.tolist() == [1]


@pytest.mark.parametrize("function", [flow.angle, flow.sgn])
def test_the_direction_of_zero_has_finite_derivatives(function):
    zero = flow.zeros(1, dtype=flow.complex128, requires_grad=True)
    assert gradients(flow, function(zero), [zero], order=2)[0].tolist() == [0]


def test_integers_that_need_all_64_bits_are_operands():
    assert (flow.ones(1) * 2**63).item() == 2.0**63
    assert (flow.tensor([1]) * 2**63).item() == -(2**63)


def test_float_power_in_place_needs_the_wide_dtype():
    assert flow.tensor([3.0], dtype=flow.float64).float_power_(2).item() == 9
    with pytest.raises(RuntimeError, match="float_power_: a result of"):
        flow.ones(1).float_power_(2)


def test_polygamma_is_infinite_at_its_poles_and_quick_far_to_the_left():
    assert flow.polygamma(1, flow.tensor([-3.0, 0.0])).tolist() == [math.inf] * 2
    far = flow.tensor(0.5 - 2.0**40, dtype=flow.float64)
    assert flow.polygamma(3, far).item() == pytest.approx(2 * math.pi**4)


def test_log_ndtr_has_its_slope_far_to_the_left():
    x = flow.tensor([-1e4, 40.0], requires_grad=True)
    flow.special.log_ndtr(x).sum().backward()
    assert x.grad.tolist() == pytest.approx([1e4, 0])


@pytest.mark.parametrize("function", [flow.igamma, flow.igammac, flow.special.zeta])
def test_derivatives_without_a_closed_form_are_refused(function):
    with pytest.raises(NotImplementedError, match="no closed form"):
        function(leaf([2.0]), flow.ones(1)).backward()


def test_a_huge_degree_does_not_hang():
    assert abs(flow.special.chebyshev_polynomial_t(flow.tensor(0.3), 2**60).item()) <= 1
    with pytest.raises(RuntimeError, match="legendre_polynomial_p: a degree"):
        flow.special.legendre_polynomial_p(flow.tensor(0.3), 2**60)


def test_a_transform_of_an_empty_batch_is_empty():
    assert flow.fft.rfft(flow.ones(0, 6)).shape == (0, 4)


def test_istft_undoes_stft():
    signal, window = flow.randn(2, 1000), flow.hann_window(48)
    spectra = flow.stft(signal, 64, 12, 48, window, return_complex=True)
    assert_same(flow.istft(spectra, 64, 12, 48, window, length=1000), signal)


def test_a_compiled_istft_still_checks_its_windows():
    invert = flow.compile(lambda window: flow.istft(flow.ones(5, 3) * 1j, 8, 8, window=window), static=True)
    assert invert(flow.ones(8)).shape == (16,)
    with pytest.raises(RuntimeError, match="overlap to 0"):
        invert(flow.hann_window(8))
