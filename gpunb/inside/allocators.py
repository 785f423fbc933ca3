"""The memory figures of frameworks that the user has both imported and initialised.

Nothing here imports a framework, starts one, creates a CUDA context or resets a counter.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from gpunb.measurements import MIB
from gpunb.messages import logger

POLLING_THREAD = "gpunb-companion"


class Figures(NamedTuple):
    """In MiB; None where the framework does not keep the figure."""

    framework: str
    ordinal: int
    """The framework's number for the device."""
    uuid: str | None
    allocated: float | None
    reserved: float | None
    allocated_peak: float | None
    reserved_peak: float | None


_Found = Iterator[tuple[int, str | None, tuple[int | None, ...]]]
_Wanted = Callable[[int], bool]


def _torch(torch: Any, is_wanted: _Wanted) -> _Found:
    for kind in ("cuda", "npu", "xpu"):
        backend = vars(torch).get(kind)
        if backend is None or not backend.is_initialized():
            continue
        for index in filter(is_wanted, range(backend.device_count())):
            stats = backend.memory_stats(index)
            keys = (
                f"{what}_bytes.all.{when}"
                for when in ("current", "peak")
                for what in ("allocated", "reserved")
            )
            uuid = None
            with suppress(AttributeError):
                uuid = str(backend.get_device_properties(index).uuid)
            yield index, uuid, tuple(map(stats.get, keys))


def _paddle(paddle: Any, is_wanted: _Wanted) -> _Found:
    if paddle.is_compiled_with_cuda():
        cuda = paddle.device.cuda
        counters = (
            cuda.memory_allocated,
            cuda.memory_reserved,
            cuda.max_memory_allocated,
            cuda.max_memory_reserved,
        )
        for index in filter(is_wanted, range(cuda.device_count())):
            yield index, None, tuple(counter(index) for counter in counters)


def _jax(jax: Any, is_wanted: _Wanted) -> _Found:
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge and bridge.backends_are_initialized():
        for place, device in enumerate(jax.local_devices()):
            index = getattr(device, "local_hardware_id", None) or place
            if device.platform != "cpu" and is_wanted(index) and (stats := device.memory_stats()):
                keys = ("bytes_in_use", "pool_bytes", "peak_bytes_in_use", "peak_pool_bytes")
                yield index, None, tuple(map(stats.get, keys))


def _cupy(cupy: Any, is_wanted: _Wanted) -> _Found:
    # The pool only tells of a thread's current device, and only gpunb's own thread may change that.
    is_own_thread = threading.current_thread().name == POLLING_THREAD
    for index in filter(is_wanted, devices_with_a_context()):
        if is_own_thread:
            cupy.cuda.runtime.setDevice(index)
        if cupy.cuda.runtime.getDevice() == index:
            pool = cupy.get_default_memory_pool()
            yield index, None, (pool.used_bytes(), pool.total_bytes(), None, None)


def devices_with_a_context() -> list[int]:
    """Ask CUDA's driver, if this process has loaded it. Before `cuInit` it refuses, and starts nothing."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1", getattr(os, "RTLD_NOLOAD", 0) | getattr(os, "RTLD_LAZY", 0))
    except OSError:
        return []
    count, flags, is_active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    cuda.cuDeviceGetCount(ctypes.byref(count))
    return [
        index
        for index in range(count.value)
        if not cuda.cuDevicePrimaryCtxGetState(index, ctypes.byref(flags), ctypes.byref(is_active))
        and is_active.value
    ]


def _tensorflow(tensorflow: Any, is_wanted: _Wanted) -> _Found:
    eager = sys.modules.get("tensorflow.python.eager.context")
    if eager and getattr(eager.context_safe(), "_initialized", False):
        cards = tensorflow.config.list_physical_devices("GPU")
        for place, card in enumerate(tensorflow.config.get_visible_devices("GPU")):
            if is_wanted(index := cards.index(card)):
                info = tensorflow.config.experimental.get_memory_info(f"GPU:{place}")
                yield index, None, (info["current"], None, info["peak"], None)


_READERS = {"torch": _torch, "paddle": _paddle, "jax": _jax, "cupy": _cupy, "tensorflow": _tensorflow}


def _loaded(name: str) -> Any:
    module = sys.modules.get(name)
    is_ready = module is not None and not getattr(vars(module).get("__spec__"), "_initializing", False)
    return module if is_ready else None


def read(only: Collection[int] = ()) -> list[Figures]:
    """Return the figures for each device that a framework has ever used, or `only` for some."""
    found = []
    for name, reader in _READERS.items():
        try:
            if module := _loaded(name):
                for index, uuid, counts in reader(module, lambda index: not only or index in only):
                    if any(counts):
                        found.append(
                            Figures(name, index, uuid, *(None if n is None else n / MIB for n in counts))
                        )
        except Exception as error:
            logger.debug("Could not read %s's allocator: %r", name, error)
    return found


def host_figures() -> dict[str, tuple[float | None, ...]]:
    """Return the frameworks' pinned and CPU memory, in the order of `Figures`."""
    found: dict[str, tuple[Any, ...]] = {}
    with suppress(Exception):
        if (torch := _loaded("torch")) and torch.cuda.is_initialized():
            stats = torch.cuda.host_memory_stats()
            # Newer releases call in use "active", and what is kept for later "allocated".
            names = ("active", "allocated") if "active_bytes.current" in stats else ("allocated", "reserved")
            found["torch pinned"] = tuple(
                stats.get(f"{n}_bytes.{when}") for when in ("current", "peak") for n in names
            )
    with suppress(Exception):
        if paddle := _loaded("paddle"):
            core = paddle.base.core
            readers = (core.host_memory_stat_current_value, core.host_memory_stat_peak_value)
            found["paddle CPU"] = tuple(
                read(name, 0) for read in readers for name in ("Allocated", "Reserved")
            )
    return {
        what: tuple(None if n is None else n / MIB for n in counts)
        for what, counts in found.items()
        if any(counts)
    }


def risen_peaks(
    before: Collection[Figures], after: Collection[Figures]
) -> list[tuple[int, str | None, float]]:
    """Return the peaks that were reached between two readings. Of one that did not rise, nothing is known."""
    earlier = {(figures.framework, figures.ordinal): figures.allocated_peak or 0 for figures in before}
    return [
        (figures.ordinal, figures.uuid, figures.allocated_peak)
        for figures in after
        if figures.allocated_peak
        and figures.allocated_peak > earlier.get((figures.framework, figures.ordinal), 0)
        and sum(other.ordinal == figures.ordinal for other in after)
        == 1  # Two frameworks' peaks don't add up.
    ]


def synchronize() -> None:
    """Wait for the work that is queued on each initialised framework's current device."""
    with suppress(AttributeError):
        if torch := _loaded("torch"):
            for backend in filter(None, map(vars(torch).get, ("cuda", "npu", "xpu"))):
                if backend.is_initialized():
                    backend.synchronize()
    in_use = (
        {figures.framework for figures in read()}
        if any(map(_loaded, ("paddle", "jax", "cupy", "tensorflow")))
        else ()
    )
    if "paddle" in in_use:
        sys.modules["paddle"].device.synchronize()
    if "cupy" in in_use:
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()
    if "jax" in in_use:
        for array in sys.modules["jax"].live_arrays():
            array.block_until_ready()
    if "tensorflow" in in_use:
        sys.modules["tensorflow"].test.experimental.sync_devices()
