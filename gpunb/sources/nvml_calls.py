"""Calls into the library that pynvml has loaded, bound once to their buffers.

pynvml's wrappers look a function up and make its buffer anew for each call, which at
every sample costs more than the rest of the sampler does. The layouts are still pynvml's.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import pynvml

_MEMBER_OF_TYPE = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


@cache
def plain(structure: Any) -> Any:
    """Return one of pynvml's structures without the Python that it runs on each access."""
    return type(structure.__name__, (ctypes.Structure,), {"_fields_": structure._fields_})


def bind(function: str, *arguments: Any) -> Callable[[], int]:
    """Return what calls `nvmlDeviceGet<function>` and gives its error code."""
    if (found := getattr(pynvml.nvmlLib, f"nvmlDeviceGet{function}", None)) is None:
        return lambda: int(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    return partial(found, *arguments)


def bind_fields(handle: Any, *ids: int, scope: int = 0) -> Callable[[], list[float]]:
    """Return what reads some of NVML's numbered fields, and raises unless it gets them all."""
    array = (plain(pynvml.c_nvmlFieldValue_t) * len(ids))()
    entries, fill = list(array), bind("FieldValues", handle, len(ids), array)

    def read() -> list[float]:
        for entry, field_id in zip(entries, ids, strict=True):
            entry.fieldId, entry.scopeId = field_id, scope
        if code := fill() or next((entry.nvmlReturn for entry in entries if entry.nvmlReturn), 0):
            raise pynvml.NVMLError(code)
        return [getattr(entry.value, _MEMBER_OF_TYPE[entry.valueType]) for entry in entries]

    return read
