// The chart's element. In a widget it shows a placeholder, and in a final output a picture, until there is data.

const SILENCE_MS = 3000;
const STALE_SECONDS = 15;
const MOST_PANELS = 6;
const TOOLBAR_WIDTH = 30;
const SECOND_CHOICES = ["sm", "fb", "pwr", "cpu", "temp", "ram"];

function themeOf(node) {
  const style = getComputedStyle(node);
  const [red, green, blue] = style.color.match(/[\d.]+/g).map(Number);
  const isDark = red + green + blue > 384;
  return {
    isDark,
    text: isDark ? "#c9c9c9" : "#4a4a4a",
    grid: isDark ? "rgba(255, 255, 255, 0.12)" : "rgba(0, 0, 0, 0.09)",
    background: style.getPropertyValue("--gpunb-background").trim() || (isDark ? "#1e1e1e" : "#ffffff"),
    font: style.fontFamily,
  };
}

class ChartElement extends HTMLElement {
  panels = [];
  #isDue = false;
  #askedAt = null;
  #refresh = () => {
    if (!this.#isDue)
      requestAnimationFrame(() => ((this.#isDue = false), this.isConnected && this.#update()));
    this.#isDue = true;
  };
  #resizing = new ResizeObserver(this.#refresh);

  connectedCallback() {
    this.store = Store.of(this.dataset.chart);
    this.store.listeners.add(this.#refresh);
    this.#resizing.observe(this);
    this.watch = setInterval(() => this.#check(), 1000);
    this.#refresh();
  }

  disconnectedCallback() {
    this.store.listeners.delete(this.#refresh);
    this.#resizing.disconnect();
    clearInterval(this.watch);
    for (const panel of this.panels.splice(0)) panel.dispose();
  }

  /** Notices a new theme, and messages that stopped without the last one. */
  #check() {
    const { store } = this;
    if (!store.spec) return;
    if (JSON.stringify(themeOf(this)) !== JSON.stringify(this.theme)) this.#refresh();
    if (this.stack && store.spec.status === "recording") this.#updateHeader();
    const isWaiting =
      store.spec.status === "recording" || (store.spec.is_replaced_at_end && "live" in this.dataset);
    if (
      isWaiting &&
      performance.now() - store.heardAt > SILENCE_MS &&
      this.#askedAt !== store.spec.status + store.extent
    ) {
      this.#askedAt = store.spec.status + store.extent;
      store.ask();
    }
  }

  #build() {
    const { store } = this;
    const button = (text, title, action) => {
      const onclick = () => (action(), store.changed());
      return Object.assign(element("button", "button", text), { title, onclick });
    };
    this.whole = button("Show all", "Undo the zoom; a double click does that too", () => (store.zoom = null));
    this.add = button("+ Measurement", "Stack another measurement on the same time axis", () => {
      const names = store.spec.measurements.map((measurement) => measurement.name);
      const unshown = [...SECOND_CHOICES, ...names].find(
        (name) => names.includes(name) && !store.panels.includes(name),
      );
      store.chosen = [...store.panels, unshown ?? names[0]];
    });
    [this.heading, this.state] = ["name", "state"].map((name) => element("span", name));
    this.badge = element("span", "badge", "Simulated");
    this.spans = new SpanStrip(store);
    this.workers = element("select", "select");
    this.workers.ariaLabel = "Worker";
    this.workers.onchange = () => {
      store.worker = this.workers.selectedIndex ? this.workers.value : null;
      store.changed();
    };
    this.tools = element("span", "tools", this.whole, this.add);
    [this.stack, this.warnings] = ["stack", "warnings"].map((name) => element("div", name));
    const header = element("div", "bar header", this.heading, this.badge, this.state, this.tools);
    this.className = "gpunb-chart tex2jax_ignore mathjax_ignore";
    this.replaceChildren(element("style", "", CSS_TEXT), this.stack, header, this.warnings);
  }

  #update() {
    const { store } = this;
    if (!store.spec) return;
    if (!this.stack) this.#build();
    this.theme = themeOf(this);
    this.style.colorScheme = this.theme.isDark ? "dark" : "light";
    this.#updateHeader();
    for (const panel of this.panels.splice(store.panels.length)) panel.dispose();
    while (this.panels.length < store.panels.length) {
      const panel = new Panel(store, this.panels.length);
      this.panels.push(panel);
      this.stack.append(panel.el);
      panel.mount();
    }
    const [start, end] = this.#shownRange();
    const axis = timeAxis(start, end, Math.max(3, this.clientWidth / 110));
    for (const panel of this.panels) {
      const title = panel === this.panels.at(-1) ? `Elapsed time (${axis.unit}${store.spec.assumption})` : "";
      panel.update({ range: [start, end], labels: axis.labels, title }, this.theme);
    }
    if (this.spans.el.parentNode !== this.panels[0].above) this.panels[0].above.append(this.spans.el);
    this.spans.update([start, end], { width: this.clientWidth - AXIS_WIDTH - TOOLBAR_WIDTH });
  }

  #shownRange() {
    const [first, last] = this.store.extent;
    const least = this.store.spec.status === "recording" ? 5 : last > first ? 0.01 : 1;
    return this.store.zoom ?? [first, Math.max(last, first + least)];
  }

  #updateHeader() {
    const { spec, extent, zoom, panels } = this.store;
    setText(this.heading, spec.name ?? "");
    // Under a final output the table's caption says this.
    const isToldBelow = "final" in this.dataset;
    const silence = (performance.now() - this.store.heardAt) / 1000;
    const isStale = spec.status === "recording" && silence > STALE_SECONDS + 3 * spec.interval;
    const status = isStale ? "no new samples" : spec.status;
    const advice = "Samples have stopped arriving. If the kernel died, gpunb.last() says why.";
    setText(
      this.state,
      isToldBelow
        ? ""
        : [status !== "unknown" && status, elapsedText(extent[1] - extent[0])]
            .filter(Boolean)
            .join(" · "),
    );
    this.state.dataset.status = status;
    const workers = spec.has_workers ? [...new Set(spec.lines.map((line) => line.worker))] : [];
    if (workers.length > 1 && !this.workers.parentNode) this.add.before(this.workers);
    if (spec.spans.length && !this.spans.menu.parentNode) this.add.before(this.spans.menu);
    if (this.workers.length !== workers.length + 1) {
      this.workers.replaceChildren(
        new Option("All workers", "all"),
        ...workers.map((name) => new Option(name, name)),
      );
      this.workers.selectedIndex = workers.indexOf(this.store.worker) + 1;
    }
    this.badge.hidden = !spec.is_simulated;
    this.whole.hidden = !zoom;
    this.add.hidden = panels.length >= MOST_PANELS;
    setText(this.warnings, isToldBelow ? "" : [...spec.warnings, ...(isStale ? [advice] : [])].join("\n"));
  }
}

customElements.define(TAG, ChartElement);

return {
  receive(id, message, buffer, ask) {
    Object.assign(Store.of(id), { ask }).receive(message, buffer);
  },
};
