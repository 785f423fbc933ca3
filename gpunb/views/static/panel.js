// One measurement: its selector, its legend, its plot and the readout under the pointer.

const TOOLTIP_LINES = 12;

class Panel {
  #optionsKey = null;
  #legendKey = null;
  #values = new Map();

  constructor(store, place) {
    Object.assign(this, { store, place });
    this.select = element("select", "select");
    this.select.ariaLabel = "Measurement";
    this.select.onchange = () => this.#choose((names) => names.splice(place, 1, this.select.value));
    this.remove = element("button", "button", "×");
    this.remove.title = this.remove.ariaLabel = "Remove this measurement";
    this.remove.onclick = () => this.#choose((names) => names.splice(place, 1));
    this.legend = element("div", "legend");
    [this.cursor, this.tooltip, this.message] = ["cursor", "tooltip", "message"].map((name) =>
      element("div", name),
    );
    const host = element("div", "host");
    this.area = element("div", "area", host, this.message, this.cursor, this.tooltip);
    this.area.onpointermove = (event) => this.#hover(event);
    this.area.onpointerleave = () => this.#hover(null);
    this.area.ondblclick = () => ((store.zoom = null), store.changed());
    this.#hover(null);
    [this.above, this.spreadHost] = [element("div"), element("div", "host")];
    const bar = element("div", "bar", this.select, this.remove, this.legend);
    this.el = element("div", "panel", bar, this.above, this.area, this.spreadHost);
    this.mount = () => (this.plot = new Plot(host, store));
  }

  dispose() {
    for (const plot of [this.plot, this.crowd?.spreadPlot]) plot?.dispose();
    this.el.remove();
  }

  #choose(change) {
    const names = [...this.store.panels];
    change(names);
    this.store.chosen = names;
    this.store.changed();
  }

  /** `time` is the shared axis: its range, its labels and, for the last panel, its title. */
  update(time, theme) {
    const { store } = this;
    this.measurement = store.measurement(store.panels[this.place]);
    const lines = store.linesOf(this.measurement.name);
    this.lines = lines.filter((line) => !store.hidden.has(line.id));
    this.#updateSelector();
    this.remove.hidden = store.panels.length === 1;
    const isEarly = store.spec.status === "recording" || !store.traces.size;
    setText(this.message, lines.length ? "" : isEarly ? "No readings yet" : "No readings");
    this.isCrowded = lines.length > store.spec.crowd;
    this.spreadHost.hidden = !this.isCrowded;
    this.plot.setTheme(theme);
    this.plot.setMarks(store.spec.marks.map((mark) => mark.start));
    if (this.isCrowded) return this.#updateCrowd(lines, time, theme);
    this.#updateLegend(lines);
    this.plot.setTimeAxis(time.range, time.labels, time.title, store.panels.length === 1 ? 220 : 150);
    this.plot.drawLines(this.measurement, this.lines);
    this.crowd?.forget();
  }

  #updateCrowd(lines, time, theme) {
    const { store, measurement } = this;
    this.crowd ??= new Crowd(store, this.plot, new Plot(this.spreadHost, store));
    this.crowd.spreadPlot.setTheme(theme);
    this.plot.setTimeAxis(time.range, time.labels, "", heatHeight(lines.length));
    this.crowd.spreadPlot.setTimeAxis(time.range, time.labels, time.title, 110);
    const high = this.crowd.draw(measurement, lines);
    const scale = element("span", "scale");
    scale.style.background = `linear-gradient(to right, ${store.spec.heat})`;
    const caption = `${lines.length} ${measurement.is_host ? "hosts" : "GPUs"}, means over ${elapsedText(store.bucketSeconds ?? 0)}`;
    this.legend.replaceChildren(
      element("span", "key", element("span", "quiet", caption), "0", scale, valueText(high, measurement)),
    );
    this.#legendKey = null;
  }

  #updateSelector() {
    const { measurements } = this.store.spec;
    const key = measurements.map((measurement) => measurement.name).join("\n");
    if (key !== this.#optionsKey) {
      this.#optionsKey = key;
      const groups = [false, true].map((isHost) => {
        const own = measurements.filter((measurement) => measurement.is_host === isHost);
        const options = own.map((m) => Object.assign(new Option(titleOf(m), m.name), { title: m.meaning }));
        return Object.assign(element("optgroup", "", ...options), { label: isHost ? "Host" : "GPU" });
      });
      this.select.replaceChildren(...groups.filter((group) => group.children.length));
    }
    if (this.select.value !== this.measurement.name) this.select.value = this.measurement.name;
    this.select.title = this.measurement.meaning;
  }

  #updateLegend(lines) {
    const { store } = this;
    const key = JSON.stringify(lines);
    if (key !== this.#legendKey) {
      this.#legendKey = key;
      this.#values.clear();
      this.legend.replaceChildren(...lines.map((line) => this.#legendEntry(line)));
    }
    const [start, end] = store.extent;
    for (const [id, value] of this.#values) {
      const trace = store.traces.get(id);
      const pace = trace.x.at(-1) - (trace.x.at(-3) ?? start);
      const isStale = end - trace.x.at(-1) > Math.max(5, 3 * pace);
      setText(value, valueText(isStale ? NaN : trace.current(this.measurement.name), this.measurement));
      value.parentNode.ariaPressed = !store.hidden.has(id);
    }
  }

  #legendEntry(line) {
    const { store } = this;
    this.#values.set(line.id, element("span", "value"));
    const kind = line.is_muted ? "entry muted" : "entry";
    const entry = element("button", kind, swatch(line), line.label, this.#values.get(line.id));
    entry.title = [line.detail, line.is_muted && "not used by this job", "click to hide or show"]
      .filter(Boolean)
      .join(" · ");
    entry.onclick = () => {
      if (!store.hidden.delete(line.id)) store.hidden.add(line.id);
      store.changed();
    };
    return entry;
  }

  #hover(event) {
    const frame = event && this.plot.frame;
    const [across, down] = frame
      ? [(event.clientX - frame.left) / frame.width, (event.clientY - frame.top) / frame.height]
      : [];
    const { start, end } = this.plot?.model.x_range ?? {};
    const rows =
      across >= 0 && across <= 1 && down <= 1 ? this.#readout(start + across * (end - start), down) : [];
    this.cursor.hidden = this.tooltip.hidden = !rows.length;
    if (!rows.length) return;
    this.tooltip.replaceChildren(...rows);
    const box = this.area.getBoundingClientRect();
    const [left, top] = [event.clientX - box.left, frame.top - box.top];
    Object.assign(this.cursor.style, { left: `${left}px`, top: `${top}px`, height: `${frame.height}px` });
    const aside = across > 0.6 ? -this.tooltip.offsetWidth - 12 : 12;
    Object.assign(this.tooltip.style, { left: `${left + aside}px`, top: `${top}px` });
  }

  #readout(elapsed, down) {
    const { store, measurement } = this;
    const { x_range, y_range } = this.plot.model;
    const pointed = y_range.end - down * (y_range.end - y_range.start);
    const under = this.isCrowded && [this.crowd.readingAt(elapsed, down, measurement.name)].filter(Boolean);
    const readings =
      under ||
      this.lines.map((line) => {
        const trace = store.traces.get(line.id);
        const place = nearest(trace.x, elapsed);
        const isBeyond =
          Math.max(trace.x[0] - elapsed, elapsed - trace.x.at(-1)) > (x_range.end - x_range.start) / 50;
        return { line, at: trace.x[place], value: isBeyond ? NaN : trace.column(measurement.name)[place] };
      });
    const distance = ({ value }) => (Number.isNaN(value) ? Infinity : Math.abs(value - pointed));
    const closest = [...readings]
      .sort((one, other) => distance(one) - distance(other) || 0)
      .slice(0, TOOLTIP_LINES);
    if (!closest.length) return [];
    const rows = readings
      .filter((reading) => closest.includes(reading))
      .map(({ line, value }) =>
        element("div", "", swatch(line), line.label, element("span", "value", valueText(value, measurement))),
      );
    return [
      element(
        "div",
        "quiet",
        timeText(store.spec, distance(closest[0]) < Infinity ? closest[0].at : elapsed),
      ),
      ...rows,
    ];
  }
}

function swatch(line) {
  const made = element("span", "swatch");
  made.style.borderTop = `3px ${!line.dash.length ? "solid" : line.dash[0] > 2 ? "dashed" : "dotted"} ${line.colour}`;
  return made;
}

function timeText({ origin, is_zoned }, elapsed) {
  if (origin === null) return elapsedText(elapsed);
  // A time that was written without a zone is shown as written.
  const time = new Date(origin + 1000 * elapsed).toLocaleTimeString([], is_zoned ? {} : { timeZone: "UTC" });
  return `${elapsedText(elapsed)} · ${time}`;
}
