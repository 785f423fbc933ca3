// The Bokeh plot of one measurement.

const models = Bokeh.require("models/index");
const { Document: BokehDocument } = Bokeh.require("document");
const AXIS_WIDTH = 86;
const shownTicks = new WeakMap();

function titleOf({ label, unit }) {
  return unit ? `${label} (${unit})` : label;
}

// PlainText keeps Bokeh from reading $$ in a name as a formula.
function setLabel(axis, text) {
  if ((axis.axis_label?.text ?? "") !== text) axis.axis_label = text ? new models.PlainText({ text }) : null;
}

function setTicks(axis, labels) {
  if (shownTicks.get(axis) === String([...labels])) return;
  shownTicks.set(axis, String([...labels]));
  axis.ticker.ticks = [...labels.keys()];
  axis.major_label_overrides = new Map(
    [...labels].map(([tick, text]) => [tick, text.replace(/[$\\]/g, "$&\u200b")]),
  );
}

function glyphRenderer(Glyph, fields, style = {}) {
  const columns = Object.fromEntries(fields.map((field) => [field, { field }]));
  const data = Object.fromEntries(fields.map((field) => [field, []]));
  const glyph = new Glyph({ ...columns, ...style });
  return new models.GlyphRenderer({ data_source: new models.ColumnDataSource({ data }), glyph });
}

function setColumn({ data_source }, name, values) {
  if (String(data_source.data[name]) !== String(values)) data_source.data = { [name]: values };
}

class Plot {
  #renderers = new Map();
  #ceilings = glyphRenderer(models.HSpan, ["y"], { line_color: "#888", line_dash: [5, 4] });
  #marks = glyphRenderer(models.VSpan, ["x"], { line_color: "#888", line_dash: [2, 3] });
  #themeKey = null;
  #isSettingRange = false;

  constructor(host, store) {
    this.store = store;
    const xRange = new models.Range1d({ start: 0, end: 1 });
    xRange.change.connect(() => {
      if (this.#isSettingRange) return;
      store.zoom = [xRange.start, xRange.end];
      store.changed();
    });
    const [xAxis, yAxis] = [0, 1].map(
      () =>
        new models.LinearAxis({
          ticker: new models.FixedTicker({ ticks: [] }),
          major_label_overrides: new Map(),
          major_label_text_font_size: "12px",
          axis_label_text_font_size: "12px",
          axis_label_text_font_style: "normal",
          major_tick_in: 0,
          major_tick_out: 4,
        }),
    );
    const zoom = new models.BoxZoomTool({ dimensions: "width" });
    const tools = [zoom, new models.PanTool({ dimensions: "width" }), new models.SaveTool()];
    this.model = new models.Plot({
      x_range: xRange,
      y_range: new models.Range1d({ start: 0, end: 1 }),
      sizing_mode: "stretch_width",
      title: null,
      toolbar: new models.Toolbar({ tools, active_drag: zoom, logo: null, autohide: true }),
      toolbar_location: "right",
      min_border_left: AXIS_WIDTH,
      min_border_top: 8,
      outline_line_color: null,
    });
    this.grid = new models.Grid({ dimension: 1, ticker: yAxis.ticker });
    this.model.add_layout(xAxis, "below");
    this.model.add_layout(yAxis, "left");
    this.model.add_layout(this.grid);
    Object.assign(this, { xAxis, yAxis });
    this.document = new BokehDocument();
    this.document.add_root(this.model);
    Bokeh.embed.add_document_standalone(this.document, host).then((views) => {
      [this.view] = views.roots ?? views;
      store.changed();
    });
  }

  dispose() {
    this.document.clear();
    Bokeh.documents.splice(Bokeh.documents.indexOf(this.document), 1);
  }

  /** Returns the plotting area in the page's coordinates. */
  get frame() {
    const [box, { bbox }] = [this.view?.el.getBoundingClientRect(), this.view?.frame ?? {}];
    return (
      bbox && { left: box.left + bbox.left, top: box.top + bbox.top, width: bbox.width, height: bbox.height }
    );
  }

  setTheme({ text, grid, background, font }) {
    const key = [text, grid, background].join();
    if (key === this.#themeKey) return;
    this.#themeKey = key;
    this.model.setv({ background_fill_color: background, border_fill_color: background });
    this.grid.grid_line_color = grid;
    for (const axis of [this.xAxis, this.yAxis]) {
      const line = axis === this.xAxis ? text : null;
      axis.setv({ axis_line_color: line, major_tick_line_color: line, axis_line_alpha: 0.5 });
      axis.setv({ major_label_text_color: text, axis_label_text_color: text });
      axis.setv({ major_label_text_font: font, axis_label_text_font: font });
    }
  }

  setTimeAxis([start, end], labels, title, height) {
    this.#isSettingRange = true;
    this.model.x_range.setv({ start, end });
    this.#isSettingRange = false;
    setTicks(this.xAxis, labels);
    setLabel(this.xAxis, title);
    this.model.frame_height = height;
  }

  setMarks(times) {
    setColumn(this.#marks, "x", times);
  }

  /** Draws `renderers`, behind the ceilings and the marks. */
  show(renderers) {
    const all = [...renderers, this.#ceilings, this.#marks];
    const { model } = this;
    if (all.length !== model.renderers.length || all.some((one, place) => one !== model.renderers[place])) {
      model.renderers = all;
    }
  }

  drawLines(measurement, lines) {
    const drawn = [];
    // This job's GPUs come first in the list, and are drawn last so that they lie on top.
    for (const line of [...lines].reverse()) drawn.push(...this.#drawLine(measurement, line));
    this.show(drawn);
    this.#scale(
      measurement,
      lines.map((line) => this.store.traces.get(line.id)),
    );
  }

  #drawLine(measurement, line) {
    if (!this.#renderers.has(line.id)) {
      this.#renderers.set(
        line.id,
        [models.Line, models.Scatter].map((Glyph) => glyphRenderer(Glyph, ["x", "y"])),
      );
    }
    const [curve, dots] = this.#renderers.get(line.id);
    const trace = this.store.traces.get(line.id);
    const [x, y] = [trace.x, trace.column(measurement.name)];
    // A reading between two gaps would be no line at all.
    const joins = (index, other) => !Number.isNaN(y[other] ?? NaN) && x[other] !== x[index];
    const lone = [...y.keys()].filter(
      (index) => !Number.isNaN(y[index]) && !joins(index, index - 1) && !joins(index, index + 1),
    );
    if (curve.data_source.data.y !== y) {
      curve.data_source.data = { x, y };
      if (lone.length)
        dots.data_source.data = { x: lone.map((index) => x[index]), y: lone.map((index) => y[index]) };
    }
    const alpha = line.is_muted ? 0.55 : 1;
    const width = line.is_muted || x.length > 600 ? 1.25 : 2;
    curve.glyph.setv({
      line_color: line.colour,
      line_dash: line.dash,
      line_width: width,
      line_alpha: alpha,
      line_join: "round",
    });
    dots.glyph.setv({ fill_color: line.colour, line_color: null, size: 5, fill_alpha: alpha });
    return lone.length ? [curve, dots] : [curve];
  }

  /** Starts the axis at zero, and draws a ceiling unless it is so high that it would flatten the readings. */
  #scale(measurement, traces) {
    let [lowest, peak] = [0, 0];
    const { start, end } = this.model.x_range;
    for (const trace of traces) {
      const values = trace.column(measurement.name);
      for (const value of values.subarray(nearest(trace.x, start), nearest(trace.x, end) + 1)) {
        if (value > peak) peak = value;
        if (value < lowest) lowest = value;
      }
    }
    const ceilings = [...new Set(traces.map((trace) => trace.current(measurement.limit)))]
      .filter((ceiling) => ceiling > 0 && ceiling <= 5 * peak)
      .slice(0, 4);
    const top = Math.max(peak, ...ceilings, measurement.unit === "%" ? 100 : 0) || 1;
    this.setValueAxis(lowest - 0.02 * top, 1.06 * top, titleOf(measurement), ceilings);
  }

  setValueAxis(start, end, title, ceilings = [], labels = null) {
    this.model.y_range.setv({ start, end });
    const ticks = multiples(start, end, roundStep((end - start) / 5.5));
    const text = (tick) =>
      tick.toLocaleString("en-US", {
        notation: end > 1e6 ? "compact" : "standard",
        maximumFractionDigits: 4,
      });
    setTicks(this.yAxis, labels ?? new Map(ticks.map((tick) => [tick, text(tick + 0)])));
    setLabel(this.yAxis, title);
    setColumn(this.#ceilings, "y", ceilings);
  }
}
