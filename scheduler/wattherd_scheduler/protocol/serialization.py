"""How functions, arguments and results are packed. Clients and workers use this; the host never does."""

from __future__ import annotations

import io
import pickle
import traceback
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any, ClassVar

import cloudpickle


class RemoteTraceback(Exception):
    """The cause of an exception that a node raised. It prints as the traceback there."""


def _reduce_code(code: CodeType) -> tuple[Any, ...]:
    make, parts = cloudpickle.Pickler.dispatch_table[CodeType](code)
    return make, tuple(code.co_filename if isinstance(p, str) and p == "<dynamic-code>" else p for p in parts)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that keeps the names of source files, which cloudpickle drops, for tracebacks."""

    dispatch_table: ClassVar = ChainMap({CodeType: _reduce_code}, cloudpickle.Pickler.dispatch_table)


def pack(value: object) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file).dump(value)
        return file.getvalue()


def pack_function(function: Callable[..., Any]) -> bytes:
    return pack(function)


def pack_arguments(args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> bytes:
    return pack((tuple(args), dict(kwargs or {})))


def pack_result(value: object) -> bytes:
    return pack((value, None))


def pack_error(error: BaseException) -> bytes:
    """Pack an exception with its traceback. One that cannot be unpickled becomes a RuntimeError with its message."""
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    try:
        packed = pack((error, text))
        pickle.loads(packed)
    except Exception:
        return pack((RuntimeError(f"{type(error).__name__}: {error}"), text))
    return packed


def unpack_result(packed: bytes) -> Any:
    """Return what the function returned, or raise what it raised."""
    value, trace = pickle.loads(packed)
    if trace is None:
        return value
    raise value from RemoteTraceback(f"\n{trace}")
