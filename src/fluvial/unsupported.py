"""The parts of PyTorch that fluvial leaves out on purpose. Each raises `NotImplementedError`, with the way out."""

from __future__ import annotations

from collections.abc import Callable

from fluvial.core.errors import Unsupported, published
from fluvial.core.tensor import Tensor, method

_SPARSE = "tensors are dense. Use a dense tensor, or index tensors with `index_add` and `gather`."
_NESTED = "tensors are rectangular. Pad them, and pass a mask."
_NAMED = "dimensions have no names. Use their numbers."
_QUANTIZED = "there are no quantized dtypes. Use floats, or integers with a scale of your own."
_SCRIPT = "there is no TorchScript. Use `fluvial.compile` for speed, and save the `state_dict()`."

_FUNCTIONS = {
    _SPARSE: """sparse_coo sparse_csr sparse_csc sparse_bsr sparse_bsc sparse_coo_tensor sparse_csr_tensor smm spmm
        sparse_csc_tensor sparse_bsr_tensor sparse_bsc_tensor sparse_compressed_tensor hspmm sspaddmm""",
    _NESTED: "jagged",
    _NAMED: "align_tensors",
    _QUANTIZED: """qint8 qint32 quint8 quint4x2 quint2x4 quantize_per_tensor quantize_per_channel dequantize
        quantize_per_tensor_dynamic""",
}
_METHODS = {
    _SPARSE: """to_sparse to_sparse_coo to_sparse_csr to_sparse_csc to_sparse_bsr to_sparse_bsc sparse_mask coalesce
        crow_indices col_indices""",
    _NESTED: "to_padded_tensor",
    _NAMED: "rename rename_ refine_names align_to align_as",
    _QUANTIZED: "int_repr q_scale q_zero_point qscheme",
}


class _Namespace(Unsupported):
    def __getattr__(self, name: str) -> Unsupported:
        if name.startswith("_"):
            raise AttributeError(name)
        return Unsupported(f"{self._name}.{name}", self._reason)


NAMES = {name: Unsupported(name, reason) for reason, names in _FUNCTIONS.items() for name in names.split()}
NAMES |= {name: _Namespace(name, why) for name, why in [("sparse", _SPARSE), ("nested", _NESTED), ("jit", _SCRIPT)]}

for _reason, _names in _METHODS.items():
    for _name in _names.split():
        method(Unsupported(f"Tensor.{_name}", _reason), _name)


def _never(name: str) -> Callable[[Tensor], bool]:
    def getter(input: Tensor) -> bool:
        return False

    published(getter, name)
    getter.__doc__ = "False, since fluvial has no such tensors."
    return getter


for _kind in "sparse", "sparse_csr", "nested", "quantized", "mkldnn", "mps", "xpu", "xla":
    method(property(_never(f"is_{_kind}")), f"is_{_kind}")


@method
def to_dense(input: Tensor) -> Tensor:
    """The tensor itself, which is dense already."""
    return input
