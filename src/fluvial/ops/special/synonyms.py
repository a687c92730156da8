"""The special functions that the top level has too, some under other names."""

from __future__ import annotations

from fluvial.ops import arrays, maths
from fluvial.ops.special.forms import renamed

__all__ = [
    "digamma", "erf", "erfc", "erfinv", "exp2", "expit", "expm1", "gammainc", "gammaincc", "gammaln", "i0", "log1p",
    "log_softmax", "logit", "logsumexp", "multigammaln", "polygamma", "psi", "round", "sinc", "softmax", "xlogy",
]  # fmt: skip

erf, erfc, erfinv, logit, xlogy = maths.erf, maths.erfc, maths.erfinv, maths.logit, maths.xlogy
exp2, expm1, log1p, round, sinc = maths.exp2, maths.expm1, maths.log1p, maths.round, maths.sinc
digamma, polygamma, i0 = maths.digamma, maths.polygamma, maths.i0
softmax, log_softmax, logsumexp = arrays.softmax, arrays.log_softmax, arrays.logsumexp
expit, psi = renamed(maths.sigmoid, "expit"), renamed(maths.digamma, "psi")
gammainc, gammaincc = renamed(maths.igamma, "gammainc"), renamed(maths.igammac, "gammaincc")
gammaln, multigammaln = renamed(maths.lgamma, "gammaln"), renamed(maths.mvlgamma, "multigammaln")
