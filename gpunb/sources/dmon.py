"""NVIDIA devices, through `nvidia-smi dmon`: for machines where NVML cannot be loaded."""

import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress

from gpunb.formats.dmon import DmonParser
from gpunb.formats.model import Device, ProcessRow
from gpunb.formats.parser import Context, Options, Row, Sighting, Sink
from gpunb.formats.query_csv import QueryParser
from gpunb.measurements import with_fullness
from gpunb.sources import tools
from gpunb.sources.base import NotInstalled, Readings, Source, Unavailable, Wish
from gpunb.sources.selection import Candidate, choose

_GROUPS = ("-s", "pucvmet")
_QUERY_SECONDS = 4
_SAMPLE_SECONDS = 2.4
_RESTART_SECONDS = 5
# Each look at the processes starts nvidia-smi again.
_PROCESS_SECONDS = 5


def open_source(wish: Wish) -> Source:
    program = tools.find("nvidia-smi", wish.environ, "/usr/lib/wsl/lib")
    if program is None:
        raise NotInstalled("nvidia-smi")
    return DmonSource(program, wish)


def _query(program: str, kind: str, fields: Sequence[str], seconds: float) -> Sink:
    parser = QueryParser(Context(options=Options(columns=fields)))
    command = [program, f"--query-{kind}={','.join(fields)}", "--format=csv,noheader,nounits"]
    with suppress(OSError):
        for line in tools.output_of(command, seconds):
            tools.offer(parser, line)
    return parser.sink


class DmonSource(Source):
    name = "dmon"
    pace: float | None = 1.0

    def __init__(self, program: str, wish: Wish) -> None:
        self._program, self._note = program, wish.note
        inventory = _query(
            program,
            "gpu",
            ("index", "uuid", "name", "driver_version", "memory.total"),
            wish.patience.seconds_left() / 2,
        ).log
        self._identities, self._known = inventory.identities, inventory.devices
        chosen = choose(self._candidates(wish), wish) if self._known else {}
        self._gpus = list(chosen)
        for gpu, candidate in chosen.items():
            candidate.apply_to(self._known[gpu])
        self._first: Readings | None = None
        self._tool: tools.Tool | None = None
        self._restart_at = self._processes_due = 0.0
        if self._known and not self._gpus:
            self.pace = None
            return
        self._first = self._start(wish)
        # dmon keeps its own pace; for a longer interval, its latest sample is taken.
        self.pace = self.pace if wish.interval < 2 else None
        try:
            self._gpus = self._gpus or list(choose([Candidate(gpu) for gpu in self._first], wish))
        except Exception:
            self.close()
            raise
        self.devices = [
            self._known.get(gpu) or Device(gpu, vendor_index=gpu, vendor="NVIDIA") for gpu in self._gpus
        ]
        names = dict.fromkeys(name for values in self._first.values() for name in values)
        self.columns = [*names, *(("fb_total", "fb_pct") if "fb" in names and self._known else ())]

    def _candidates(self, wish: Wish) -> list[Candidate]:
        slices: dict[int, list[str]] = {gpu: [] for gpu in self._known}
        if "MIG-" in f"{wish.environ.get('CUDA_VISIBLE_DEVICES')}{wish.gpus}":
            card, lines = None, []
            with suppress(OSError):
                lines = tools.output_of([self._program, "-L"], wish.patience.seconds_left() / 2)
            for line in lines:
                card = int(head[1]) if (head := re.match(r"GPU (\d+):", line)) else card
                if card in slices:
                    slices[card] += re.findall(r"MIG-[\w/-]+", line)
            wish.note("dmon gives the figures of a whole card, not of its MIG slices.")
        return [
            Candidate(gpu, (found.uuid or "", *slices[gpu]), found.name) for gpu, found in self._known.items()
        ]

    def _start(self, wish: Wish) -> Readings:
        """Run dmon with all groups of columns or, where it refuses them, with its default ones."""
        chosen = ["-i", ",".join(map(str, self._gpus))] if 0 < len(self._gpus) < len(self._known) else []
        for groups in (_GROUPS, ()):
            self._command = [self._program, "dmon", *groups, *chosen]
            try:
                return self._launch(wish.patience.seconds_left())
            except TimeoutError:
                reason = "nvidia-smi dmon did not answer in time"
                break
            except (OSError, EOFError) as error:
                reason = f"nvidia-smi dmon failed ({error})"
            finally:
                if not self._has_sampled:
                    self.close()
        raise Unavailable(reason)

    def _launch(self, seconds: float) -> Readings:
        self._parser, self._has_sampled = DmonParser(Context()), False
        self._tool = tools.Tool(self._command, streams=True)
        readings = self._next_sample(self._tool, seconds)
        self._has_sampled = True
        return readings

    def _next_sample(self, tool: tools.Tool, seconds: float) -> Readings:
        """Wait until every GPU has its row, or one comes again, or the rows stop for now."""
        rows: list[Row] = self._parser.sink.samples
        deadline = time.monotonic() + seconds
        try:
            while True:
                line = next(tool.lines(min(deadline, time.monotonic() + 0.5) if rows else deadline))
                tools.offer(self._parser, line)
                gpus = [row.gpu for row in rows]
                if len(set(gpus)) < len(gpus):
                    sample, rows[:] = rows[:-1], rows[-1:]
                    return {row.gpu: row.values for row in sample}
                if self._gpus and set(gpus) >= set(self._gpus):
                    break
        except StopIteration:
            if not rows:
                raise EOFError(tool.last_words or "it printed nothing") from None
        except TimeoutError:
            if not rows:
                raise
        sample, rows[:] = rows[:], []
        return {row.gpu: row.values for row in sample}

    def read(self) -> Readings:
        found, self._first = self._first or self._wait(), None
        readings: Readings = {}
        for gpu in self._gpus:
            values = {name: value for name, value in found.get(gpu, {}).items() if not math.isnan(value)}
            if values and gpu in self._known and (total := self._known[gpu].fb_total):
                values["fb_total"] = total
            readings[gpu] = with_fullness(values)
        return readings

    def _wait(self) -> Readings:
        if not self._gpus:
            return {}
        try:
            if self._tool:
                readings = self._next_sample(self._tool, _SAMPLE_SECONDS)
                with suppress(EOFError, TimeoutError):
                    while self._tool.has_lines():
                        readings = self._next_sample(self._tool, _SAMPLE_SECONDS)
                return readings
            if time.monotonic() >= self._restart_at:
                return self._launch(_QUERY_SECONDS)
            time.sleep(self.pace or 1)
        except TimeoutError:
            self._note("nvidia-smi dmon fell silent, so the log has a gap.", urgent=True)
        except (OSError, EOFError):
            self._note(
                "nvidia-smi dmon ended early, so the log has a gap until it starts again.", urgent=True
            )
            self.close()
            self._restart_at = time.monotonic() + _RESTART_SECONDS
        return {}

    def processes(self) -> dict[int, list[ProcessRow]]:
        if not self._identities or not self._gpus or time.monotonic() < self._processes_due:
            return {}
        self._processes_due = time.monotonic() + _PROCESS_SECONDS
        found: dict[int, list[ProcessRow]] = {gpu: [] for gpu in self._gpus}
        for entry in _query(
            self._program, "compute-apps", ("gpu_uuid", "pid", "used_memory"), _QUERY_SECONDS
        ).processes:
            assert isinstance(entry, Sighting)
            if (gpu := self._identities.get(str(entry.process.gpu))) in found:
                fb = entry.process.fb
                found[gpu].append(
                    ProcessRow(gpu, entry.process.pid, fb=None if fb is None or math.isnan(fb) else fb)
                )
        return found if any(found.values()) else {}

    def close(self) -> None:
        if self._tool:
            self._tool.close()
            self._tool = None
