"""The logs of a run, as DataFrames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gpunb.formats.blocks import Block, Floats, join_blocks
from gpunb.formats.export_csv import KEYS
from gpunb.formats.gpulog_reader import sightings_in
from gpunb.formats.gpulog_status import overall_status
from gpunb.formats.loading import Part
from gpunb.formats.model import Device, Log, ProcessRow, Status, inventory_of
from gpunb.formats.origins import is_dated, offsets
from gpunb.formats.parser import Sighting
from gpunb.formats.timeline import offsets_at
from gpunb.measurements import CATALOGUE, HOST_NAMES
from gpunb.text import listed, printable

_DEVICE_COLUMNS = ["worker", "gpu", "uuid", "vendor_index", "name", "vendor", "driver", "fb_total", "used"]
_DEVICE_TYPES = {"gpu": "int64", "vendor_index": "Int64", "fb_total": "float64", "used": "boolean"}
_PROCESS_TYPES = {"gpu": "Int64", "pid": "int64", "fb": "float64", "sm": "float64", "mine": "boolean"}


@dataclass
class Contents:
    parts: list[Part]
    """Their blocks have gone into the frames."""
    shifts: dict[Log, float]
    """What was added to each log's own elapsed time."""
    df: pd.DataFrame
    host: pd.DataFrame
    damage: list[str]
    zone: Any = None
    gpus: frozenset[int] | None = None
    window: Sequence[tuple[float, float]] | None = None
    """With `gpus`, what a narrower run is confined to."""

    @property
    def logs(self) -> list[Log]:
        return [part.log for part in self.parts]

    @property
    def status(self) -> Status:
        return overall_status([part.status for part in self.parts])

    @property
    def workers(self) -> list[str]:
        return list(dict.fromkeys(log.info.worker for log in self.logs))

    @property
    def is_simulated(self) -> bool:
        return any(log.info.simulated for log in self.logs)

    @property
    def notes(self) -> list[str]:
        workers: dict[str, list[str]] = {}
        for log in self.logs:
            for note in log.notes:
                workers.setdefault(note.text, []).append(log.info.worker)
        everyone = set(self.workers)
        own = [
            text if set(names) == everyone else f"{printable(listed(dict.fromkeys(names)))}: {text}"
            for text, names in workers.items()
        ]
        return self.damage + own

    @cached_property
    def inventory(self) -> dict[tuple[str, int], Device]:
        return {
            key: device
            for key, device in inventory_of(self.logs).items()
            if self.gpus is None or key[1] in self.gpus
        }

    @cached_property
    def devices(self) -> pd.DataFrame:
        rows = [{"worker": worker, **asdict(device)} for (worker, _), device in self.inventory.items()]
        return pd.DataFrame(rows, columns=_DEVICE_COLUMNS).astype(_DEVICE_TYPES)

    def sightings(self, part: Part) -> Iterator[Sighting]:
        """Yield a log's processes, each with the number of its GPU where that can be told."""
        known = {
            key: gpu
            for log in self.logs
            if log.info.worker == part.log.info.worker
            for key, gpu in log.identities.items()
        }
        for entry in part.processes:
            for when, row in sightings_in(entry, part.log.info.clock) if isinstance(entry, str) else [entry]:
                if isinstance(row.gpu, str):
                    row = row._replace(gpu=known.get(row.gpu))
                if when and when.kind == "local" and self.zone:
                    when = when._replace(ms=when.ms - offsets_at(when.ms, self.zone)[0], kind="utc")
                if self.gpus is None or row.gpu in self.gpus:
                    yield Sighting(when if when and when.kind in ("utc", "local") else None, row)

    @cached_property
    def processes(self) -> pd.DataFrame:
        found = [(part.log, *sighting) for part in self.parts for sighting in self.sightings(part)]
        if self.window is not None:
            found = [entry for entry in found if entry[1] and self._is_in_window(entry[0], entry[1].ms)]
        frame = pd.DataFrame([row for _, _, row in found], columns=list(ProcessRow._fields)).astype(
            _PROCESS_TYPES
        )
        is_zoned = self.df["timestamp"].dt.tz is not None or any(
            when and when.kind == "utc" for _, when, _ in found
        )
        times = np.array([when.ms if when else np.nan for _, when, _ in found], np.float64)
        frame.insert(
            0, "worker", pd.Series([log.info.worker for log, _, _ in found], dtype=self.df["worker"].dtype)
        )
        frame.insert(0, "timestamp", _timestamps(times, is_zoned))
        return frame

    def _is_in_window(self, log: Log, ms: float) -> bool:
        elapsed = (ms - (log.info.start or 0)) / 1000 + self.shifts[log]
        return any(start <= elapsed <= end for start, end in self.window or ())

    @cached_property
    def intervals(self) -> dict[str, float | None]:
        return {log.info.worker: log.info.interval for log in self.logs}

    def narrowed(self, workers: Sequence[str] | None, gpus: Sequence[int] | None) -> "Contents":
        narrow = replace(self)
        if workers is not None:
            narrow.parts = [part for part in self.parts if part.log.info.worker in workers]
            narrow.df, narrow.host = (frame[frame["worker"].isin(workers)] for frame in (self.df, self.host))
        if gpus is not None:
            narrow.gpus, narrow.df = frozenset(gpus), narrow.df[narrow.df["gpu"].isin(gpus)]
        narrow.df, narrow.host = narrow.df.reset_index(drop=True), narrow.host.reset_index(drop=True)
        return narrow


def assemble(parts: list[Part], damage: list[str], zone: Any = None) -> Contents:
    """Build the frames, freeing each block as it goes in."""
    for part in parts:
        _put_in_order(part)
        _complete_devices(part, parts)
    logs = [part.log for part in parts]
    clocks = {log.info.clock for log in logs if is_dated(log)}
    for log in logs:
        if clocks == {"utc", "local"} and log.info.clock == "local":
            log.note("Its times have no zone and are taken as UTC. Give their zone with tz=.")
        elif (
            clocks
            and log.info.clock in ("counted", "hourly")
            and any(p.samples for p in parts if p.log is log)
        ):
            log.note("It has no times, so it is taken to start with the earliest log.")
    if not any(part.samples or part.host or part.processes for part in parts):
        logs[0].note(
            "The log has a header but no rows. Its tool may have been stopped before it wrote any.", True
        )
    shifts = _shifts(parts)
    order = {worker: place for place, worker in enumerate(dict.fromkeys(log.info.worker for log in logs))}
    parts = sorted(parts, key=lambda part: (order[part.log.info.worker], shifts[part.log]))
    is_zoned = "utc" in clocks
    df = _frame([(part.log, part.samples) for part in parts], shifts, is_zoned, ())
    host = _frame([(part.log, part.host) for part in parts], shifts, is_zoned, HOST_NAMES)
    del host["gpu"]
    return Contents(parts, shifts, df, host, damage, zone)


def _shifts(parts: Sequence[Part]) -> dict[Log, float]:
    shifts = offsets([part.log for part in parts])
    firsts = {
        part.log: 0 if part.log.is_exact or not part.samples else float(part.samples[0].elapsed[0])
        for part in parts
    }
    has_clock = [log for log in shifts if log.info.start is not None]
    earliest = min((shifts[log] + firsts[log] for log in has_clock), default=0)
    return {log: round(shift - earliest, 3) if log in has_clock else 0 for log, shift in shifts.items()}


def _put_in_order(part: Part) -> None:
    if not part.samples or part.log.is_exact:
        return
    elapsed = np.concatenate([block.elapsed for block in part.samples])
    steps = np.diff(elapsed)
    if (steps < 0).any():
        part.samples[:] = [join_blocks(part.samples).rows(np.argsort(elapsed, kind="stable"))]
    elif len(elapsed) > 1.5 * len(part.log.devices) * (np.count_nonzero(steps) + 1):
        part.samples[:] = [_spread(join_blocks(part.samples))]
        part.log.note("Several samples share each time, so their elapsed times are spread evenly over it.")


def _spread(block: Block) -> Block:
    times, places = np.unique(block.elapsed, return_inverse=True)
    step = float(np.diff(times).min()) if len(times) > 1 else 60 if block.time[0] % 60_000 == 0 else 1
    turns = pd.DataFrame({"time": places, "gpu": block.gpu}).groupby(["time", "gpu"]).cumcount()
    counts = (turns.groupby(places).max() + 1).to_numpy()
    # The first and the last time are only partly covered, at the pace of the others.
    shares = np.maximum(counts, np.median(counts[1:-1]) if len(counts) > 2 else counts.max())
    late = np.where(places == 0, shares[0] - counts[0] if len(times) > 1 else 0, 0)
    shares_passed: Floats = (turns.to_numpy(np.float64) + late) / shares[places]
    return block._replace(elapsed=np.round(block.elapsed + min(step, 60) * shares_passed, 3))


def _complete_devices(part: Part, parts: Sequence[Part]) -> None:
    log = part.log
    for block in part.samples[:1]:
        for gpu, total in zip(
            block.gpu[:4096].tolist(),
            block.columns.get("fb_total", np.empty(0))[:4096].tolist(),
            strict=False,
        ):
            if total > 0 and log.devices[gpu].fb_total is None:
                log.devices[gpu].fb_total = total
    # A list of processes alone gives no indices, so its GPUs are numbered as they come.
    if part.processes and not any(
        other.log.devices for other in parts if other.log.info.worker == log.info.worker
    ):
        for entry in part.processes:
            if (
                isinstance(entry, Sighting)
                and isinstance(key := entry.process.gpu, str)
                and key not in log.identities
            ):
                gpu = log.identities[key] = len(log.identities)
                log.devices[gpu] = Device(
                    gpu, key[:3].upper() + key[3:] if "-" in key else None, vendor="NVIDIA"
                )
                log.note("The log gives no indices, so its GPUs are numbered in their order of appearance.")


def _frame(
    logs: Sequence[tuple[Log, list[Block]]],
    shifts: dict[Log, float],
    is_zoned: bool,
    default_names: Iterable[str],
) -> pd.DataFrame:
    names = _names(logs) or list(default_names)
    counts = [sum(len(block.gpu) for block in blocks) for _, blocks in logs]
    values, rows = np.empty((len(names), sum(counts))), slice(0)
    time, elapsed, gpu = np.empty(sum(counts)), np.empty(sum(counts)), np.empty(sum(counts), np.int64)
    for log, blocks in logs:
        blocks.reverse()
        while blocks:
            block = blocks.pop()
            rows = slice(rows.stop, rows.stop + len(block.gpu))
            time[rows], gpu[rows] = block.time, block.gpu
            elapsed[rows] = np.round(block.elapsed + shifts[log], 6) if shifts[log] else block.elapsed
            for place, name in enumerate(names):
                values[place, rows] = block.columns.get(name, np.nan)
    frame = pd.DataFrame(
        values.T, columns=[f"{name}_" if name in KEYS else name for name in names], copy=False
    )
    workers = pd.Series([log.info.worker for log, _ in logs] or [""]).array
    keys: tuple[Any, ...] = (
        _timestamps(time, is_zoned),
        elapsed,
        workers.take(np.repeat(np.arange(len(logs)), counts)),
        gpu,
    )
    for place, (key, column) in enumerate(zip(KEYS, keys, strict=True)):
        frame.insert(place, key, column)
    return frame


def _names(logs: Sequence[tuple[Log, list[Block]]]) -> list[str]:
    """List the columns, without those of a query that hold only text."""
    is_kept: dict[str, bool] = {}
    for log, blocks in logs:
        for block in blocks:
            for name, values in block.columns.items():
                is_declared = log.is_exact or name in CATALOGUE or name in log.units
                is_kept[name] = is_kept.get(name, False) or is_declared or not np.isnan(values).all()
    return [name for name, keep in is_kept.items() if keep]


def _timestamps(ms: Floats, is_zoned: bool) -> pd.DatetimeIndex:
    is_known = (ms >= 0) & (ms < 9e12)
    nanoseconds = np.where(is_known, ms, 0).astype(np.int64) * 1_000_000
    nanoseconds[~is_known] = np.iinfo(np.int64).min
    times = pd.DatetimeIndex(nanoseconds.view("datetime64[ns]"))
    return times.tz_localize("UTC") if is_zoned else times
