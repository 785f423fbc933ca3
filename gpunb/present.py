"""The devices right now, without recording."""

from __future__ import annotations

import math
import os
import socket
from typing import TYPE_CHECKING, Any

from gpunb.inside import allocators
from gpunb.measurements import MIB
from gpunb.messages import say
from gpunb.recording import client, limits
from gpunb.recording.request import GpuChoice, make_request

if TYPE_CHECKING:
    import pandas as pd

_DEVICE_COLUMNS = [
    "gpu",
    "uuid",
    "vendor_index",
    "name",
    "vendor",
    "driver",
    "serial",
    "display",
    "fb_total",
    "mig_slices",
    "usable",
]
_MEMORY_COLUMNS = [
    "gpu",
    "source",
    "allocated",
    "reserved",
    "allocated_peak",
    "reserved_peak",
    "used",
    "limit",
]


def look(source: str = "auto", gpus: GpuChoice = "all") -> dict[str, Any]:
    """Ask the sampler process, so that no driver is loaded into this one."""
    return client.begin(make_request(gpus=gpus, source=source), "look").seen


def _look_aloud(source: str, gpus: GpuChoice = "all") -> dict[str, Any]:
    seen = look(source, gpus)
    for text, is_urgent in seen["notes"]:
        if is_urgent:
            say(text.replace(", so only the host is recorded", ""))
    return seen


def _frame(
    rows: list[dict[str, Any]], columns: list[str], types: dict[str, str], seen: dict[str, Any]
) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame(rows, columns=columns).astype(types)
    return frame.assign(simulated=True) if seen["simulated"] else frame


def devices(*, source: str = "auto") -> pd.DataFrame:
    """List this machine's devices. `usable` says whether this process may use each."""
    seen = _look_aloud(source)
    rows = [{**device, "usable": device["ordinal"] is not None} for device in seen["devices"]]
    types = {
        "gpu": "int64",
        "vendor_index": "Int64",
        "display": "boolean",
        "fb_total": "float64",
        "mig_slices": "Int64",
        "usable": "bool",
    }
    return _frame(rows, _DEVICE_COLUMNS, types, seen)


def snapshot(*, gpus: GpuChoice = None, source: str = "auto") -> pd.DataFrame:
    """Take one sample, in the columns of `run.df`, with the free memory in `fb_free`."""
    import pandas as pd

    seen = _look_aloud(source, gpus)
    about, rows = {device["gpu"]: device for device in seen["devices"]}, []
    held = _allocators_by_gpu(seen)
    for gpu, values in seen["readings"]:
        free = about[gpu].get("fb_free")
        free = values.get("fb_total", math.nan) - values.get("fb", math.nan) if free is None else free
        own = [figures for number, figures in held if number == gpu]
        for name, amounts in (("alloc", [f.allocated for f in own]), ("reserved", [f.reserved for f in own])):
            values[name] = (
                sum(filter(None, amounts)) if any(amount is not None for amount in amounts) else None
            )
        rows.append({"elapsed": 0, "worker": socket.gethostname(), "gpu": gpu, **values, "fb_free": free})
    names = [*seen["columns"], "alloc", "reserved", "fb_free"]
    frame = _frame(
        rows,
        ["elapsed", "worker", "gpu", *names],
        {**dict.fromkeys(["elapsed", *names], "float64"), "gpu": "int64"},
        seen,
    )
    frame.insert(0, "timestamp", pd.to_datetime([round(1000 * seen["time"]) * 10**6] * len(frame), utc=True))
    return frame


def processes(*, source: str = "auto") -> pd.DataFrame:
    """List who holds the GPUs. `owner` is "this process", "child", "other" or, in a container, "unknown"."""
    seen = _look_aloud(source)
    owners = {True: "child", False: "other", None: "unknown"}
    rows = [
        {**row, "owner": "this process" if row["mine"] and row["pid"] == os.getpid() else owners[row["mine"]]}
        for row in seen["processes"]
    ]
    types = {"pid": "int64", "gpu": "int64", "fb": "float64", "sm": "float64", "mine": "boolean"}
    return _frame(rows, ["pid", "name", "user", "gpu", "fb", "sm", "mine", "owner"], types, seen)


def _allocators_by_gpu(seen: dict[str, Any]) -> list[tuple[int | None, allocators.Figures]]:
    from gpunb.formats.gpulog_status import from_record
    from gpunb.formats.model import Device
    from gpunb.recording.annotations import gpu_of

    known = [from_record(Device, device) for device in seen["devices"]]
    return [(gpu_of(known, figures.ordinal, figures.uuid), figures) for figures in allocators.read()]


def memory_report(*, source: str = "auto") -> pd.DataFrame:
    """Show side by side, in MiB, what the device, each framework's allocator and the host say of memory.

    The device counts every process and each one's CUDA context. An allocator counts only its own tensors
    (`allocated`) and the blocks that it keeps for later ones (`reserved`).
    """
    import psutil

    seen = _look_aloud(source)
    held, rows = _allocators_by_gpu(seen), list[dict[str, Any]]()

    def allocator_row(gpu: int | None, name: str, figures: tuple[float | None, ...]) -> dict[str, Any]:
        return {"gpu": gpu, "source": name, **dict(zip(_MEMORY_COLUMNS[2:6], figures, strict=True))}

    for gpu, values in seen["readings"]:
        rows.append(
            {"gpu": gpu, "source": "device", "used": values.get("fb"), "limit": values.get("fb_total")}
        )
        for mine, label in (
            (True, "this process tree"),
            (False, "other processes"),
            (None, "processes of unknown owner"),
        ):
            if amounts := [
                row["fb"] for row in seen["processes"] if row["gpu"] == gpu and row["mine"] is mine
            ]:
                rows.append({"gpu": gpu, "source": label, "used": None if None in amounts else sum(amounts)})
        rows += [
            allocator_row(gpu, figures.framework, figures[3:]) for number, figures in held if number == gpu
        ]
    rows += [
        allocator_row(None, f"{f.framework} device {f.ordinal}", f[3:])
        for number, f in held
        if number is None
    ]
    rows += [allocator_row(None, name, figures) for name, figures in allocators.host_figures().items()]
    own, machine, swap = psutil.Process().memory_info().rss, psutil.virtual_memory(), psutil.swap_memory()
    for label, used, limit in (
        ("host, this process", own, limits.memory_limit_bytes(os.getpid())),
        ("host, whole machine", machine.total - machine.available, machine.total),
        ("swap", swap.used, swap.total),
    ):
        rows.append({"gpu": None, "source": label, "used": used / MIB, "limit": limit / MIB})
    return _frame(
        rows, _MEMORY_COLUMNS, {**dict.fromkeys(_MEMORY_COLUMNS[2:], "float64"), "gpu": "Int64"}, seen
    ).round(1)
