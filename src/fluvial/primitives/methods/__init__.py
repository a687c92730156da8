"""The methods of `Tensor` that derivative rules rely on: operators, views, basic indexing and conversion."""

from fluvial.primitives.methods import conversion, operators, subscripts, views
