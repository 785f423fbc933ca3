// One chart's data and the viewer's choices. They outlive the view, so the final output carries on from them.

const stores = new Map();
const MOST_STORES = 60;

class Store {
  spec = null;
  traces = new Map();
  listeners = new Set();
  /** The measurement of each panel, once the viewer has chosen. */
  chosen = null;
  hidden = new Set();
  zoom = null;
  number = null;
  heardAt = 0;
  ask = () => {};

  static of(id) {
    if (!stores.has(id)) {
      stores.set(id, new Store());
      const unseen = [...stores].filter(([, store]) => !store.listeners.size);
      for (const [old] of unseen.slice(0, Math.max(0, stores.size - MOST_STORES))) stores.delete(old);
    }
    return stores.get(id);
  }

  receive(message, buffer) {
    const hasMissed = !message.is_whole && message.number - 1 !== this.number;
    [this.number, this.heardAt] = [message.number, performance.now()];
    if (hasMissed) this.ask();
    if (message.is_whole) this.traces.clear();
    this.spec = message.spec ?? this.spec;
    const values = new Float32Array(buffer.buffer.slice(buffer.byteOffset, buffer.byteOffset + buffer.byteLength));
    // What was lost stays a gap until the whole is sent again.
    if (hasMissed) this.traces.forEach((trace) => trace.x.length && trace.append([[trace.x.at(-1)]]));
    let at = 0;
    for (const { id, names, count, replaces } of message.traces) {
      const rows = Array.from({ length: names.length + 1 }, () => values.subarray(at, (at += count)));
      let trace = this.traces.get(id);
      if (replaces || trace?.names.length !== names.length) this.traces.set(id, (trace = new Trace(names)));
      trace.append(rows);
      trace.latest = values.subarray(at, (at += names.length));
    }
    this.changed();
  }

  changed() {
    for (const listener of this.listeners) listener();
  }

  get panels() {
    return this.chosen ?? this.spec.panels;
  }

  measurement(name) {
    return this.spec.measurements.find((measurement) => measurement.name === name) ?? this.spec.measurements[0];
  }

  linesOf(name) {
    return this.spec.lines.filter((line) => this.traces.get(line.id)?.names.includes(name));
  }

  get extent() {
    let [start, end] = [Infinity, -Infinity];
    for (const { x } of this.traces.values()) [start, end] = [Math.min(start, x[0]), Math.max(end, x.at(-1))];
    return start <= end ? [start, end] : [0, 0];
  }
}

class Trace {
  constructor(names) {
    this.names = names;
    this.rows = Array.from({ length: names.length + 1 }, () => new Float32Array());
  }

  get x() {
    return this.rows[0];
  }

  column(name) {
    return this.rows[this.names.indexOf(name) + 1];
  }

  current(name) {
    return this.latest[this.names.indexOf(name)] ?? NaN;
  }

  append(rows) {
    this.rows = this.rows.map((old, place) => {
      const joined = new Float32Array(old.length + rows[0].length).fill(NaN, old.length);
      joined.set(old);
      joined.set(rows[place] ?? [], old.length);
      return joined;
    });
  }
}
