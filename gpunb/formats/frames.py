"""Builds a run's two large frames from the blocks of its logs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpunb.formats.blocks import Block, Floats, join_blocks
from gpunb.formats.contents import Contents, timestamps
from gpunb.formats.export_csv import KEYS
from gpunb.formats.loading import Part
from gpunb.formats.merging import Merger
from gpunb.formats.model import Device, Log
from gpunb.formats.origins import is_dated, offsets
from gpunb.formats.parser import Sighting
from gpunb.measurements import CATALOGUE, HOST_NAMES
from gpunb.text import duration


def assemble(parts: list[Part], damage: list[str], zone: Any = None) -> Contents:
    """Build the frames, freeing each block as it goes in."""
    parts.sort(key=lambda part: part.log.info.rank or 0)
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
        why = "No row is whole." if damage else "Its tool may have been stopped before it wrote any."
        is_idle = all(part.log.devices and part.log.info.source == "nvidia-smi pmon" for part in parts)
        logs[0].note(
            "No process ran." if is_idle else f"The log has a header but no rows. {why}", not is_idle
        )
    shifts = _shifts(parts)
    order = {worker: place for place, worker in enumerate(dict.fromkeys(log.info.worker for log in logs))}
    merger = Merger()
    merger.know(logs)
    parts.sort(key=lambda part: (order[part.log.info.worker], shifts[part.log], part.log.info.part))
    for part in parts:
        for blocks, is_host in ((part.samples, False), (part.host, True)):
            blocks[:] = [merger.merged(part.log, block, shifts[part.log], is_host) for block in blocks]
    is_zoned = "utc" in clocks
    df = _frame([(part.log, part.samples) for part in parts], shifts, is_zoned, ())
    host = _frame([(part.log, part.host) for part in parts], shifts, is_zoned, HOST_NAMES)
    del host["gpu"]
    if len({(log.info.worker, log.info.id) for log in logs if log.info.id}) > len(order):
        df, host = _in_time_order(df), _in_time_order(host)
    contents = Contents(parts, shifts, df, host, damage, zone)
    _note_what_is_missing(contents)
    return contents


def _in_time_order(frame: pd.DataFrame) -> pd.DataFrame:
    order = np.lexsort((frame["elapsed"], frame["worker"].factorize()[0]))
    return frame if (np.diff(order) > 0).all() else frame.iloc[order].reset_index(drop=True)


def _note_what_is_missing(contents: Contents) -> None:
    first_parts: dict[str | None, Log] = {}
    for part in contents.parts:
        log, rank = part.log, part.log.info.rank
        if first_parts.setdefault(log.info.id, log) is log and log.info.part > 1:
            log.note(
                f"The run's start is missing: its log was rotated, and this begins with part {log.info.part}."
            )
        if part.status == "died" and len(contents.parts) > 1 and log.info.has_siblings:
            who = f"Worker {log.info.worker}" + ("" if rank is None else f" (rank {rank})")
            log.note(f"{who} died; its samples end at {duration(contents.ends.get(log.info.worker, 0))}.")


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
        timestamps(time, is_zoned),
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
