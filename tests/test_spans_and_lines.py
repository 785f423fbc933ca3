import asyncio
import contextvars
import ctypes
import random
import subprocess
import sys
import threading
import time

import pytest
from made_runs import START, made_run
from support import output_of, wait_until

import gpunb
from gpunb.recording import channel

pytestmark = pytest.mark.usefixtures("simulated")


def test_without_a_run_spans_and_marks_do_nothing(tmp_path):
    with gpunb.span("early"):
        gpunb.mark("early")
    assert gpunb.span("step")(lambda x: x + 1)(1) == 2
    assert len(gpunb.start().stop().spans) == 0


def test_spans_nest_decorate_and_come_from_threads_tasks_and_children():
    step = gpunb.span("step")(time.sleep)

    @gpunb.span("task")
    async def task():
        await asyncio.sleep(0.05)

    with gpunb.record() as run:
        with pytest.raises(KeyError), gpunb.span("epoch\n</script>"):
            step(0.05)
            gpunb.mark("lr drop")
            raise KeyError
        threads = [threading.Thread(target=step, args=(0.05,)) for _ in range(3)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
        asyncio.run(task())
        subprocess.run(
            [sys.executable, "-c", "import os, gpunb; os.environ['RANK'] = '3'; gpunb.mark('child')"],
            check=True,
        )
        contextvars.copy_context().run(gpunb.span("open").__enter__)
    spans = run.spans

    assert list(zip(spans.name, spans.depth, strict=True)) == [
        ("epoch\n</script>", 0),
        ("step", 1),
        *[("step", 0)] * 3,
        ("task", 0),
        ("open", 0),
    ]
    assert (spans.end - spans.start)[:-1].min() >= 0.05
    assert spans.end.iloc[-1] >= spans.start.iloc[-1]
    assert spans.start[1] < run.marks.elapsed[0] <= spans.end[0]
    assert run.marks["rank"].fillna(-1).tolist() == [-1, 3]
    again = gpunb.read(run.save("copy.gpulog"))
    assert (again.spans.round(3).equals(spans.round(3)), again.marks.name.tolist()) == (
        True,
        ["lr drop", "child"],
    )


def test_a_span_narrows_the_run_and_its_energy():
    with gpunb.record(interval=0.02) as run:
        for _ in range(3):
            with gpunb.span("load"):
                time.sleep(0.3)
            with gpunb.span("train"):
                gpunb.sim.compute(0.6)
    by_span, train = run.summary(by="span").set_index("span"), run.select(span="train", gpu=0)

    assert by_span["count"].tolist() == [3, 3]
    assert by_span.sm_mean["train"] > by_span.sm_mean["load"] + 25
    assert (
        train.energy().joules[0]
        == pytest.approx(by_span.joules["train"])
        == pytest.approx(290 * 1.8, rel=0.15)
    )
    assert set(train.df.gpu) == {0}
    assert 0 < len(train.df) < len(run.select(gpu=0).df)
    with pytest.raises(ValueError, match=r"no span 'test'\. Choose from: 'load', 'train'"):
        run.select(span="test")


def test_events_that_overflow_are_dropped_and_counted(monkeypatch):
    with gpunb.record() as run:
        with monkeypatch.context() as patch:
            patch.setattr(channel, "_FULL_BYTES", 0)
            for _ in range(7):
                gpunb.mark("lost")
        gpunb.mark("kept")
    assert run.marks.name.tolist() == ["kept"]
    assert any("were dropped" in note and int(note.split()[0]) >= 7 for note in run.notes)


def load_batch():
    time.sleep(0.9)


def test_lines_give_their_share_and_long_ones_their_utilisation():
    with gpunb.record(interval=0.05) as run:
        for _ in range(2):
            load_batch()
            gpunb.sim.compute(0.6)
    lines = run.lines()

    assert lines.source[:2].tolist() == ["time.sleep(0.9)", "gpunb.sim.compute(0.6)"]
    assert (lines.function[0], lines.line[0]) == ("load_batch", load_batch.__code__.co_firstlineno + 1)
    assert lines.share[:2].tolist() == pytest.approx([0.6, 0.4], abs=0.12)
    assert lines.sm[0] < 20 < 80 < lines.sm[1]
    assert (lines.note[0], lines.note[1][:5]) == ("", "Waits")
    assert gpunb.read(run.save("copy.gpulog")).lines().round(2).equals(lines.round(2))


def test_a_short_loop_and_a_call_that_holds_the_gil_get_their_true_share():
    random.seed(1)
    with gpunb.record() as run:
        for _ in range(30):
            ctypes.PyDLL(None).usleep(80_000)
            time.sleep(0.02)
    lines = run.lines()
    assert "usleep" in lines.source[0]
    assert lines.share[0] > 0.6
    assert lines.sm.isna()[1:].all()
    assert random.random() == random.Random(1).random()


def test_without_code_no_source_reaches_the_log():
    with gpunb.record(code=False) as run:
        wait_until(lambda: "#lines" in run.path.read_text())
    assert "wait_until" not in run.path.read_text()
    assert (run.lines().source.isna().all(), run.lines().share.sum()) == (True, pytest.approx(1))


def test_a_child_with_a_sampler_of_its_own_still_reaches_the_run():
    with gpunb.record() as run:
        output_of("import gpunb; gpunb.devices(); gpunb.mark('after')")
    assert run.marks.name.tolist() == ["after"]


def test_an_async_generator_and_a_name_that_is_no_valid_text():
    @gpunb.span("caf\udce9")
    async def batches():
        await asyncio.sleep(0.1)
        yield 1

    async def consume():
        return [batch async for batch in batches()]

    with gpunb.record() as run:
        assert asyncio.run(consume()) == [1]
    assert (run.spans.name[0], run.spans.end[0] - run.spans.start[0] >= 0.1) == ("caf?", True)


def test_a_quota_error_is_no_lack_of_gpu_memory():
    with pytest.raises(RuntimeError), gpunb.record() as run:
        raise RuntimeError("429 RESOURCE_EXHAUSTED. You exceeded your quota")
    assert run.diagnose() == []


def test_a_name_means_its_newest_run_even_if_a_command_recorded_it():
    gpunb.start("same", gpus=0).stop()
    output_of("import gpunb; gpunb.start('same', gpus=1).stop()")
    assert (gpunb.last("same").devices.gpu[0], gpunb.last().devices.gpu[0]) == (1, 0)


@pytest.mark.parametrize(("other_ms", "has_sm"), [(100, False), (500, True)])
def test_a_line_has_no_utilisation_where_shorter_ones_must_have_gone_unseen(other_ms, has_sm):
    records = [("line", {"id": line, "line": line}) for line in (1, 2)]
    records += [("lines", {"time": START, "stretches": [[1, 1400], [2, other_ms]] * 200})]
    assert made_run({}, records=records).lines().sm.notna().tolist() == [has_sm, False]
