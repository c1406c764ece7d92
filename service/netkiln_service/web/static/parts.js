// The pieces that every page is made of.

import { el } from "./dom.js";
import { flattened, metric, metricNames, percent, words } from "./format.js";

export const link = (path, text, attributes) => el("a", { href: `#/${path}`, ...attributes }, text);
export const note = (...text) => el("p", { class: "note" }, text);
export const tag = (text, kind = "") => el("span", { class: `tag ${kind}` }, text);
export const card = (title, ...body) => el("section", { class: "card" }, title && el("h2", {}, title), body);
export const columns = (...cards) => el("div", { class: "columns" }, cards);
export const field = (label, control) => el("label", { class: "field" }, el("span", {}, label), control);
export const option = (value, text = value) => el("option", { value }, text);
export const bar = (share) => el("span", { class: "bar", role: "img", "aria-label": percent(share), "--share": share });
export const problem = (text) => el("p", { class: "problem", role: "alert" }, text);
export const warnings = (items = []) =>
  items.map(({ message }) => el("p", { class: "warning", role: "status" }, el("strong", {}, "Warning: "), message));
export const empty = (title, ...body) => el("section", { class: "card empty" }, el("h2", {}, title), body);
export const scrolling = (content) => el("div", { class: "scrolling" }, content);

export const heading = (title, subtitle, ...actions) =>
  el(
    "div",
    { class: "heading" },
    el("div", {}, el("h1", {}, title), subtitle && note(subtitle)),
    el("div", { class: "row" }, actions),
  );

export function table(headers, rows) {
  const head = el(
    "thead",
    {},
    el(
      "tr",
      {},
      headers.map((text) => el("th", { scope: "col" }, text)),
    ),
  );
  const body = el(
    "tbody",
    {},
    rows.map((cells) =>
      el(
        "tr",
        {},
        cells.map((cell) => el("td", {}, cell)),
      ),
    ),
  );
  return scrolling(el("table", {}, head, body));
}

const definitionList = (kind, entries) =>
  el(
    "dl",
    { class: kind },
    entries.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))),
  );

export const figures = (entries) => definitionList("figures", entries);
export const metricEntries = (metrics) =>
  metricNames(metrics).map((name) => [words(name), metric(name, metrics[name])]);
export const specCard = (spec) => spec && card("Resolved spec", definitionList("spec", flattened(spec)));

/** Each item has a `png` in base64, its `alt` text, and optionally a `caption`. */
export function gallery(items, kind = "") {
  const figure = ({ png, alt, caption }) =>
    el("figure", {}, el("img", { src: `data:image/png;base64,${png}`, alt }), caption && el("figcaption", {}, caption));
  return el("div", { class: `gallery ${kind}` }, items.map(figure));
}

/** A place to drop a file, which is also a button to choose one. */
export function filePicker(label, onFile) {
  const fileName = el("strong");
  const acceptFile = (file) => {
    if (!file) return;
    fileName.textContent = file.name;
    onFile(file);
  };
  const onchange = ({ target }) => {
    acceptFile(target.files[0]);
    target.value = "";
  };
  const ondrop = (event) => {
    event.preventDefault();
    acceptFile(event.dataTransfer.files[0]);
  };
  const input = el("input", { type: "file", "aria-label": label, onchange });
  return el("label", { class: "drop", ondrop, ondragover: (event) => event.preventDefault() }, input, label, fileName);
}

export function form(submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return el("form", { onsubmit }, children);
}
