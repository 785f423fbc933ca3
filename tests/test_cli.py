"""The `gpunb` command, as a shell runs it."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from logs import DMON, QUERY
from support import output_of, wait_until

import gpunb

GPUNB = [sys.executable, "-m", "gpunb"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def command(*arguments, **options):
    return subprocess.run([*GPUNB, *arguments], **PIPES, **options, timeout=120)


def test_record_leaves_input_output_and_status_alone(simulated):
    script = "import sys, gpunb\nwith gpunb.span('read'): print(input().upper(), sys.argv[1:])\nsys.exit(3)"
    done = command(
        "record", "-f", "a.gpulog", "-i", "1", "--", sys.executable, "-c", script, "-f", "--", input="hello"
    )

    run = gpunb.read("a.gpulog")
    assert (done.returncode, done.stdout) == (3, "HELLO ['-f', '--']\n")
    assert "GPU 1  Simulated GPU" in done.stderr
    assert (run.status, run.spans.name.tolist()) == ("failed", ["read"])


@pytest.mark.parametrize(
    ("sent", "code", "status"),
    [(signal.SIGTERM, 143, "interrupted"), (signal.SIGUSR1, 0, "finished"), (None, 137, "died")],
)
def test_record_passes_signals_on(simulated, sent, code, status):
    script = "import os, signal, time\nsignal.signal(signal.SIGUSR1, lambda *_: os._exit(0))\n"
    script += "print(os.getpid(), flush=True)\ntime.sleep(60)"
    with subprocess.Popen([*GPUNB, "record", "--", sys.executable, "-c", script], **PIPES) as process:
        child = int(process.stdout.readline())
        os.kill(process.pid if sent else child, sent or signal.SIGKILL)
        process.communicate()
    assert (process.returncode, gpunb.last().status) == (code, status)


def test_record_without_a_command_lasts_until_interrupted(simulated):
    with subprocess.Popen([*GPUNB, "record", "-n", "night"], **PIPES) as process:
        assert "until interrupted" in process.stderr.readline()
        process.terminate()
        assert "night · finished" in process.communicate()[1]


def test_summary_export_report_and_runs(simulated):
    Path("a.log").write_text(DMON)
    gpunb.start("\x1b[2Jbs32").stop()

    assert json.loads(command("summary", "--json", "a.log").stdout)["summary"][0]["fb_max"] == 12400
    assert command("summary").stdout.startswith(r"\x1b[2Jbs32 · finished")
    assert "sm_mean_lowest" in command("summary", "a.log", "--by", "worker").stdout
    assert gpunb.read(command("export", "a.log", "b.csv").stdout.strip()).df.equals(gpunb.read("a.log").df)
    assert "<h2>Overview" in Path(command("report", "a.log").stdout.strip()).read_text()
    assert r"\x1b[2Jbs32" in command("runs").stdout


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("", "required"),
        ("summary missing.log", "neither a file"),
        ("summary bare.csv", "--columns"),
        ("export bare.csv", "Name the file"),
        ("record -d 0", "interval must be"),
        ("record --source simulated -i 9", "Choose from: 0, 1"),
        ("watch bare.csv -m heat", "no measurement"),
        ("runs nowhere", "does not exist"),
    ],
)
def test_a_mistake_is_one_line(arguments, hint):
    Path("bare.csv").write_text(QUERY.partition("\n")[2])
    done = command(*arguments.split())
    assert (done.returncode > 0, done.stdout, done.stderr.count("\n")) == (True, "", 1)
    assert hint in done.stderr


def test_a_command_that_cannot_run_exits_as_in_a_shell(simulated):
    done = command("record", "--", "no-such-program")
    assert (done.returncode, "Cannot run 'no-such-program'" in done.stderr) == (127, True)


def test_watch_redraws_this_machine_in_a_terminal_and_leaves_no_run(driver):
    ours, theirs = pty.openpty()
    seen = bytearray()
    with subprocess.Popen([*GPUNB, "watch", "-d", "0.1"], stdout=theirs) as process:
        wait_until(lambda: seen.extend(os.read(ours, 9999)) or seen.count(b"\x1b[H") > 1)
        process.terminate()
    for descriptor in (ours, theirs):
        os.close(descriptor)
    assert "GPU 1   80%   2,000 MiB   212 W   61 °C  ▇▇" in seen.decode().replace("    2,000", "   2,000")
    assert (process.returncode, len(gpunb.runs())) == (0, 0)


def test_watch_ends_with_a_finished_log(simulated):
    assert "finished" in command("watch", str(gpunb.start().stop().path)).stdout


def test_doctor_explains_each_source_and_what_a_device_lacks(driver, monkeypatch):
    driver.set(1, fan=-3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("PATH", "")
    text = command("doctor").stdout
    for expected in (
        "yes  nvml: 2 found",
        "no   ascend: npu-smi is not on PATH.",
        "GPU 1: Stand-in X1, hidden",
        "lacks fan",
        "yes  anywidget",
    ):
        assert expected in text


@pytest.mark.parametrize(("closing", "output"), [("2>&-", "hi\n"), (">&-", "")])
def test_record_leaves_a_closed_stream_closed(simulated, closing, output):
    job = "echo hi 2>/dev/null; true"
    done = subprocess.run(
        ["sh", "-c", f'"$@" {closing}', "sh", *GPUNB, "record", "--", "sh", "-c", job], **PIPES
    )
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (0, output, False)
    assert gpunb.last().status == "finished"


def test_every_takes_a_bare_number_of_seconds():
    Path("a.log").write_text(DMON)
    bare, with_unit = (command("summary", "a.log", "--json", "--every", period) for period in ("10", "10s"))
    assert (bare.returncode, bare.stdout) == (0, with_unit.stdout)


@pytest.mark.parametrize(
    ("action", "target"), [("report", "b.log"), ("export", "b.csv"), ("export", "b.gpulog")]
)
def test_a_second_log_on_the_line_is_not_taken_for_the_output(simulated, action, target):
    for name, text in {"a.log": DMON, "b.log": DMON, "b.csv": QUERY}.items():
        Path(name).write_text(text)
    gpunb.start(path="b.gpulog").stop()
    before, done = Path(target).read_bytes(), command(action, "a.log", target)
    assert (done.returncode, "left alone" in done.stderr, Path(target).read_bytes()) == (1, True, before)


@pytest.mark.parametrize("target", ["out.html", "out", "out.csv", "out.gpulog"])
def test_an_earlier_output_is_replaced(target):
    Path("a.csv").write_text(QUERY)
    write = gpunb.read("a.csv").save if target.endswith(("csv", "gpulog")) else gpunb.read("a.csv").report
    assert write(target).stat().st_ino != write(target).stat().st_ino


def test_watch_takes_a_name_and_read_points_to_last(simulated):
    gpunb.start("bs32").stop()
    assert "bs32 · finished" in command("watch", "bs32").stdout
    with pytest.raises(gpunb.LogError, match=r"gpunb\.last\('bs32'\)"):
        gpunb.read("bs32")


def test_the_doctor_finds_the_front_end_without_jupyter():
    code = "import sys; sys.modules['jupyter_core'] = None; from gpunb.cli import main; main(['doctor'])"
    assert "yes  anywidget" in output_of(code)
