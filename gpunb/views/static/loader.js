// The widget's own module. It is saved with the notebook, so it only fetches and starts the library.
const libraries = (globalThis[Symbol.for("gpunb.libraries")] ??= new Map());

function library(tag) {
  if (!libraries.has(tag)) {
    const entry = {};
    entry.loaded = new Promise((resolve) => (entry.resolve = resolve));
    libraries.set(tag, entry);
  }
  return libraries.get(tag);
}

async function startLibrary(tag, packed) {
  const entry = library(tag);
  if (entry.isStarted) return;
  entry.isStarted = true;
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const [bokeh, app, css] = JSON.parse(await new Response(stream).text());
  // On `window`, this BokehJS would replace the one that the user's own plots rely on.
  const root = {};
  new Function(bokeh).call(root);
  entry.resolve(new Function("Bokeh", "TAG", "CSS_TEXT", app)(root.Bokeh, tag, css));
}

export default {
  // Messages arrive before any view exists, and go on after the last one has gone.
  initialize({ model }) {
    const [tag, id] = [model.get("_tag"), model.get("_chart")];
    const ask = () => {
      try {
        model.send({ kind: "resend", library: !library(tag).isStarted });
      } catch {
        // The kernel is gone, which the plot says by itself.
      }
    };
    // After a page reload nothing comes unasked. A busy kernel answers when its cell ends.
    const reminder = setTimeout(ask, 2000);
    model.on("msg:custom", (message, buffers) => {
      if (message.kind === "library") return startLibrary(tag, buffers[0]);
      if (message.is_whole && library(tag).isStarted) clearTimeout(reminder);
      library(tag).loaded.then((app) => app.receive(id, message, buffers[0], ask));
    });
    return () => clearTimeout(reminder);
  },
  render({ model, el }) {
    const chart = document.createElement(model.get("_tag"));
    chart.dataset.chart = model.get("_chart");
    chart.dataset.live = "";
    chart.append(Object.assign(document.createElement("p"), { textContent: "Loading the plot…" }));
    el.style.width = "100%";
    el.append(chart);
  },
};
