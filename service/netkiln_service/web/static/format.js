// Formats numbers, times, metrics and specs for display.

export const count = (value) => value.toLocaleString("en");
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const words = (name) => name.replaceAll("_", " ");
export const time = (stamp) => new Date(stamp).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function number(value) {
  if (value == null) return "–";
  return Math.abs(value) >= 1000 ? count(Math.round(value)) : String(Number(value.toPrecision(4)));
}

export function duration(seconds) {
  if (seconds < 1) return `${Number((1000 * seconds).toPrecision(2))} ms`;
  if (seconds < 100) return `${Math.round(seconds)} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

export function metric(name, value) {
  const isProportion = /accuracy|agreement|exact_match/.test(name);
  return isProportion ? percent(value) : number(value);
}

const HEADLINE_METRICS = ["accuracy", "rmse", "bleu", "nats_per_char"];

/** The metrics' names, with the one that best sums up the task first and the baselines last. */
export function metricNames(metrics) {
  const rank = (name) => {
    if (HEADLINE_METRICS.includes(name)) return HEADLINE_METRICS.indexOf(name);
    return name.startsWith("baseline") ? HEADLINE_METRICS.length + 1 : HEADLINE_METRICS.length;
  };
  return Object.keys(metrics).sort((a, b) => rank(a) - rank(b));
}

export function headline(metrics = {}) {
  const [name] = metricNames(metrics);
  return name ? `${metric(name, metrics[name])} ${words(name)}` : "";
}

/** A nested spec as rows of key and value, with the keys that `--set` takes. */
export const flattened = (value, prefix = "") =>
  Object.entries(value).flatMap(([name, child]) => {
    if (child?.constructor === Object) return flattened(child, `${prefix}${name}.`);
    if (child?.length === 0) return [];
    const text = typeof child === "string" ? child : JSON.stringify(child);
    return [[prefix + name, text]];
  });
