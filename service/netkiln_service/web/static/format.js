// Figures as people read them.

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
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const metric = (name, value) => (/accuracy|agreement|exact_match/.test(name) ? percent : number)(value);

const HEADLINE_METRICS = ["accuracy", "rmse", "bleu", "nats_per_char"];

/** The metrics' names, with the one that best sums up the task first and the baselines last. */
export function metricNames(metrics) {
  const rank = (name) =>
    HEADLINE_METRICS.includes(name) ? HEADLINE_METRICS.indexOf(name) - HEADLINE_METRICS.length : +name.startsWith("baseline");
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
    return child?.length === 0 ? [] : [[prefix + name, typeof child === "string" ? child : JSON.stringify(child)]];
  });
