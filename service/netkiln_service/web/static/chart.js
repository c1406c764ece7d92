// A line chart that fits any width: the lines stretch, and the labels are placed by percentage.

import { el, svg } from "./dom.js";
import { number } from "./format.js";

/** About five round values that span `values`. */
function ticks(values, minStep = 0) {
  const [low, high] = values.reduce(([a, b], one) => [Math.min(a, one), Math.max(b, one)], [Infinity, -Infinity]);
  const roughStep = Math.max((high - low || Math.abs(high) || 1) / 5, minStep);
  const magnitude = 10 ** Math.floor(Math.log10(roughStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= roughStep * 0.999);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.max(2, Math.ceil(high / step) - first + 1) }, (_, index) => (first + index) * step);
}

const colour = (index) => ({ "--line": `var(--series-${index % 6})` });

/** Each series has a `name` and `points` of [x, y]. The axes also reach the points in `frame`. */
export function chart(title, xName, series, format = number, extraExtent = []) {
  const points = [...extraExtent, ...series.flatMap((one) => one.points)];
  if (!points.length) return null;
  const [xTicks, yTicks] = [
    ticks(
      points.map(([x]) => x),
      1,
    ),
    ticks(points.map(([, y]) => y)),
  ];
  const percentAlong = (axisTicks, value) => (100 * (value - axisTicks[0])) / (axisTicks.at(-1) - axisTicks[0]);
  const [left, top] = [(x) => percentAlong(xTicks, x), (y) => 100 - percentAlong(yTicks, y)];
  const line = (one, index) =>
    svg("polyline", { points: one.points.map(([x, y]) => `${left(x)},${top(y)}`).join(" "), ...colour(index) });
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
