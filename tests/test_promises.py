"""What every later release must keep: the public interface, the log format and the import direction."""

import ast
import inspect
import re

import pytest
from support import ROOT

import gpunb
from gpunb import cli
from gpunb.ipython import flags

FIXTURES = ROOT / "tests/fixtures"
# Each part may import those before it, and those in its own group.
LAYERS = [
    {"errors", "text", "measurements", "messages"},
    {"formats"},
    {"sources", "arguments"},
    {"recording"},
    {"inside", "sim"},
    {"analysis"},
    {"views"},
    {"origin", "run"},
    {"cluster", "finding_runs", "recording_run", "present", "api"},
    {"ipython", "cli", "gpumon", "__init__", "__main__"},
]
APART = {"analysis": {"sources", "recording", "inside"}, "views": {"sources", "recording", "inside"}}


def signature_of(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return str(inspect.Signature(bare))


def public_interface():
    holders = {"gpunb": gpunb, "gpunb.sim": gpunb.sim, "gpunb.gpumon": gpunb.gpumon}
    holders |= {"Run": gpunb.Run, "Recording": gpunb.Recording, "Logger": gpunb.gpumon.Logger}
    for prefix, holder in holders.items():
        for name in getattr(holder, "__all__", None) or [name for name in vars(holder) if name[0] != "_"]:
            member = getattr(holder, name)
            yield f"{prefix}.{name}{signature_of(member) if inspect.isfunction(member) else ''}"
    (commands,) = (action.choices for action in cli.parser()._actions if action.dest == "command")
    for name, parser in {
        "%%gpulog": flags.parser(),
        **{f"gpunb {name}": p for name, p in commands.items()},
    }.items():
        yield from (f"{name} {flag}" for action in parser._actions for flag in action.option_strings)


def test_the_public_interface_is_the_pinned_one():
    """Add a line to the file for what is new. A line may change only so that every old call still works."""
    assert sorted(public_interface()) == (FIXTURES / "public-interface.txt").read_text().splitlines()


def test_a_log_of_format_version_1_opens_whole():
    run = gpunb.read(FIXTURES / "version-1.gpulog")

    assert (run.name, run.status, run.workers) == ("version 1", "finished", ["example"])
    assert run.df.groupby("gpu")[["sm", "fb", "pwr"]].last().to_numpy().tolist() == [
        [90, 1000, 212.34],
        [80, 2000, 212.34],
    ]
    assert (len(run.df), len(run.host), run.df.elapsed.max() > 1) == (12, 6, True)
    assert run.devices.used.tolist() == [True, False]
    assert run.processes[["gpu", "fb", "mine"]].iloc[0].tolist() == [0, 700, True]
    assert (run.spans.name.tolist(), run.marks.name.tolist()) == (["epoch", "step"], ["halfway"])
    assert run.summary().alloc_peak[0] == 600
    assert run.lines().source[0] == "time.sleep(0.7)"
    assert run.notes == ["Could not read fan on GPU 1: Not Supported."]


@pytest.mark.parametrize("layer", range(len(LAYERS)))
def test_imports_run_one_way(layer):
    allowed, checked = set().union(*LAYERS[: layer + 1]), 0
    for path in (ROOT / "gpunb").rglob("*.py"):
        part = path.relative_to(ROOT / "gpunb").parts[0].removesuffix(".py")
        assert part in set().union(*LAYERS)
        imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        for node in imports if part in LAYERS[layer] else ():
            for name in node.names:
                if target := re.match(r"gpunb\.([a-z]\w*)", f"{node.module}.{name.name}"):
                    assert target[1] in allowed - APART.get(part, set()) or part == "__init__", (
                        path,
                        node.module,
                    )
                    checked += 1
    assert checked
