"""All that a run's logs hold, and the frames that are only built when someone asks."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gpunb.formats import records
from gpunb.formats.blocks import Floats, Mask
from gpunb.formats.gpulog_reader import sightings_in
from gpunb.formats.gpulog_status import overall_status
from gpunb.formats.loading import Part
from gpunb.formats.merging import inventory_of, numbers_of
from gpunb.formats.model import Device, Log, ProcessRow, Status
from gpunb.formats.origins import origin_ms
from gpunb.formats.parser import Sighting
from gpunb.formats.timeline import offsets_at
from gpunb.text import listed, printable

_DEVICE_COLUMNS = ["worker", "gpu", "uuid", "vendor_index", "name", "vendor", "driver", "fb_total", "used"]
_DEVICE_TYPES = {"gpu": "int64", "vendor_index": "Int64", "fb_total": "float64", "used": "boolean"}
_PROCESS_TYPES = {"gpu": "Int64", "pid": "int64", "fb": "float64", "sm": "float64", "mine": "boolean"}


def timestamps(ms: Floats, is_zoned: bool) -> pd.DatetimeIndex:
    is_known = (ms >= 0) & (ms < 9e12)
    nanoseconds = np.where(is_known, ms, 0).astype(np.int64) * 1_000_000
    nanoseconds[~is_known] = np.iinfo(np.int64).min
    times = pd.DatetimeIndex(nanoseconds.view("datetime64[ns]"))
    return times.tz_localize("UTC") if is_zoned else times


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
    windows: Floats | None = None
    """With `gpus`, what a narrower run is confined to: a row for each start and end."""
    wider: "Contents | None" = None
    """The same without `windows`, whose samples tell what happened at the windows' edges."""
    unthinned: dict[tuple[str, int | None], Any] = field(default_factory=dict)
    """Under `every=`, what the analysis has totalled of each GPU's and host's samples as they were read."""

    @property
    def logs(self) -> list[Log]:
        return [part.log for part in self.parts]

    @property
    def status(self) -> Status:
        """A job that was requeued after it died has the status of its latest try."""
        latest = {(part.log.info.worker, part.log.info.rank): part.status for part in self.parts}
        return overall_status([*latest.values(), *(p.status for p in self.parts if p.status == "recording")])

    @property
    def workers(self) -> list[str]:
        return list(dict.fromkeys(log.info.worker for log in self.logs))

    @property
    def is_simulated(self) -> bool:
        return any(log.info.simulated for log in self.logs)

    @property
    def notes(self) -> list[str]:
        workers: dict[str, dict[str, None]] = {}
        for log in self.logs:
            for note in log.notes:
                workers.setdefault(note.text, {})[log.info.worker] = None
        everyone = len(self.workers)
        own = [
            text if len(names) == everyone else f"{printable(listed(names))}: {text}"
            for text, names in workers.items()
        ]
        return self.damage + own

    @cached_property
    def intervals(self) -> dict[str, float | None]:
        return {log.info.worker: log.info.interval for log in self.logs}

    @cached_property
    def numbers(self) -> dict[Log, dict[int, int]]:
        return numbers_of(filter(set(self.logs).__contains__, self.shifts))

    @cached_property
    def inventory(self) -> dict[tuple[str, int], Device]:
        workers, found = self.workers, inventory_of(self.numbers)
        keys = (key for key in found if self.gpus is None or key[1] in self.gpus)
        return {key: found[key] for key in sorted(keys, key=lambda key: (workers.index(key[0]), key[1]))}

    @cached_property
    def devices(self) -> pd.DataFrame:
        rows = [{"worker": worker, **asdict(device)} for (worker, _), device in self.inventory.items()]
        return pd.DataFrame(rows, columns=_DEVICE_COLUMNS).astype(_DEVICE_TYPES)

    @cached_property
    def ends(self) -> dict[str, float]:
        """Each worker's last sample."""
        ends: dict[str, float] = {}
        for frame in (self.df, self.host):
            for worker, end in frame.groupby("worker", sort=False)["elapsed"].max().items():
                ends[str(worker)] = max(end, ends.get(str(worker), 0))
        return ends

    def sightings(self, part: Part) -> Iterator[Sighting]:
        """Yield a log's processes, each with the number of its GPU where that can be told."""
        own = (log for log in self.logs if log.info.worker == part.log.info.worker)
        known: dict[object, int] = {key: gpu for log in own for key, gpu in log.identities.items()}
        known |= self.numbers[part.log].items()
        for entry in part.processes:
            for when, row in sightings_in(entry, part.log.info.clock) if isinstance(entry, str) else [entry]:
                if (gpu := known.get(row.gpu, None if isinstance(row.gpu, str) else row.gpu)) != row.gpu:
                    row = row._replace(gpu=gpu)
                if when and when.kind == "local" and self.zone:
                    when = when._replace(ms=when.ms - offsets_at(when.ms, self.zone)[0], kind="utc")
                if self.gpus is None or row.gpu in self.gpus:
                    yield Sighting(when if when and when.kind in ("utc", "local") else None, row)

    @cached_property
    def processes(self) -> pd.DataFrame:
        found = [
            (part.log.info.worker, *sighting) for part in self.parts for sighting in self.sightings(part)
        ]
        workers, stamps, rows = zip(*found, strict=True) if found else ((), (), ())
        frame = pd.DataFrame(list(rows), columns=list(ProcessRow._fields)).astype(_PROCESS_TYPES)
        is_zoned = self.df["timestamp"].dt.tz is not None or any(
            when and when.kind == "utc" for when in stamps
        )
        times = np.array([when.ms if when else np.nan for when in stamps], np.float64)
        frame.insert(0, "worker", pd.Series(workers, dtype=self.df["worker"].dtype))
        frame.insert(0, "timestamp", timestamps(times, is_zoned))
        elapsed = (times - (origin_ms(self.shifts) or 0)) / 1000
        return frame[self._overlap(elapsed, elapsed)].reset_index(drop=True)

    @cached_property
    def spans(self) -> pd.DataFrame:
        """With each span's `peaks` by GPU, which `run.spans` leaves out."""
        frame = records.span_frame(self.logs, self.shifts, (self.wider or self).ends)
        pairs = zip(frame.pop("log"), frame["peaks"], strict=True)
        renumbered = [{self.numbers[log].get(gpu): mib for gpu, mib in peaks.items()} for log, peaks in pairs]
        frame["peaks"] = pd.Series(renumbered, dtype=object)
        return frame[self._overlap(frame["start"].to_numpy(), frame["end"].to_numpy())].reset_index(drop=True)

    @cached_property
    def marks(self) -> pd.DataFrame:
        frame = records.mark_frame(self.logs, self.shifts)
        return frame[self._overlap(*[frame["elapsed"].to_numpy()] * 2)].reset_index(drop=True)

    @cached_property
    def stretches(self) -> pd.DataFrame:
        return records.stretch_frame(self.parts, self.shifts)

    @cached_property
    def peaks(self) -> dict[tuple[str, int], float]:
        """The allocator's own peak over the whole run, by worker and GPU, where it is known."""
        found: dict[tuple[str, int], float] = {}
        for log in self.logs if self.windows is None else ():
            for gpu, mib in log.peaks.get(None, {}).items():
                key = log.info.worker, self.numbers[log].get(gpu, gpu)
                found[key] = max(mib, found.get(key, 0))
        return found

    def _overlap(self, starts: Floats, ends: Floats) -> Mask:
        if self.windows is None or not len(self.windows):
            return np.full(len(starts), self.windows is None)
        following = np.minimum(np.searchsorted(self.windows[:, 1], starts), len(self.windows) - 1)
        return np.asarray((self.windows[following, 0] <= ends) & (self.windows[following, 1] >= starts))

    def of_devices(self, workers: Sequence[str], gpus: Sequence[int] | None) -> "Contents":
        df, host = (frame[frame["worker"].isin(workers)] for frame in (self.df, self.host))
        return replace(
            self,
            parts=[part for part in self.parts if part.log.info.worker in workers],
            df=(df if gpus is None else df[df["gpu"].isin(gpus)]).reset_index(drop=True),
            host=host.reset_index(drop=True),
            gpus=self.gpus if gpus is None else frozenset(gpus),
            wider=self.wider and self.wider.of_devices(workers, gpus),
        )

    def without_code(self) -> "Contents":
        bare = replace(self)
        bare.stretches = self.stretches.assign(source=None, function=None)
        return bare

    def during(self, windows: Floats) -> "Contents":
        """Narrow to `windows`, which are sorted and apart."""
        narrow = replace(self, windows=windows, wider=self.wider or self)
        narrow.df, narrow.host = (
            frame[narrow._overlap(*[frame["elapsed"].to_numpy()] * 2)].reset_index(drop=True)
            for frame in (self.df, self.host)
        )
        return narrow
