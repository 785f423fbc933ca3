"""The process tree's figures, on real processes."""

import contextlib
import os
import shutil
import subprocess
import sys
import time

import psutil
import pytest
from support import wait_until

import gpunb
from gpunb.recording import process_files, process_tree, traffic

MIB = 2**20
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
FORKED = """
import os, sys
held = bytearray(b"x") * (200 << 20)
if os.fork() == 0:
    print(flush=True)
    sys.stdin.readline()
    held[::4096] = bytes(len(held) // 4096)
    print(flush=True)
    sys.stdin.read()
else:
    os.wait()
"""


@pytest.fixture
def any_age(monkeypatch):
    monkeypatch.setattr(process_tree, "_YOUNGEST_SECONDS", 0)


@pytest.mark.parametrize("has_proc", [True, False])
def test_usage_agrees_with_psutil_whatever_the_name(tmp_path, monkeypatch, has_proc):
    monkeypatch.setattr(process_files, "_HAS_PROC", has_proc)
    shutil.copy("/bin/sh", shell := tmp_path / "a) R 1 (b")
    work = "i=0; while [ $i -lt {} ]; do i=$((i+1)); done"
    script = f"({work.format(100_000)}); {work.format(30_000)}; echo; read line"
    with subprocess.Popen([shell, "-c", script], **PIPES) as child:
        child.stdout.readline()
        usage, process = process_files.usage_of(child.pid), psutil.Process(child.pid)
        watched, times = process_files.Watched(child.pid), process.cpu_times()

        assert usage.cpu_seconds == pytest.approx(times.user + times.system, abs=0.03)
        assert watched.cpu_seconds() == pytest.approx(usage.cpu_seconds, abs=0.03)
        assert 0 < usage.reaped_cpu_seconds == pytest.approx(times.children_user + times.children_system)
        assert usage.rss == pytest.approx(watched.rss(), abs=MIB)
        assert watched.rss() == pytest.approx(process.memory_info().rss, abs=MIB / 8)
    for read in (watched.rss, watched.cpu_seconds, lambda: process_files.usage_of(child.pid)):
        with pytest.raises(psutil.NoSuchProcess):
            read()


def test_shared_pages_count_once_until_a_worker_writes_to_them(monkeypatch, any_age):
    monkeypatch.setattr(process_tree, "_WEIGHING_SHARE", 1)
    weighed, weigh = [], psutil.Process.memory_full_info
    monkeypatch.setattr(psutil.Process, "memory_full_info", lambda self: weighed.append(self) or weigh(self))

    def mebibytes():
        tree.walk()
        tree.weigh()
        return tree.memory_bytes() / MIB

    with subprocess.Popen([sys.executable, "-c", FORKED], **PIPES) as job:
        job.stdout.readline()
        tree = process_tree.ProcessTree(job.pid)
        assert [200 < mebibytes() < 250 for _ in range(5)] == [True] * 5
        assert len(weighed) == 2

        os.write(job.stdin.fileno(), b"\n")
        job.stdout.readline()
        wait_until(lambda: 400 < mebibytes() < 450)


SHARING = """
import mmap, subprocess, sys
with open(sys.argv[1], "rb") as file:
    library = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
library[::4096]
print(flush=True)
if sys.stdin.readline():
    subprocess.run([sys.executable, "-uc", "import sys; held = b'x' * (60 << 20); print(); sys.stdin.read()"])
"""


def test_pages_shared_with_a_stranger_still_count_when_a_child_appears(tmp_path, any_age):
    (library := tmp_path / "library").write_bytes(bytes(100 * MIB))
    command = [sys.executable, "-c", SHARING, library]
    with subprocess.Popen(command, **PIPES) as stranger, subprocess.Popen(command, **PIPES) as job:
        stranger.stdout.readline()
        job.stdout.readline()
        tree = process_tree.ProcessTree(job.pid)
        alone = tree.memory_bytes()

        os.write(job.stdin.fileno(), b"\n")
        job.stdout.readline()
        tree.walk()
        tree.weigh()
        assert 60 < (tree.memory_bytes() - alone) / MIB < 75


FORKING_LATE = """
import os, subprocess, sys
held = b"x" * (200 << 20)
with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
    print(flush=True)
    sys.stdin.readline()
    if os.fork() == 0:
        print(flush=True)
        sys.stdin.read()
        os._exit(0)
"""


def test_a_fork_that_is_not_weighed_yet_does_not_double_the_memory(any_age):
    with subprocess.Popen([sys.executable, "-c", FORKING_LATE], **PIPES) as job:
        job.stdout.readline()
        tree = process_tree.ProcessTree(job.pid)
        tree.weigh()
        os.write(job.stdin.fileno(), b"\n")
        job.stdout.readline()
        tree.walk()
        assert 200 < tree.memory_bytes() / MIB < 250


def test_cpu_is_missing_and_not_zero_until_the_children_are_measured(simulated):
    with subprocess.Popen([sys.executable, "-c", "print(flush=True)\nwhile True: pass"], **PIPES) as child:
        child.stdout.readline()
        with gpunb.record(interval=0.1) as run:
            time.sleep(1.5)
        child.kill()
    assert run.host.cpu.dropna().iloc[0] > 0.02


def test_traffic_from_linuxs_files_lies_between_two_of_psutils_counts(monkeypatch):
    def counted(read_file):
        monkeypatch.setattr(traffic, "read_file", read_file)
        found = meter.of_network()
        with contextlib.suppress(OSError):  # A container may see no disk.
            found |= meter.of_disks()
        return found

    def unreadable(path):
        raise PermissionError(path)

    meter = traffic.Traffic()
    before, own, after = map(counted, (unreadable, process_files.read_file, unreadable))
    assert own.keys() == before.keys() >= {"net_rx", "net_tx"}
    assert [name for name in own if not before[name] <= own[name] <= after[name]] == []


def test_stacked_disks_and_virtual_interfaces_do_not_count(tmp_path):
    for path in (
        "block/nvme0n1/slaves",
        "block/md0/slaves/nvme0n1",
        "block/loop3",
        "net/ib0/device",
        "net/bond0",
    ):
        (tmp_path / path).mkdir(parents=True)
    assert traffic.physical_disks(tmp_path / "block") == {"nvme0n1"}
    assert traffic.physical_interfaces(tmp_path / "net") == {"ib0"}


def test_a_child_that_still_runs_in_its_parents_memory_does_not_double_it(monkeypatch):
    monkeypatch.setattr(process_tree, "_YOUNGEST_SECONDS", 600)
    os.mkfifo("gate")
    script = "import os; held = b'x' * (200 << 20)\n"
    script += "os.posix_spawnp('true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'gate', os.O_RDONLY, 0)])"
    with subprocess.Popen([sys.executable, "-c", script]) as job:
        wait_until(psutil.Process(job.pid).children)
        tree = process_tree.ProcessTree(job.pid)
        tree.weigh()
        held = tree.memory_bytes()
        open("gate", "w").close()
    assert 200 < held / MIB < 250


def test_a_fork_that_starts_a_program_after_the_walk_does_not_double_the_memory(any_age):
    script = "import os; held = b'x' * (200 << 20)\n"
    script += "if os.fork() == 0: print(flush=True); os.read(0, 1); os.execlp('sh', 'sh', '-c', 'echo; cat')\nos.wait()"
    with subprocess.Popen([sys.executable, "-c", script], **PIPES) as job:
        job.stdout.readline()
        tree = process_tree.ProcessTree(job.pid)
        os.write(job.stdin.fileno(), b"\n")
        job.stdout.readline()
        tree.weigh()
        assert 200 < tree.memory_bytes() / MIB < 250
