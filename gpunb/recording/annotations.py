"""What the recorded processes tell of themselves, on its way into one run's log."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from gpunb.formats.gpulog_writer import record_line
from gpunb.formats.model import Device
from gpunb.recording.clock import RunClock, steady
from gpunb.recording.journal import Journal

Event = Mapping[str, Any]

# A process that holds the GIL sends nothing, and its last figures soon mean nothing.
_FRESH_SECONDS = 3
_LINES_SECONDS = 1


def gpu_of(devices: Sequence[Device], ordinal: int, uuid: str | None) -> int | None:
    """Return the GPU that a framework means by its own number and, if it knows it, the UUID."""
    by_uuid = (device for device in devices if uuid and (device.uuid or "").endswith(uuid))
    by_place = (device for device in devices if device.ordinal == ordinal)
    # Where the framework and the driver both give UUIDs, no match means a GPU that is not recorded.
    is_comparable = (
        uuid and len(uuid) >= 36 and all((device.uuid or "").startswith("GPU-") for device in devices)
    )
    found = next(by_uuid, None) or (None if is_comparable else next(by_place, None))
    return found.gpu if found else None


class Annotations:
    def __init__(self, run_id: str, clock: RunClock, devices: Sequence[Device], journal: Journal) -> None:
        self._run_id, self._clock, self._devices, self._journal = run_id, clock, devices, journal
        self._allocators: dict[int, tuple[float, list[Any]]] = {}
        self._stretches: list[list[float]] = []
        self._stretches_start = self._stretches_end = 0.0
        self._lock = threading.RLock()

    def take(self, events: Sequence[Event]) -> None:
        with self._lock:
            spans: dict[str, Event] = {}
            text = ""
            for event in events:
                kind = event["kind"] if event.get("run", self._run_id) == self._run_id else None
                if kind == "span":
                    spans[event["id"]] = event  # A short span's end replaces its start.
                elif kind == "allocators":
                    self._allocators[event["pid"]] = event["time"], self._by_gpu(event)
                elif kind == "mark" and event["time"] >= self._clock.origin:
                    when = self._clock.ms_at(event["time"])
                    text += record_line("mark", {"name": event["name"], "time": when, "rank": event["rank"]})
                elif kind == "peaks":
                    text += record_line("peaks", self._peaks(event["peaks"]))
                elif kind == "line":
                    self._journal.declare(f"line {event['line']['id']}", "line", event["line"])
                elif kind == "lines":
                    self._add_stretches(event["time"], event["stretches"])
                elif kind == "dropped":
                    self._journal.note(
                        f"{event['count']:,} spans, marks or other events came too fast and were dropped."
                    )
            text += "".join(map(self._span_line, spans.values()))
            if text:
                self._journal.write(text)

    def _by_gpu(self, event: Event) -> list[Any]:
        if event.get("is_passed_on"):
            return list(event["figures"])
        return [
            (gpu_of(self._devices, ordinal, uuid), *figures) for ordinal, uuid, *figures in event["figures"]
        ]

    def for_other_ranks(self, events: Sequence[Event]) -> list[Event]:
        """Return the events that belong in sample rows, with the framework's numbers made the GPUs'."""
        own = (
            e
            for e in events
            if e["kind"] in ("allocators", "compute", "memory") and not e.get("is_passed_on")
        )
        return [
            {**e, "figures": self._by_gpu(e) if "figures" in e else None, "is_passed_on": True} for e in own
        ]

    def _span_line(self, event: Event) -> str:
        clock, key = self._clock, f"span {event['id']}"
        if event["end"] is not None and event["end"] < clock.origin:
            return ""
        content = {name: event[name] for name in ("id", "name", "depth", "rank")}
        content["start"] = clock.ms_at(max(event["start"], clock.origin))
        if event["end"] is None:
            self._journal.declare(key, "span", content)
            return ""
        self._journal.retract(key)
        # The peak of a span that began before the run may lie outside the run.
        peaks = self._peaks(event["peaks"]) if event["start"] >= clock.origin else {}
        return record_line(
            "span", {**content, "end": clock.ms_at(event["end"]), **({"peaks": peaks} if peaks else {})}
        )

    def _peaks(self, peaks: Sequence[Any]) -> dict[int, float]:
        return {
            gpu: mib
            for ordinal, uuid, mib in peaks
            if (gpu := gpu_of(self._devices, ordinal, uuid)) is not None
        }

    def allocated(self) -> dict[int, dict[str, float]]:
        """Return `alloc` and `reserved` by GPU, summed over the processes and frameworks that report them."""
        totals: dict[int, dict[str, float]] = {}
        if not self._allocators:
            return totals
        with self._lock:
            now = steady()
            self._allocators = {
                pid: sent for pid, sent in self._allocators.items() if now - sent[0] < _FRESH_SECONDS
            }
            for gpu, *figures in (row for _, rows in self._allocators.values() for row in rows):
                if gpu is not None:
                    own = totals.setdefault(gpu, {})
                    for name, mib in zip(("alloc", "reserved"), figures, strict=True):
                        if mib is not None:
                            own[name] = own.get(name, 0) + mib
        return totals

    def _add_stretches(self, start: float, stretches: list[list[float]]) -> None:
        if abs(start - self._stretches_end) > 0.005:
            self.flush()
        if not self._stretches:
            self._stretches_start = start
        self._stretches_end = start + sum(ms for _, ms in stretches) / 1000
        if self._stretches and self._stretches[-1][0] == stretches[0][0]:
            self._stretches[-1][1] = round(self._stretches[-1][1] + stretches.pop(0)[1], 1)
        self._stretches += stretches
        if self._stretches_end - self._stretches_start >= _LINES_SECONDS:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            if any(line for line, _ in self._stretches):
                content = {"time": self._clock.ms_at(self._stretches_start), "stretches": self._stretches}
                self._journal.write(record_line("lines", content))
            self._stretches = []
