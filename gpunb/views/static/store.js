// One chart's data and the viewer's choices. They outlive the view, so the final output carries on from them.

const stores = new Map();
const MOST_STORES = 60;

class Store {
  spec = null;
  traces = new Map();
  /** For a heatmap, each trace's means over stretches of `bucketSeconds`. */
  means = new Map();
  /** The worker that the viewer has chosen; null for all. */
  worker = null;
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
    if (message.spec) this.#describe(message.spec);
    this.bucketSeconds = message.bucket_seconds ?? this.bucketSeconds;
    // What was lost stays a gap until the whole is sent again.
    if (hasMissed) this.traces.forEach((trace) => trace.x.length && trace.append([[trace.x.at(-1)]]));
    const reader = new Unpacker(buffer);
    for (const [id, listed, count, replaces, isPacked] of message.traces) {
      const [names, traces] = [message.names[listed], id.startsWith("mean ") ? this.means : this.traces];
      const [latest, x] = [reader.floats(names.length), reader.floats(count)];
      const rows = isPacked ? reader.packedRows(names.length, count) : names.map(() => reader.floats(count));
      if (replaces || traces.get(id)?.names.length !== names.length) traces.set(id, new Trace(names));
      Object.assign(traces.get(id), { latest }).append([x, ...rows]);
    }
    this.changed();
  }

  #describe(spec) {
    if (!this.spec) this.zoom = spec.zoom ?? null;
    const named = (keys, rows) =>
      rows.map((row) => Object.fromEntries(keys.map((key, place) => [key, row[place]])));
    const [spans, marks] = [spec.spans, spec.marks].map((rows) =>
      named(["name", "start", "end", "depth"], rows),
    );
    const lines = named(["id", "worker", "label", "detail", "colour", "dash", "is_muted"], spec.lines);
    this.spec = { ...spec, lines, spans, marks };
  }

  changed() {
    for (const listener of this.listeners) listener();
  }

  get panels() {
    return this.chosen ?? this.spec.panels;
  }

  measurement(name) {
    return (
      this.spec.measurements.find((measurement) => measurement.name === name) ?? this.spec.measurements[0]
    );
  }

  linesOf(name) {
    const isChosen = (line) => this.worker === null || line.worker === this.worker;
    return this.spec.lines.filter((line) => isChosen(line) && this.traces.get(line.id)?.names.includes(name));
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

class Unpacker {
  #at = 0;

  constructor({ buffer, byteOffset, byteLength }) {
    this.bytes = new Uint8Array(buffer, byteOffset, byteLength);
  }

  #next(count) {
    return this.bytes.slice(this.#at, (this.#at += count));
  }

  floats(count) {
    return new Float32Array(this.#next(4 * count).buffer);
  }

  /** Reads rows of a byte a value, each between its own lowest and highest; 255 is a missing value. */
  packedRows(rows, count) {
    const heads = this.floats(3 * rows);
    return Array.from({ length: rows }, (_, row) => {
      const [low, high, varies] = heads.subarray(3 * row);
      const levels = varies ? this.#next(count) : new Uint8Array(count);
      return Float32Array.from(levels, (level) => (level === 255 ? NaN : low + ((high - low) * level) / 254));
    });
  }
}
