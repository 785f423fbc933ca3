"""One look at the devices, taken inside the sampler so that no driver is loaded into the user's process."""

import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import psutil

from gpunb.recording.ownership import Ownership, driver_shares_our_pids
from gpunb.recording.request import Request
from gpunb.sources import open_source
from gpunb.sources.base import Wish

# Some figures are rates between two readings, which NVML wants over 100 ms apart.
_RATE_SECONDS = 0.12


def look(request: Request, root_pid: int) -> dict[str, Any]:
    notes: list[tuple[str, bool]] = []
    wish = Wish(request.gpus, request.environ, lambda text, urgent=False: notes.append((text, urgent)))
    source = open_source(request.source, wish)
    try:
        for pause in (_RATE_SECONDS, 0) if (jobs := source.slow_jobs()) else ():
            for job in jobs:
                job()
            time.sleep(pause)
        readings, ownership = source.read(), Ownership(root_pid, driver_shares_our_pids())
        processes = [ownership.identify(row) for rows in source.processes().values() for row in rows]
        return {
            "source": source.name,
            "simulated": source.simulated,
            "time": time.time(),
            "columns": list(source.columns),
            "devices": [asdict(device) | source.details(device.gpu) for device in source.devices],
            "readings": list(readings.items()),
            "processes": [
                {**row._asdict(), "user": None if row.mine is None else _user_of(row.pid)}
                for row in processes
            ],
            "notes": notes,
        }
    finally:
        source.close()


def _user_of(pid: int) -> str | None:
    with suppress(psutil.Error):
        return psutil.Process(pid).username()
    return None
