"""`gpunb summary`, `report`, `export` and `runs`."""

import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from gpunb import api
from gpunb.errors import LogError
from gpunb.formats.files import stem_of
from gpunb.run import Run
from gpunb.text import printable

_READING = ("columns", "interval", "tz", "every", "dayfirst", "gpu_count")


def _run_of(options: Namespace) -> Run:
    given = {name: value for name in _READING if (value := getattr(options, name)) is not None}
    if options.log and given and Path(options.log).exists():
        return api.read(options.log, **given)
    run = api.last() if options.log is None else api.resolve(options.log)
    return api.read(run.path, **given) if given and run.path else run


def _as_text(frame: pd.DataFrame) -> str:
    cells = frame.astype(object).where(frame.notna(), "-")
    return (
        cells.apply(lambda column: column.map(_cell)).to_string(index=False)
        if len(frame)
        else "Nothing to list."
    )


def _cell(value: object) -> str:
    return f"{value:,.1f}" if isinstance(value, float) else printable(str(value))


def summary(options: Namespace) -> None:
    run = _run_of(options)
    if options.json:
        about = {"name": run.name, "path": str(run.path), "status": run.status, "workers": run.workers}
        rows = json.loads(run.summary(options.by or "gpu").to_json(orient="records"))
        findings = list(map(asdict, run.diagnose()))
        print(json.dumps({**about, "summary": rows, "findings": findings, "notes": run.notes}, indent=2))
    else:
        print(_as_text(run.summary(options.by)) if options.by else run)


def report(options: Namespace) -> None:
    run = _run_of(options)
    target = options.output or options.target or f"{stem_of(run.path.name if run.path else 'run')}.html"
    print(printable(str(run.report(target, code=not options.no_code))))


def export(options: Namespace) -> None:
    if not (target := options.output or options.target):
        raise LogError("Name the file to write, as in: gpunb export night.log night.csv")
    print(printable(str(_run_of(options).save(target))))


def runs(options: Namespace) -> None:
    table = api.runs(options.root)
    local = [f"{start.to_pydatetime().astimezone():%Y-%m-%d %H:%M:%S}" for start in table["start"]]
    print(
        _as_text(table.assign(start=local)[["name", "start", "seconds", "workers", "gpus", "status", "path"]])
    )
