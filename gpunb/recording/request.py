"""What a process asks the sampler to record, checked before anything starts."""

import os
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from gpunb.recording import store
from gpunb.sources import SOURCE_NAMES, selection
from gpunb.text import listed

DEFAULT_INTERVAL = 0.25
SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.01, 86400
_LONGEST_NAME = 500

GpuChoice = int | str | Iterable[int | str] | None


@dataclass(frozen=True)
class Request:
    """Plain values only, since it travels as JSON."""

    id: str
    name: str | None
    interval: float
    gpus: list[str] | None
    path: str | None
    source: str
    stores: list[str]
    environ: dict[str, str]


def make_request(
    name: str | None, interval: float, gpus: GpuChoice, path: str | os.PathLike[str] | None, source: str
) -> Request:
    if name is not None and (not isinstance(name, str) or len(name) > _LONGEST_NAME):
        raise ValueError(
            f"A run's name must be text of at most {_LONGEST_NAME} characters, not {name!r:.60}."
        )
    if not isinstance(interval, Real) or not SHORTEST_INTERVAL <= float(interval) <= LONGEST_INTERVAL:
        raise ValueError(
            f"The interval must be from {SHORTEST_INTERVAL} to {LONGEST_INTERVAL} seconds, not {interval!r}."
        )
    return Request(
        id=uuid.uuid4().hex,
        name=name,
        interval=float(interval),
        gpus=_gpu_entries(gpus),
        path=None if path is None else _absolute(path),
        source=_source_name(source),
        stores=[str(folder) for folder in store.folders()],
        environ={key: os.environ[key] for key in (*selection.ENVIRONMENT_KEYS, "PATH") if key in os.environ},
    )


def _absolute(path: str | os.PathLike[str]) -> str:
    if not os.fspath(path) or "\0" in os.fspath(path):
        raise ValueError(f"{path!r} is not a path. Name a file, or leave the path out to use the store.")
    return str(Path(path).expanduser().absolute())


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
