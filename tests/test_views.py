"""What is drawn and summed: bounded, and true to spikes, gaps and missing readings."""

import json

import numpy as np
import pytest
from bokeh.embed import json_item
from logs import DMON, read

from gpunb.analysis.tally import Tally
from gpunb.views import still
from gpunb.views.chart import Chart
from gpunb.views.messages import Messenger, spec_of
from gpunb.views.trace import Trace


def noisy_log(gpus, samples):
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 101, (samples, gpus, 3))
    rows = (f"{gpu:5}{a:6}{b:6}{c:6}\n" for sample in cells.tolist() for gpu, (a, b, c) in enumerate(sample))
    return "# gpu    sm   pwr    fb\n" + "".join(rows)


@pytest.mark.parametrize("piece", [7, 1000, 100_000])
def test_points_stay_bounded_and_spikes_and_gaps_survive(piece):
    elapsed = np.arange(100_000) / 4 + np.where(np.arange(100_000) > 70_000, 3000, 0)
    sm = np.full(100_000, 50.0)
    sm[[12_345, 54_321]] = 100, 0
    trace = Trace("w", 0)
    for start in range(0, len(sm), piece):
        trace.add(elapsed[start : start + piece], {"sm": sm[start : start + piece]}, 0.25, limit=1000)
        assert trace.points.shape[1] <= 1000

    x, y = trace.points
    assert x[np.nanargmax(y)] == pytest.approx(elapsed[12_345], abs=70)
    assert (np.nanmin(y), np.nanmax(y)) == (0, 100)
    assert 17_500 < x[np.isnan(y)][0] < 20_500
    assert (trace.tally().samples, round(trace.tally().mean("sm"), 6)) == (100_000, 50)


def test_means_are_weighted_by_time_and_skip_gaps_and_missing_readings():
    tally = Tally()
    elapsed = np.array([0, 0.1, 0.2, 1.2, 100, 101, 102])
    tally.add(
        elapsed, {"sm": np.array([0, 0, 100, 100, 0, np.nan, 0]), "pwr": np.full(7, 10.0)}, longest_step=3
    )
    assert tally.mean("sm") == pytest.approx(105 / 1.2)
    assert tally.joules == pytest.approx(32)
    assert np.isnan(tally.mean("temp"))


@pytest.mark.parametrize(("gpus", "samples"), [(8, 20_000), (300, 200)])
def test_the_final_output_stays_under_150_kb(gpus, samples):
    chart = Chart.of(read(noisy_log(gpus, samples))._contents)
    assert len(json.dumps(still.bundle(chart, ["sm", "pwr", "fb"]))) < 150_000


def test_messages_carry_only_what_is_new():
    chart, messenger = Chart.of(read(DMON)._contents), Messenger()

    def counts(is_whole=False):
        found = messenger.next_message(chart, spec_of(chart, []), is_whole)
        return found and [trace[2] for trace in found[0]["traces"]]

    assert (counts(), counts()) == ([3, 3], None)
    chart.traces["log", 1].add(np.array([3.0]), {"sm": np.array([5.0])}, 1, limit=1000)
    assert (counts(), counts(is_whole=True)) == ([1], [3, 4])


def test_plot_is_a_labelled_bokeh_figure_with_a_line_a_gpu():
    run = read(DMON)
    figure = run.plot("pwr")
    assert [line.data_source.data["y"].tolist() for line in figure.renderers] == [
        [251, 255, 249],
        [62, 61, 63],
    ]
    assert figure.yaxis.axis_label.text == "Power (W)"
    assert "GPU 1" in json.dumps(json_item(figure))
    for show in (run.plot, run.widget):
        with pytest.raises(ValueError, match="Choose from: sm, mem, fb"):
            show("heat")


def test_many_gpus_each_get_their_own_look():
    lines = Chart.of(read(noisy_log(32, 2))._contents).lines()
    assert len({(line.colour, line.dash) for line in lines}) == 32
