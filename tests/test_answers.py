"""What a run cost, how runs compare, and the report."""

import os
import re

import numpy as np
import pandas as pd
import pytest
from lab import chromium
from logs import DMON, read, read_damaged
from made_runs import START, T, during, made_run, made_text, neighbour
from support import wait_until

import gpunb
from gpunb.views.chart import Chart

NASTY = "</script><img src=x onerror=document.title=1>\n$a$"


def test_energy_names_its_method_and_prices_it():
    counter = {"pwr": 360, "energy": np.where(T < 300, 360 * T, 360 * (T - 300))}
    table = made_run(counter, {"pwr": 180, "energy": None}, {"pwr": None, "energy": None}).energy(
        price=0.3, co2=0.4
    )

    assert table.method.tolist() == ["counter", "integrated power", "none"]
    assert table.joules[:2].tolist() == pytest.approx([360 * 598, 180 * 599], rel=0.005)
    assert table.iloc[0][["kwh", "cost", "co2_kg"]].tolist() == pytest.approx([0.0598, 0.01794, 0.02392])
    assert (np.isnan(table.cost[2]), table.note[0]) == (True, "")
    with pytest.raises(ValueError, match="price="):
        read(DMON).energy(price="cheap")


def test_energy_skips_gaps_and_notes_a_disagreement():
    slept = made_run({"pwr": 100}, times=np.where(T < 300, T, T + 3600)).energy()
    assert slept.joules[0] == pytest.approx(100 * 598, rel=0.02)
    assert "Leaves out 1 h 0 min" in slept.note[0]
    assert made_run({"energy": during(0, 545, 350 * T, np.nan)}).energy().method[0] == "integrated power"
    assert "disagrees" in made_run({"pwr": 100, "energy": 60 * T}).energy().note[0]


def test_totals_cover_the_jobs_gpus_and_keep_their_range():
    run = made_run({"sm": during(0, 150, 0, 100)}, {"sm": 0}, {"device": {"used": False}})
    first, worker = run.summary().iloc[0], run.summary(by="worker").iloc[0]
    assert first[["sm_p5", "idle_pct", "fb_headroom", "samples"]].tolist() == pytest.approx(
        [0, 25, 20_000, 600], abs=0.1
    )
    assert (worker.gpus, worker.sm_mean_lowest, len(run.energy())) == (2, 0, 2)
    with pytest.raises(ValueError, match="gpu, span, worker"):
        run.summary(by="day")


def test_a_span_between_two_samples_gets_its_share_of_the_energy():
    spans = [
        (
            "span",
            {"id": str(n), "name": "step", "start": START + 1000 * n + 100, "end": START + 1000 * n + 350},
        )
        for n in range(400)
    ]
    row = made_run({"energy": 300 * T}, records=spans).summary(by="span").iloc[0]
    assert row[["count", "seconds", "samples", "joules"]].tolist() == pytest.approx([400, 100, 0, 30_000])


def test_compare_takes_names_paths_and_runs(simulated):
    for name, seconds in (("bs32", 0.05), ("bs32", 0.4), ("bs64", 0.2)):
        with gpunb.record(name, gpus=0, interval=0.02) as run:
            gpunb.sim.compute(seconds)
    comparison = gpunb.compare("bs32", run.path, read(DMON))
    table = comparison.table

    assert table.run.tolist() == ["bs32", "bs64", "log"]
    assert table.seconds[0] >= 0.4
    assert table.seconds_change_pct.tolist() == pytest.approx(
        (100 * (table.seconds / table.seconds[0] - 1)).tolist()
    )
    assert [line.name for line in comparison.plot("pwr").renderers] == [
        "bs32 GPU 0",
        "bs64 GPU 0",
        "log GPU 0",
        "log GPU 1",
    ]
    assert "bs64 (simulated)" in comparison._repr_mimebundle_()[0]["text/html"]
    with pytest.raises(gpunb.LogError, match="neither a file nor the name"):
        gpunb.compare("bs32", "bs128")


def test_compare_does_not_average_gpus_away():
    assert re.search(
        r"0 to 9\d, by GPU", repr(gpunb.compare(made_run({}, *[{"sm": 0}] * 3), made_run(*[{"sm": 24}] * 4)))
    )


def nasty_run():
    records = [
        ("span", {"id": "1", "name": NASTY, "start": START + 100_000, "end": START + 200_000}),
        ("mark", {"name": NASTY, "time": START + 5000}),
        ("line", {"id": 1, "line": 3, "source": f"secret({NASTY})", "function": "hidden", "loads": True}),
        ("lines", {"time": START, "stretches": [[1, 590_000]]}),
    ]
    return made_run({"sm": 20, "device": {"name": NASTY}}, name=NASTY, records=records + neighbour(12_288))


def test_a_report_has_only_the_sections_with_data_and_keeps_its_secrets():
    assert re.findall(r"<h2>(\w+)", read(DMON).report("a.html").read_text()) == ["Overview", "Measurements"]

    page = nasty_run().report("b.html").read_text()
    assert re.findall(r"<h2>(\w+)", page) == [
        "Overview",
        "Findings",
        "Measurements",
        "Spans",
        "Marks",
        "Lines",
        "Processes",
    ]
    assert ("secret(" in page, "secret-job" in page, "another process (12 GiB)" in page) == (
        True,
        False,
        True,
    )
    assert not re.search(r"secret\(|hidden\(", nasty_run().report("c.html", code=False).read_text())
    assert "secret-job" not in str(nasty_run()._repr_mimebundle_())


def test_a_report_works_offline_zooms_to_a_span_and_keeps_names_as_text():
    path = nasty_run().report("a.html")
    with chromium() as browser:
        page, errors = browser.new_page(offline=True), []
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        page.get_by_label("Zoom to a span").select_option(index=1)
        shown = "root => [root.panels[0].plot.model.x_range.start, root.panels[0].plot.model.x_range.end]"
        wait_until(lambda: page.locator(".gpunb-chart").evaluate(shown) == [98, 202])

        assert page.locator(".gpunb-span").text_content() == NASTY
        assert (page.title()[:9], page.locator("img[src=x]").count(), errors) == ("</script>", 0, [])


def test_a_spans_percentiles_weigh_its_edges_as_its_mean_does():
    span = ("span", {"id": "1", "name": "short", "start": START + 99_100, "end": START + 101_000})
    run = made_run({"sm": during(0, 100, 90, 0)}, records=[span])
    row = run.summary(by="span").iloc[0]
    assert (row.sm_p5, row.idle_pct < 95, row.sm_p95 > 80) == (0, True, True)


@pytest.mark.parametrize("every", ["7s", "60s", "1h"])
@pytest.mark.parametrize("energy", [None, 350 * T])
def test_thinning_changes_no_total(every, energy):
    text = made_text(
        {"sm": np.where(T % 10 < 4, 0, 90), "energy": energy}, {}, times=np.where(T < 300, T, T + 200)
    )
    whole, thinned = read(text), read(text, every=every)
    exact = [name for name in whole.summary().select_dtypes("number") if not name.startswith("sm_p")]

    assert len(thinned.df) < len(whole.df) / 5
    assert thinned.summary()[exact].to_numpy() == pytest.approx(whole.summary()[exact].to_numpy())
    pd.testing.assert_frame_equal(thinned.select(gpu=1).energy(), whole.select(gpu=1).energy())
    assert str(thinned).splitlines()[:5] == str(whole).splitlines()[:5]


def test_thinning_changes_no_total_of_a_rotated_log(simulated):
    with gpunb.record(path="a.gpulog", interval=0.02, max_bytes=4000) as run:
        gpunb.sim.compute(0.5)
    columns = ["seconds", "samples", "sm_mean", "joules"]
    thinned = gpunb.read("a.gpulog", every="1s").summary()[columns]
    assert len(os.listdir()) > 4
    assert thinned.to_numpy() == pytest.approx(run.summary()[columns].to_numpy())


def test_a_figure_shows_one_measurement():
    assert read(DMON).plot(["fb"]).yaxis[0].axis_label.text == "Memory used (MiB)"
    with pytest.raises(ValueError, match=r"run\.widget"):
        read(DMON).plot("sm,fb")


def test_a_run_that_died_shows_the_memory_that_it_last_held():
    run = made_run({}, host={"ram": during(0, 598, 3000 + T, np.nan)}, end={"status": "died"})
    assert Chart.of(run._contents).traces["node", None].latest["ram"] == 3597


@pytest.mark.parametrize("order", ["four a second", "newest first", "shuffled", "twice"])
def test_thinning_says_so_where_only_its_rows_can_give_the_totals(order):
    seconds = {
        "four a second": np.repeat(T, 4),
        "newest first": T[::-1],
        "shuffled": np.random.default_rng(0).permutation(T),
        "twice": np.tile(T, 2),
    }[order].astype(int)
    rows = (
        f"2025/03/14 10:{s // 60:02}:{s % 60:02}, 0, {(100, 400)[n % 4 in (1, 2)]}.00 W\n"
        for n, s in enumerate(seconds)
    )
    run = read_damaged("timestamp, index, power.draw [W]\n" + "".join(rows), every="10s")
    assert any("from the thinned rows" in note for note in run.notes)
    assert run.energy().joules[0] == pytest.approx(250 * 599, rel=0.03)
