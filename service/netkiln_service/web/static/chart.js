// A line chart that fits any width: the lines stretch, and the labels are placed by percentage.

import { el, svg } from "./dom.js";
import { number } from "./format.js";

/** About five round values that span `values`. */
function ticks(values, minStep = 0) {
  const low = values.reduce((min, value) => Math.min(min, value), Infinity);
  const high = values.reduce((max, value) => Math.max(max, value), -Infinity);
  // Equal values have no range, so their size stands in for it, or 1 if they are all zero.
  const range = high - low || Math.abs(high) || 1;
  const roughStep = Math.max(range / 5, minStep);
  const magnitude = 10 ** Math.floor(Math.log10(roughStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= roughStep * 0.999);
  const firstMultiple = Math.floor(low / step);
  const lastMultiple = Math.ceil(high / step);
  const tickCount = Math.max(2, lastMultiple - firstMultiple + 1);
  return Array.from({ length: tickCount }, (_, index) => (firstMultiple + index) * step);
}

const colour = (index) => ({ "--line": `var(--series-${index % 6})` });

/** Each series has a `name` and `points` of [x, y]. The axes also cover `extraExtent`, whose points are not drawn. */
export function chart(title, xName, series, format = number, extraExtent = []) {
  const points = [...extraExtent, ...series.flatMap((line) => line.points)];
  if (!points.length) return null;
  const xValues = points.map(([x]) => x);
  const yValues = points.map(([, y]) => y);
  const xTicks = ticks(xValues, 1);
  const yTicks = ticks(yValues);
  const percentAlong = (axisTicks, value) => (100 * (value - axisTicks[0])) / (axisTicks.at(-1) - axisTicks[0]);
  const left = (x) => percentAlong(xTicks, x);
  const top = (y) => 100 - percentAlong(yTicks, y);
  const line = ({ points }, index) =>
    svg("polyline", { points: points.map(([x, y]) => `${left(x)},${top(y)}`).join(" "), ...colour(index) });
  const endDot = ({ points }, index) =>
    points.slice(-1).map(([x, y]) => svg("circle", { cx: `${left(x)}%`, cy: `${top(y)}%`, r: 3.5, ...colour(index) }));
  const legendEntry = ({ name, points }, index) =>
    points.length > 0 && el("li", colour(index), name, " ", el("strong", {}, format(points.at(-1)[1])));
  const plot = svg(
    "svg",
    { role: "img", "aria-label": `${title} by ${xName}` },
    yTicks.map((y) => svg("line", { x2: "100%", y1: `${top(y)}%`, y2: `${top(y)}%` })),
    yTicks.map((y) => svg("text", { x: -8, y: `${top(y)}%`, dy: 4, "text-anchor": "end" }, format(y))),
    xTicks.map((x) => svg("text", { x: `${left(x)}%`, y: "100%", dy: 18, "text-anchor": "middle" }, number(x))),
    svg("text", { x: "50%", y: "100%", dy: 34, "text-anchor": "middle" }, xName),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, series.map(line)),
    series.map(endDot),
  );
  return el("figure", { class: "chart" }, el("div", {}, plot), el("ul", {}, series.map(legendEntry)));
}
