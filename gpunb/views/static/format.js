// Numbers, ticks and elements. Text only ever enters the page through textContent.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className.replace(/\S+/g, "gpunb-$&");
  made.append(...children);
  return made;
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= rough * (1 - 1e-9));
}

function multiples(start, end, step) {
  const found = [];
  for (let index = Math.ceil(start / step); index * step <= end && found.length < 50; index++) {
    found.push(index * step);
  }
  return found;
}

const CLOCK_STEPS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400,
];

function clock(seconds, hasHours, decimals = 0) {
  const rounded = Math.abs(Number(seconds.toFixed(decimals)));
  const minutes = Math.floor(rounded / 60);
  const rest = (rounded - 60 * minutes).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  const head = hasHours ? `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}` : minutes;
  return `${seconds < 0 ? "-" : ""}${head}:${rest}`;
}

/** Returns the axis's unit and its labels by tick. */
function timeAxis(start, end, count) {
  const rough = (end - start) / count;
  const isClock = end > 120;
  const clockStep = () => CLOCK_STEPS.find((step) => step >= rough) ?? 86400 * roundStep(rough / 86400);
  const step = isClock && rough > 0.5 ? clockStep() : roundStep(rough);
  const label = (tick) =>
    isClock ? clock(tick, end >= 3600, step < 1 ? 2 : 0) : String(Number(tick.toFixed(4)));
  return {
    unit: !isClock ? "s" : end >= 3600 ? "h:min:s" : "min:s",
    labels: new Map(multiples(start, end, step).map((tick) => [tick, label(tick)])),
  };
}

function elapsedText(seconds) {
  return seconds > 120 ? clock(seconds, seconds >= 3600) : `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
}

const numberFormats = [0, 1, 2].map(
  (digits) => new Intl.NumberFormat("en-US", { maximumFractionDigits: digits }),
);

function valueText(value, measurement) {
  if (!Number.isFinite(value)) return "–";
  if (measurement.bits) {
    const reasons = Object.entries(measurement.bits).filter(([bit]) => value & bit);
    return reasons.map(([, reason]) => reason).join(", ") || "none";
  }
  const digits = Math.abs(value) >= 100 ? 0 : Math.min(measurement.decimals, Math.abs(value) >= 10 ? 1 : 2);
  return `${numberFormats[digits].format(value)}${measurement.unit === "%" ? "" : " "}${measurement.unit}`;
}

/** Returns the place in the sorted `values` that is nearest to `wanted`. */
function nearest(values, wanted) {
  let [low, high] = [0, values.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (values[middle] < wanted) low = middle;
    else high = middle;
  }
  return wanted - values[low] <= values[high] - wanted ? low : high;
}
