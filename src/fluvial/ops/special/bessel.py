"""Bessel's and Airy's functions. As in PyTorch, only `i0`, `i1` and their scaled forms can be differentiated."""

from __future__ import annotations

from fluvial.ops.special.forms import of_each
from fluvial.primitives.special import bessel

__all__ = [
    "airy_ai", "bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "i0e", "i1", "i1e", "modified_bessel_i0",
    "modified_bessel_i1", "modified_bessel_k0", "modified_bessel_k1", "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1", "spherical_bessel_j0",
]  # fmt: skip

i1 = of_each("i1", bessel.bessel_i(1, False), "The modified Bessel function I₁", "1", "0.5652")
i0e = of_each("i0e", bessel.bessel_i(0, True), "`exp(-|x|) I₀(x)`", "1", "0.4658")
i1e = of_each("i1e", bessel.bessel_i(1, True), "`exp(-|x|) I₁(x)`", "1", "0.2079")
airy_ai = of_each("airy_ai", bessel.airy_ai, "The Airy function Ai", "1", "0.1353")
bessel_j0 = of_each("bessel_j0", bessel.j0, "The Bessel function J₀", "1", "0.7652")
bessel_j1 = of_each("bessel_j1", bessel.j1, "The Bessel function J₁", "1", "0.4401")
bessel_y0 = of_each("bessel_y0", bessel.y0, "The Bessel function Y₀", "1", "0.0883")
bessel_y1 = of_each("bessel_y1", bessel.y1, "The Bessel function Y₁", "1", "-0.7812")
modified_bessel_i0 = of_each("modified_bessel_i0", bessel.i0, "The modified Bessel function I₀", "1", "1.2661")
modified_bessel_i1 = of_each("modified_bessel_i1", bessel.i1, "The modified Bessel function I₁", "1", "0.5652")
modified_bessel_k0 = of_each("modified_bessel_k0", bessel.k0, "The modified Bessel function K₀", "1", "0.4210")
modified_bessel_k1 = of_each("modified_bessel_k1", bessel.k1, "The modified Bessel function K₁", "1", "0.6019")
scaled_modified_bessel_k0 = of_each("scaled_modified_bessel_k0", bessel.k0e, "`exp(x) K₀(x)`", "1", "1.1445")
scaled_modified_bessel_k1 = of_each("scaled_modified_bessel_k1", bessel.k1e, "`exp(x) K₁(x)`", "1", "1.6362")
spherical_bessel_j0 = of_each("spherical_bessel_j0", bessel.spherical_j0, "`sin(x) / x`, or its limit,", "0", "1.")
