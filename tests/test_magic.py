"""`%%gpulog` in a real kernel."""

import base64
import io
import json
import os
import subprocess
import sys

import nbformat
import pytest
from kernel import Kernel
from PIL import Image
from support import ROOT, wait_until

import gpunb

WIDGET = "application/vnd.jupyter.widget-view+json"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    home = tmp_path_factory.mktemp("kernel")
    own = {
        "GPUNB_DIR": str(home / "store"),
        "GPUNB_SOURCE": "simulated",
        "IPYTHONDIR": str(home),
        "PYTHONPATH": str(ROOT),
    }
    kernel = Kernel(cwd=home, env={**os.environ, **own})
    kernel.run("%load_ext gpunb\nimport asyncio, gc, sys, time, weakref\nimport gpunb")
    yield kernel
    kernel.close()


@pytest.mark.parametrize(
    "body",
    [
        "x = 6\nx * 7",
        "6 * 7;",
        "6 * 7;  # quiet",
        "",
        "# only a comment",
        "x = 'a'\nprint('{x} $x ${x}', f'{x}')",
        "text = '''\n  %%gpulog\n!not a command\n'''\ntext",
        "!echo from the shell",
        "files = !echo one\n%env GPUNB_TEST=1\nfiles",
        "await asyncio.sleep(0.01)\n'awaited'",
        "%%bash\necho $((6 * 7))",
        "%%capture caught\nprint('hidden')",
        "    x = 1\n    x + 1",
        "\n\n'after blank lines'",
        "pwd",
        "from __future__ import annotations\ndef f(x: Unknown): ...\nf.__annotations__",
        ">>> 1 + 1",
    ],
)
def test_a_cell_behaves_as_it_does_bare(kernel, body):
    bare, recorded = kernel.run(body), kernel.run(f"%%gpulog -o run\n{body}")

    assert (recorded.status, recorded.value, recorded.stream()) == ("ok", bare.value, bare.stream())
    assert recorded.stream("stderr") == ""
    assert kernel.value("run.status") == "'finished'"


def test_the_run_lasts_as_long_as_a_magic_beneath_it(kernel):
    reply = kernel.run("%%gpulog -o run\n%%time\ntime.sleep(0.3)\nrun.status")
    assert reply.value == "'recording'"
    assert "Wall time" in reply.stream()

    kernel.run("%%gpulog -o run\nget_ipython().run_cell('1')\nseen = run.status")
    assert kernel.value("seen, run.status") == "('recording', 'finished')"


def test_it_works_beneath_other_magics_and_when_called(kernel):
    assert kernel.run("%%time\n%%gpulog -o timed\ny = 3").status == "ok"
    assert kernel.value("get_ipython().run_cell_magic('gpulog', '-o called', 'z = y + 1\\nz')") == "4"
    assert kernel.run("%%capture\n%%gpulog -o captured\npass").displays == []
    assert kernel.value("{timed.status, called.status, captured.status}") == "{'finished'}"


def test_a_silent_cell_ends_its_run(kernel):
    kernel.run("%%gpulog -o run\npass", silent=True)
    assert kernel.value("run.status") == "'finished'"


def test_flags_reach_the_run_and_variables_are_filled_in(kernel):
    kernel.run("size = 32")
    kernel.run(
        "%%gpulog bs{size} -d 0.05 -i 1,3 -f 'my logs/a.gpulog' --no-code  # a comment\ntime.sleep(0.4)"
    )

    facts = "(r := gpunb.last()).name, r.path.name, r.devices.gpu.tolist(), len(r.host) > 4"
    assert kernel.value(facts) == "('bs32', 'a.gpulog', [1, 3], True)"


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        ("--speed 3", "-d/--interval"),
        ("-d fast", "invalid float"),
        ("-d 0.001", "0.01"),
        ("-m heat", "sm, mem, fb"),
        ("-i 9", "0, 1, 2, 3"),
        ("--source cuda", "auto, nvml"),
        ("--display svg", "live, picture, none"),
        ("-o 2fast", "name of a variable"),
        ("-i 0 1", "-i 0,1"),
        ("-m sm, fb", "-m sm,fb"),
        ("on", "with one %"),
        ("--help", "%%gpulog? explains"),
        ("'unclosed", "closing quotation"),
    ],
)
def test_a_bad_flag_is_one_line_and_the_cell_does_not_run(kernel, flags, hint):
    reply = kernel.run(f"%%gpulog {flags}\nprint('ran')")

    (message,) = (reply.stream("stderr") + "".join(reply.tracebacks)).strip().splitlines()
    assert (reply.status, reply.stream(), reply.displays) == ("error", "", [])
    assert hint in message


def test_help_lists_the_flags(kernel):
    page = kernel.run("%%gpulog?").payload[0]["data"]["text/plain"]
    assert "usage: %%gpulog [-d SECONDS]" in page
    assert "--measurement" in page


def test_an_exception_shows_once_on_its_own_line_and_keeps_the_run(kernel):
    reply = kernel.run("%%gpulog -o run\n\nrun = 'overwritten'\n1 / 0")

    (traceback,) = reply.tracebacks
    assert reply.status == "error"
    assert "line 4" in traceback
    assert "gpunb/" not in traceback
    assert "image/png" in reply.displays[0]
    assert kernel.value("run.status") == "'failed'"


def test_a_syntax_error_starts_no_run(kernel):
    before = kernel.value("gpunb.last().path")
    assert "line 3" in kernel.run("%%gpulog\npass\nx = = 1").tracebacks[0]
    assert kernel.value("gpunb.last().path") == before


def test_the_frames_of_an_exception_are_not_kept(kernel):
    kernel.run(
        "class Tensor: ...\n"
        "def train():\n    global alive\n    tensor = Tensor()\n    alive = weakref.ref(tensor)\n    raise MemoryError"
    )
    kernel.run("%%gpulog -o run\ntrain()")
    kernel.run("1 / 0")  # IPython itself keeps the latest exception.

    assert kernel.value("gc.collect(); alive() is None") == "True"


@pytest.mark.parametrize("wait", ["time.sleep(60)", "while True: await asyncio.sleep(0.1)"])
def test_an_interrupt_closes_the_log_and_spares_the_sampler(kernel, wait):
    kernel.run("outer = gpunb.start()")
    request = kernel.send(f"%%gpulog -o run\nprint('started', flush=True)\n{wait}")
    kernel.collect(request, until="started")
    kernel.manager.interrupt_kernel()
    reply = kernel.collect(request)

    assert reply.status == "error"
    assert len(reply.tracebacks) == 1
    assert "image/png" in reply.displays[0]
    assert (
        kernel.value("run.status, outer.status, outer.stop().status")
        == "('interrupted', 'recording', 'finished')"
    )


def test_the_widget_gives_way_to_a_picture_and_a_table(kernel):
    reply = kernel.run("%%gpulog '<b>$x$</b>' -o run -m sm,fb\ngpunb.sim.compute(0.6)")

    first, line = (content["data"] for content in reply.of_kind("display_data"))
    (final,) = reply.displays
    assert WIDGET in first
    assert kernel.value("run.path.name").strip("'") in line["text/plain"]
    assert set(final) == {"text/html", "image/png", "text/plain"}
    assert "&lt;b&gt;" in final["text/html"]
    assert "<b>" not in final["text/html"]
    assert "simulated" in final["text/plain"]
    assert Image.open(io.BytesIO(base64.b64decode(final["image/png"]))).width > 800


def test_a_picture_is_refreshed_without_any_widget(kernel):
    reply = kernel.run("%%gpulog --display picture\ngpunb.sim.compute(3)")

    pictures = {
        content["data"].get("image/png") for content in reply.of_kind("display_data", "update_display_data")
    }
    assert len(pictures - {None}) >= 3
    assert reply.of_kind("comm_open") == []


def test_display_none_shows_nothing(kernel):
    assert kernel.run("%%gpulog --display none\npass").of_kind("display_data", "stream", "comm_open") == []


def test_the_chart_comes_back_after_clear_output(kernel):
    reply = kernel.run("%%gpulog\nfrom IPython.display import clear_output\nclear_output()")

    kinds = [message["msg_type"] for message in reply.messages]
    later = [
        m["content"]["data"]
        for m in reply.messages[kinds.index("clear_output") :]
        if m["msg_type"] == "display_data"
    ]
    assert [set(data) for data in later] == [{"text/html", "image/png", "text/plain"}]


def test_a_fault_in_the_plot_does_not_reach_the_cell(kernel):
    kernel.run("from gpunb.views import picture\ndraw, picture.draw = picture.draw, None")
    reply = kernel.run("%%gpulog -o run\n'done'")
    kernel.run("picture.draw = draw")

    assert (reply.status, reply.value) == ("ok", "'done'")
    assert "could not be finished" in reply.stream("stderr")


def test_reloading_records_once_and_unloading_removes_the_magic(kernel):
    kernel.run("%%gpulog -o run\n%reload_ext gpunb")
    assert kernel.value("run.status") == "'finished'"
    assert len(kernel.run("%%gpulog\npass").displays) == 1

    kernel.run("%unload_ext gpunb")
    assert "not found" in kernel.run("%%gpulog\npass").stream("stderr")
    kernel.run("%load_ext gpunb")


def test_recording_every_cell_outlasts_a_reload_and_ends_with_an_unload(kernel):
    kernel.run("%gpulog on -o stopped --display none")
    kernel.run("stopped.stop();")
    assert kernel.run("%gpulog on -o run --display none").status == "ok"
    kernel.run("%reload_ext gpunb")
    assert kernel.value("run.status") == "'recording'"
    kernel.run("%unload_ext gpunb")
    assert kernel.value("run.status") == "'finished'"
    kernel.run("%load_ext gpunb")


def test_a_terminal_prints_the_table_and_loading_is_light():
    code = (
        "import sys\nshell = get_ipython()\nshell.run_line_magic('load_ext', 'gpunb')\n"
        "print({'pandas', 'bokeh', 'numpy', 'pynvml'} & set(sys.modules))\n"
        "print(shell.check_complete('%%gpulog\\nx = 1')[0])\n"
        "_ = shell.run_cell('%%gpulog --source simulated\\npass')"
    )
    output = subprocess.check_output([sys.executable, "-m", "IPython", "-c", code], text=True)
    assert "set()\nincomplete\n" in output
    assert "Mean utilisation" in output


@pytest.mark.parametrize(
    "command",
    [
        ["nbconvert", "--execute", "--to", "notebook", "in.ipynb"],
        ["papermill", "-k", "python3", "in.ipynb", "out.ipynb"],
    ],
)
def test_a_failing_cell_stops_a_batch_run(tmp_path, command):
    cells = [
        "%load_ext gpunb",
        "%%gpulog --source simulated\nraise KeyError('broken')",
        "open('went-on', 'w')",
    ]
    about = {"language_info": {"name": "python"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=about),
        "in.ipynb",
    )

    done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)

    assert done.returncode == 1
    assert "broken" in done.stderr
    assert not (tmp_path / "went-on").exists()
    (log,) = (tmp_path / "store").glob("*.gpulog")
    assert json.loads(log.read_text().splitlines()[-1].removeprefix("#end "))["status"] == "failed"


def test_every_cell_becomes_a_span_under_one_widget(kernel):
    started = kernel.run("%gpulog on -o day")
    numbers = [
        kernel.run(code).of_kind("execute_input")[0]["execution_count"]
        for code in ("with gpunb.span('inner'): pass", "1 / 0")
    ]
    ended = kernel.run("%gpulog off")

    assert WIDGET in started.displays[0]
    assert "image/png" in ended.displays[0]
    assert ended.of_kind("display_data") == []
    expected = [(f"cell {numbers[0]}", 0), ("inner", 1), (f"cell {numbers[1]}", 0)]
    assert kernel.value("list(zip(day.spans.name, day.spans.depth.tolist()))") == repr(expected)
    assert "takes on or off" in kernel.run("%gpulog maybe").stream("stderr")


def test_a_starved_cell_ends_with_its_finding_and_its_line(kernel):
    kernel.run("def batches():\n    for _ in range(14):\n        time.sleep(0.35)\n        yield")
    reply = kernel.run("%%gpulog -o run\nfor batch in batches():\n    gpunb.sim.compute(0.1)")

    assert "input-bound" in reply.displays[0]["text/html"]
    assert "line 3 of batches(), `time.sleep(0.35)`" in reply.displays[0]["text/plain"]
    assert kernel.value("run.lines().line[:2].tolist()") == "[3, 3]"
    assert "input-bound" in kernel.value("run")


def test_after_the_kernel_is_killed_a_new_one_says_what_happened(simulated):
    doomed = Kernel()
    doomed.run("%load_ext gpunb\nimport gpunb, os, time")
    doomed.send("%%gpulog\ntime.sleep(1)\nos.kill(os.getpid(), 9)")
    wait_until(lambda: not doomed.manager.is_alive())
    doomed.manager.restart_kernel(now=True)
    doomed.client.wait_for_ready(60)
    wait_until(lambda: gpunb.last().status == "died")
    assert "last seen on line 2, `time.sleep(1)`. Neither" in doomed.value("import gpunb; gpunb.last()")

    doomed.run("gpunb.start()")
    doomed.manager.restart_kernel()
    doomed.close()
    assert gpunb.last().status == "interrupted"


@pytest.mark.parametrize(
    ("body", "line"), [("x = 1\nawait asyncio.sleep(0.6)", 3), ("%%time\nx = 1\ntime.sleep(0.6)", 4)]
)
def test_lines_are_the_cells_own_at_an_await_and_under_time(kernel, body, line):
    kernel.run(f"%%gpulog -o run\n{body}")
    assert kernel.value("int(run.lines().line[0]), run.lines().source[0]") == repr(
        (line, body.splitlines()[-1])
    )
