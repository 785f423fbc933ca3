"""What a process asks the sampler to record, checked before anything starts."""

import os
import sys
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from gpunb.recording import launcher, pruning, store
from gpunb.sources import SOURCE_NAMES, selection
from gpunb.text import listed

DEFAULT_INTERVAL = 0.25
SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.01, 86400
LONGEST_NAME = 500
SMALLEST_PART_BYTES = 1000

GpuChoice = int | str | Iterable[int | str] | None


@dataclass
class Request:
    """Plain values only, since it travels as JSON."""

    id: str
    name: str | None
    interval: float
    gpus: list[str] | None
    source: str
    stores: list[str]
    store_cap: int
    environ: dict[str, str]
    path: str | None = None
    is_directory: bool = False
    is_listed: bool = True
    """Whether the store keeps a pointer to a log that has a path of its own."""
    max_bytes: int | None = None
    backups: int | None = None
    root_pid: int | None = None
    """The top of the job's process tree, where that is not the asking process."""
    claim_scope: str | None = None
    """Recorders with the same scope on one machine share out its GPUs."""
    anchor: tuple[float, float] | None = None
    """A reading of this machine's steady clock, and another machine's time in milliseconds at that moment."""
    notes: list[str] = field(default_factory=list)
    about: dict[str, Any] = field(default_factory=dict)
    """More fields for the log's RunInfo."""


def make_request(
    name: str | None = None,
    interval: float = DEFAULT_INTERVAL,
    gpus: GpuChoice = None,
    path: str | os.PathLike[str] | None = None,
    source: str = "auto",
    max_bytes: int | None = None,
    backups: int | None = None,
) -> Request:
    if name is not None and (not isinstance(name, str) or len(name) > LONGEST_NAME):
        raise ValueError(f"A run's name must be text of at most {LONGEST_NAME} characters, not {name!r:.60}.")
    if not isinstance(interval, Real) or not SHORTEST_INTERVAL <= float(interval) <= LONGEST_INTERVAL:
        raise ValueError(
            f"The interval must be from {SHORTEST_INTERVAL} to {LONGEST_INTERVAL} seconds, not {interval!r}."
        )
    if backups is not None and max_bytes is None:
        raise ValueError("backups= counts the parts that max_bytes= makes, so give max_bytes= too.")
    request = Request(
        id=uuid.uuid4().hex,
        name=name,
        interval=float(interval),
        gpus=_gpu_entries(gpus),
        source=_source_name(source),
        stores=[str(folder) for folder in store.folders()],
        store_cap=pruning.cap_bytes(),
        environ={key: os.environ[key] for key in (*selection.ENVIRONMENT_KEYS, "PATH") if key in os.environ},
        max_bytes=_whole("max_bytes", max_bytes, SMALLEST_PART_BYTES),
        backups=_whole("backups", backups, 0),
    )
    request.about = {"homes": " ".join(homes()), "rank": launcher.rank(), "is_temporary": path is None}
    if path is not None:
        _place(request, path)
    return request


def _place(request: Request, path: str | os.PathLike[str]) -> None:
    text = os.fspath(path)
    if not text or "\0" in text:
        raise ValueError(f"{path!r} is not a path. Name a file, or leave the path out to use the store.")
    where = Path(os.path.expanduser(text)).absolute()
    request.path = str(where)
    request.is_directory = where.is_dir() or not (
        os.path.lexists(where) or (where.suffix and text[-1] not in "/\\")
    )
    if request.is_directory:
        request.about |= {"attempt": launcher.attempt(), "has_siblings": True}
        if (rank := launcher.rank()) is not None:
            request.root_pid, request.is_listed = launcher.launcher_pid(), rank == 0
            request.about["launch"] = request.root_pid and launcher.identity_of(request.root_pid)
            request.claim_scope = launcher.digest(where.resolve(), request.about["attempt"])


def homes() -> list[str]:
    """Stand for this notebook and for its folder, so that `last()` finds their runs first."""
    notebook = os.environ.get("JPY_SESSION_NAME") or getattr(
        sys.modules.get("__main__"), "__vsc_ipynb_file__", None
    )
    try:
        folder = os.getcwd()
    except OSError:
        folder = ""
    return [launcher.digest(home) for home in (notebook, folder) if home]


def _whole(name: str, value: object, least: int) -> int | None:
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if value is not None and not (is_whole and isinstance(value, Real) and float(value) >= least):
        raise ValueError(f"{name}= takes a whole number from {least:,}, not {value!r}.")
    return int(float(value)) if isinstance(value, Real) else None


def _source_name(source: str) -> str:
    origin = ""
    if source == "auto" and (default := os.environ.get("GPUNB_SOURCE")):
        source, origin = default, " (from GPUNB_SOURCE)"
    if source not in SOURCE_NAMES:
        raise ValueError(f"There is no source {source!r}{origin}. Choose from: {listed(SOURCE_NAMES)}.")
    return source


def _gpu_entries(gpus: GpuChoice) -> list[str] | None:
    if gpus is None:
        return None
    parts = gpus.split(",") if isinstance(gpus, str) else gpus if isinstance(gpus, Iterable) else [gpus]
    entries = [entry for part in parts if (entry := str(part).strip())]
    if not entries:
        raise ValueError("The list of GPUs is empty. Give indices such as 0,1, UUIDs, or all.")
    return entries
