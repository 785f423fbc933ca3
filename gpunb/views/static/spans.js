// The spans and marks, as a strip above the plots, and the menu that zooms to a span.

const SPAN_DEPTHS = 3;

class SpanStrip {
  #stripKey = null;
  #menuKey = null;

  constructor(store) {
    this.store = store;
    this.el = element("div", "spans");
    this.menu = element("select", "select");
    this.menu.ariaLabel = "Zoom to a span";
    this.menu.onchange = () => this.#zoomTo(this.choices[this.menu.selectedIndex - 1]);
  }

  #zoomTo(span) {
    const end = span?.end ?? this.store.extent[1];
    const margin = span && Math.max(0.02 * (end - span.start), 0.005);
    this.chosen = this.store.zoom = span ? [span.start - margin, end + margin] : null;
    this.store.changed();
  }

  update([start, end], frame) {
    const { spans, marks } = this.store.spec;
    this.el.hidden = !spans.length && !marks.length;
    this.#updateMenu(spans);
    const key = JSON.stringify([spans, marks, start, end, frame?.width]);
    if (!frame || this.el.hidden || key === this.#stripKey) return;
    this.#stripKey = key;
    const across = (elapsed) => Math.max(0, Math.min(1, (elapsed - start) / (end - start))) * frame.width;
    const bars = spans
      .filter((span) => span.depth < SPAN_DEPTHS)
      .flatMap((span) => {
        const [left, right] = [across(span.start), across(span.end ?? this.store.extent[1])];
        const bar = Object.assign(element("button", "span", span.name), {
          title: span.name,
          onclick: () => this.#zoomTo(span),
        });
        Object.assign(bar.style, {
          left: `${left}px`,
          width: `${Math.max(1, right - left - 1)}px`,
          top: `${19 * span.depth}px`,
        });
        return right > left ? [bar] : [];
      });
    const rows = Math.min(SPAN_DEPTHS, Math.max(0, ...spans.map((span) => span.depth + 1)));
    const shown = marks.filter((mark) => mark.start >= start && mark.start <= end);
    const flags = shown.map((mark, place) => {
      const flag = Object.assign(element("span", "mark", mark.name), { title: mark.name });
      const room = across(shown[place + 1]?.start ?? end) - across(mark.start) + (shown[place + 1] ? 0 : 28);
      Object.assign(flag.style, {
        left: `${across(mark.start)}px`,
        maxWidth: `${room}px`,
        top: `${19 * rows}px`,
      });
      return flag;
    });
    Object.assign(this.el.style, {
      marginLeft: `${AXIS_WIDTH}px`,
      height: `${19 * (rows + Math.min(1, marks.length))}px`,
    });
    this.el.replaceChildren(...bars, ...flags);
  }

  #updateMenu(spans) {
    const seen = new Map();
    const names = spans.map(({ name }) =>
      seen.set(name, (seen.get(name) ?? 0) + 1).get(name) > 1 ? `${name} (${seen.get(name)})` : name,
    );
    // Rebuilding the menu would close it under the viewer's hand.
    if (JSON.stringify(names) !== this.#menuKey && document.activeElement !== this.menu) {
      this.#menuKey = JSON.stringify(names);
      this.menu.replaceChildren(new Option("Whole run", ""), ...names.map((name) => new Option(name, name)));
      this.listed = spans;
    }
    this.choices = (this.listed ?? []).map(
      (old) => spans.find((span) => span.start === old.start && span.name === old.name) ?? old,
    );
    if (this.store.zoom !== this.chosen) this.menu.selectedIndex = 0;
  }
}
