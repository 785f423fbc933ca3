// Too many GPUs for a line each: a heatmap of their means, and the spread across them.

const { ndarray } = Bokeh.require("core/util/ndarray");
const LABEL_PIXELS = 15;

function heatHeight(rows) {
  return Math.max(220, Math.min(2 * rows, 1024));
}

class Crowd {
  #drawn = null;

  constructor(store, heatPlot, spreadPlot) {
    Object.assign(this, { store, heatPlot, spreadPlot });
    this.mapper = new models.LinearColorMapper({ palette: store.spec.heat, nan_color: "rgba(0, 0, 0, 0)" });
    this.image = glyphRenderer(models.Image, ["image", "x", "y", "dw", "dh"], { color_mapper: this.mapper });
    const colour = store.spec.lines[0].colour;
    this.band = glyphRenderer(models.Quad, ["left", "right", "bottom", "top"], {
      fill_color: colour,
      fill_alpha: 0.25,
      line_color: null,
    });
    this.median = glyphRenderer(models.Line, ["x", "y"], { line_color: colour, line_width: 2 });
  }

  /** Returns the top of the colour scale. */
  draw(measurement, lines) {
    const { store } = this;
    this.rows = lines
      .map((line) => ({ line, trace: store.means.get(`mean ${line.id}`) }))
      .filter((row) => row.trace?.names.includes(measurement.name));
    this.heatPlot.show([this.image]);
    this.spreadPlot.show([this.band, this.median]);
    const first = this.rows[0]?.trace.column(measurement.name);
    if (first && first !== this.#drawn) this.#fill(measurement);
    this.#drawn = first;
    return this.high;
  }

  /** The plot has drawn lines meanwhile, so the heatmap must set its axis again. */
  forget() {
    this.#drawn = null;
  }

  #fill(measurement) {
    const { rows } = this;
    const [{ x }, half] = [rows[0].trace, this.store.bucketSeconds / 2];
    const columns = rows.map(({ trace }) => trace.column(measurement.name));
    const cells = new Float32Array(rows.length * x.length);
    // An image's first row is its lowest.
    columns.forEach((values, place) =>
      cells.set(values.subarray(0, x.length), (rows.length - 1 - place) * x.length),
    );
    const image = [ndarray(cells, { dtype: "float32", shape: [rows.length, x.length] })];
    this.image.data_source.data = {
      image,
      x: [x[0] - half],
      y: [0],
      dw: [2 * half * x.length],
      dh: [rows.length],
    };

    const sorted = Array.from(x, (_, place) =>
      Float32Array.from(columns, (values) => values[place])
        .filter(Number.isFinite)
        .sort(),
    );
    const pick = (share) => sorted.map((values) => values[Math.round(share * (values.length - 1))] ?? NaN);
    const [left, right] = [-half, half].map((step) => Array.from(x, (middle) => middle + step));
    this.band.data_source.data = { left, right, bottom: pick(0), top: pick(1) };
    this.median.data_source.data = { x, y: pick(0.5) };
    this.high = measurement.unit === "%" ? 100 : Math.max(...pick(1).filter(Number.isFinite), 0) || 1;
    this.mapper.setv({ low: 0, high: this.high });
    this.spreadPlot.setValueAxis(-0.02 * this.high, 1.06 * this.high, "Range and median");

    const workers = rows.map(({ line }) => line.worker);
    const middles = [...new Set(workers)].map((worker) => [
      rows.length - (workers.indexOf(worker) + workers.lastIndexOf(worker) + 1) / 2,
      worker,
    ]);
    const step = Math.ceil((LABEL_PIXELS * middles.length) / heatHeight(rows.length));
    const labels = middles.filter((_, place) => place % step === 0);
    this.heatPlot.setValueAxis(
      0,
      rows.length,
      "",
      [],
      new Map(labels.map(([tick, worker]) => [tick, worker.slice(-10)])),
    );
  }

  /** Returns the GPU under the pointer, `down` the heatmap from 0 to 1, and its mean there. */
  readingAt(elapsed, down, name) {
    const { line, trace } =
      this.rows[Math.max(0, Math.min(this.rows.length - 1, Math.floor(down * this.rows.length)))] ?? {};
    return line && { line, at: elapsed, value: trace.column(name)[nearest(trace.x, elapsed)] };
  }
}
