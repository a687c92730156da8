"""Matrix factorizations, and the solvers and determinants that come from them."""
