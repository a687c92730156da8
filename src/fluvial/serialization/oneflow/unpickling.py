"""Opens OneFlow's pickles, and builds its tensors and NumPy's arrays from checked parts."""

from __future__ import annotations

import functools
import io
import math
import pickle
import re
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from fluvial.core.meta import Size
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.nn.parameter import Parameter
from fluvial.serialization.files import check_shape
from fluvial.serialization.oneflow.folders import Folder, dtype_for
from fluvial.serialization.pt.unpickling import Refusal, Unpickler
from fluvial.serialization.pt.vetting import CarefulUnpickler

Maker = Callable[[np.ndarray, str], Tensor]  # takes over an array, and is told the device that it was saved from
_NEW_ARRAY, _NEW_SCALAR = object(), object()
_NAMES: dict[str, Any] = {
    "oneflow.Tensor": Tensor,
    "oneflow.nn.Parameter": Parameter,
    "oneflow.Size": Size,
    "oneflow._oneflow_internal.dtype": dtypes.dtype,
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    **{f"numpy.{core}.multiarray._reconstruct": _NEW_ARRAY for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _NEW_SCALAR for core in ("core", "_core")},
}
_BUILT_LATER = Tensor, Parameter, dtypes.dtype, np.dtype, _NEW_ARRAY
_COPIES_PER_BYTE = 16


class _Bounded:
    """A real file's `read` would allocate whatever a false length asks for."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.readline, self.start = stream, stream.readline, stream.tell()
        self.size = stream.seek(0, io.SEEK_END) - self.start
        stream.seek(self.start)

    def tell(self) -> int:
        return self.stream.tell() - self.start

    def read(self, count: int) -> bytes:
        if count > self.size - self.tell():
            raise EOFError(f"it needs {count} bytes, and {self.size - self.tell()} are left")
        return self.stream.read(count)


class _Blank:
    """Stands for an object from its creation until its state arrives."""

    def __init__(self, kind: Any, arguments: tuple[Any, ...]) -> None:
        self.kind, self.arguments, self.keys = kind, arguments, list[int]()


class _Memo(dict[int, Any]):
    def __setitem__(self, key: int, value: Any) -> None:
        if type(value) is _Blank:
            value.keys.append(key)
        super().__setitem__(key, value)

    def __getitem__(self, key: int) -> Any:
        if type(value := super().__getitem__(key)) is _Blank:
            raise ValueError("an object is used before it has its state")
        return value


def _typed(value: Any, kind: type, role: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{role} is a {type(value).__name__}")
    return value


class TrustingUnpickler(Unpickler):
    """For `weights_only=False`. Names that are neither OneFlow's nor NumPy's are imported and called."""

    stack: list[Any]
    dispatch = dict(Unpickler.dispatch)

    def __init__(self, stream: IO[bytes], folder: Folder | None, make: Maker, **options: Any) -> None:
        self.bounded = _Bounded(stream)
        super().__init__(self.bounded, self._no_storage, **options)  # type: ignore[arg-type]
        self.memo, self.folder, self.make = _Memo(), folder, make
        self.blanks, self.allowance = 0, _COPIES_PER_BYTE * self.bounded.size

    @staticmethod
    def _no_storage(identifier: Any) -> None:
        raise ValueError("it refers to something outside the pickle")

    def load(self) -> Any:
        loaded = super().load()
        if self.blanks:
            raise ValueError("a tensor or an array never gets its state")
        return loaded

    def find_class(self, module: str, name: str) -> Any:
        if (path := f"{module}.{name}") in _NAMES:
            return _NAMES[path]
        if module.partition(".")[0] in ("oneflow", "torch"):
            raise NotImplementedError(
                f"load: the OneFlow checkpoint holds a {path}, but only tensors and plain data can be read."
                " Save the `state_dict()` instead, with `global_dst_rank` if it is global."
            )
        return super().find_class(module, name)

    def _spend(self, size: int) -> None:
        self.allowance -= size
        if self.allowance < 0:
            raise ValueError("it unfolds into far more than it holds")

    def _array(self, shape: Any, dtype: Any, is_fortran: Any, content: Any) -> np.ndarray:
        self._spend(len(_typed(content, bytes, "an array's content")) + len(_typed(shape, tuple, "a shape")))
        check_shape(shape)
        if math.prod(shape) * _typed(dtype, np.dtype, "an array's type").itemsize != len(content):
            raise ValueError(f"{len(content)} bytes are not {dtype} of shape {list(shape)}")
        array = np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran is True else "C")
        return array.astype(dtype.newbyteorder("="), order="C")

    def _tensor(self, state: Any) -> Tensor:
        if "path" in _typed(state, dict, "a tensor's state"):
            if self.folder is None:
                raise ValueError("its tensors are in the files beside it, so load the folder that it is in")
            return self.make(self.folder.array(_typed(state["path"], str, "a tensor's path")), "cpu")
        data = _typed(state["data"], np.ndarray, "a tensor's data")
        dtype = _typed(state["dtype"], dtypes.dtype, "a tensor's type")
        if data.dtype.kind != dtype._numpy.kind and (data.dtype, dtype) != (np.float32, dtypes.bfloat16):
            raise ValueError(f"a tensor of {dtype} has data of {data.dtype}")
        self._spend(data.size * dtype.itemsize)
        return self.make(data.astype(dtype._numpy), _typed(state.get("device", "cpu"), str, "a tensor's device"))

    def _built(self, blank: _Blank, state: Any) -> Any:
        if blank.kind is dtypes.dtype:
            return dtype_for(_typed(state, int, "a type's number"))
        if blank.kind is np.dtype:
            order, code = _typed(state, tuple, "a type's state")[1], blank.arguments[0]
            spelling = _typed(order, str, "a byte order") + _typed(code, str, "a type's code")
            if not re.fullmatch(r"[<>|=][biufc]\d\d?", spelling):
                raise Refusal(f"load: the file has an array of {spelling[:9]!r}, but only numbers can be read.")
            return np.dtype(spelling)
        if blank.kind is _NEW_ARRAY:
            return self._array(*_typed(state, tuple, "an array's state")[1:])
        tensor = self._tensor(state)
        return Parameter(tensor, dtypes.is_inexact(tensor.dtype)) if blank.kind is Parameter else tensor

    def _create(self, step: Callable[[Any], None]) -> None:
        kind, arguments = self.stack[-2:]
        if any(kind is known for known in _BUILT_LATER):
            self.stack[-2:] = [_Blank(kind, _typed(arguments, tuple, "a list of arguments"))]
            self.blanks += 1
        elif kind is _NEW_SCALAR:
            dtype, content = _typed(arguments, tuple, "a list of arguments")
            self.stack[-2:] = [self._array((), dtype, False, content)[()]]
        else:
            step(self)

    def _give_state(self, step: Callable[[Any], None]) -> None:
        blank, state = self.stack[-2:]
        if type(blank) is not _Blank:
            return step(self)
        self.stack[-2:] = [built := self._built(blank, state)]
        self.blanks -= 1
        for key in blank.keys:
            self.memo[key] = built

    def _duplicate(self, step: Callable[[Any], None]) -> None:
        if type(self.stack[-1]) is _Blank:
            raise ValueError("an object is used before it has its state")
        step(self)


class VettingUnpickler(TrustingUnpickler, CarefulUnpickler):
    """Every other step is vetted as it is in PyTorch's files."""

    dispatch = dict(CarefulUnpickler.dispatch)


def _intercept(names: str, handler: Callable[..., None]) -> None:
    for table in TrustingUnpickler.dispatch, VettingUnpickler.dispatch:
        for name in names.split():
            code = getattr(pickle, name)[0]
            table[code] = functools.partial(handler, step=table[code])


_intercept("REDUCE NEWOBJ", TrustingUnpickler._create)
_intercept("BUILD", TrustingUnpickler._give_state)
_intercept("DUP", TrustingUnpickler._duplicate)
