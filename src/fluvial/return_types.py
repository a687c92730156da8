"""The named tuples that ops return, under the ops' names. Ops whose results have the same fields share a class."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.algebra import factorizations as _older
from fluvial.ops.arrays import histograms as _histograms
from fluvial.ops.arrays import reductions as _reductions
from fluvial.ops.linalg import factorizations as _factorizations
from fluvial.ops.linalg import pivoted as _pivoted
from fluvial.ops.linalg import solvers as _solvers
from fluvial.ops.linalg.rank import LstsqResult as _LstsqResult
from fluvial.ops.maths import floats as _floats

cummax = cummin = kthvalue = max = median = min = mode = nanmedian = sort = topk = _reductions.ValuesAndIndices
aminmax = _reductions.MinAndMax
frexp = _floats.MantissaAndExponent
histogram = histogramdd = _histograms.Histogram

geqrf = _older.GeqrfResult
svd = _older.SvdResult
triangular_solve = _older.TriangularSolveResult

linalg_cholesky_ex = _factorizations.CholeskyExResult
linalg_eig = linalg_eigh = _factorizations.EigResult
linalg_inv_ex = _solvers.InvExResult
linalg_ldl_factor = _pivoted.LdlFactorResult
linalg_ldl_factor_ex = _pivoted.LdlFactorExResult
linalg_lstsq = _LstsqResult
linalg_lu = lu_unpack = _pivoted.LuResult
linalg_lu_factor = _pivoted.LuFactorResult
linalg_lu_factor_ex = _pivoted.LuFactorExResult
linalg_qr = qr = _factorizations.QrResult
linalg_slogdet = slogdet = _factorizations.SlogdetResult
linalg_solve_ex = _solvers.SolveExResult
linalg_svd = _factorizations.SvdResult

_publish(globals())
