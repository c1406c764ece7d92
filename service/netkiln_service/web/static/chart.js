// A line chart that fits any width: the lines stretch, and the labels are placed by percentage.

import { el, svg } from "./dom.js";
import { number } from "./format.js";

/** About five round values that span `values`. */
function ticks(values, leastStep = 0) {
  const [low, high] = values.reduce(([a, b], one) => [Math.min(a, one), Math.max(b, one)], [Infinity, -Infinity]);
  const rough = Math.max((high - low || Math.abs(high) || 1) / 5, leastStep);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough * 0.999);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.max(2, Math.ceil(high / step) - first + 1) }, (_, index) => (first + index) * step);
}

const colour = (index) => ({ "--line": `var(--series-${index % 6})` });

/** Each series has a `name` and `points` of [x, y]. The axes also reach the points in `frame`. */
export function chart(title, xName, series, format = number, frame = []) {
  const points = [...frame, ...series.flatMap((one) => one.points)];
  if (!points.length) return null;
  const [xs, ys] = [
    ticks(
      points.map(([x]) => x),
      1,
    ),
    ticks(points.map(([, y]) => y)),
  ];
  const along = (marks, value) => (100 * (value - marks[0])) / (marks.at(-1) - marks[0]);
  const [left, top] = [(x) => along(xs, x), (y) => 100 - along(ys, y)];
  const line = (one, index) =>
    svg("polyline", { points: one.points.map(([x, y]) => `${left(x)},${top(y)}`).join(" "), ...colour(index) });
  const dot = ({ points }, index) =>
    points.slice(-1).map(([x, y]) => svg("circle", { cx: `${left(x)}%`, cy: `${top(y)}%`, r: 3.5, ...colour(index) }));
  const entry = ({ name, points }, index) =>
    points.length > 0 && el("li", colour(index), name, " ", el("strong", {}, format(points.at(-1)[1])));
  const plot = svg(
    "svg",
    { role: "img", "aria-label": `${title} by ${xName}` },
    ys.map((y) => svg("line", { x2: "100%", y1: `${top(y)}%`, y2: `${top(y)}%` })),
    ys.map((y) => svg("text", { x: -8, y: `${top(y)}%`, dy: 4, "text-anchor": "end" }, format(y))),
    xs.map((x) => svg("text", { x: `${left(x)}%`, y: "100%", dy: 18, "text-anchor": "middle" }, number(x))),
    svg("text", { x: "50%", y: "100%", dy: 34, "text-anchor": "middle" }, xName),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, series.map(line)),
    series.map(dot),
  );
  return el("figure", { class: "chart" }, el("div", {}, plot), el("ul", {}, series.map(entry)));
}
