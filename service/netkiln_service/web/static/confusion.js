// Which labels a classifier takes for which.

import { el } from "./dom.js";
import { count, percent } from "./format.js";
import { card, note, scrolling, table } from "./parts.js";

const MAX_MATRIX_CLASSES = 20;

function matrix(classes) {
  const cell = (truth, { label }) => {
    const rows = Object.hasOwn(truth.confusion, label) ? truth.confusion[label] : 0;
    const strength = rows && 0.2 + (0.8 * rows) / truth.rows;
    return el(
      "td",
      { class: label === truth.label ? "right" : "wrong", "--strength": strength },
      rows ? count(rows) : "",
    );
  };
  const head = (label, scope) => el("th", { scope, title: label }, label);
  const row = (truth) =>
    el(
      "tr",
      {},
      head(truth.label, "row"),
      classes.map((given) => cell(truth, given)),
      el("td", {}, truth.rows ? percent(truth.recall) : ""),
    );
  const top = el(
    "tr",
    {},
    el("td"),
    classes.map(({ label }) => head(label, "col")),
    head("recall", "col"),
  );
  return [
    scrolling(el("table", { class: "matrix" }, top, classes.map(row))),
    note("Rows are true labels, and columns are predicted ones."),
  ];
}

function commonest(classes) {
  const wrong = classes.flatMap(({ label, confusion }) =>
    Object.entries(confusion)
      .filter(([given]) => given !== label)
      .map(([given, rows]) => [label, given, rows]),
  );
  const worst = wrong.sort((a, b) => b[2] - a[2]).slice(0, 12);
  return [
    table(["True label", "Predicted", "Rows"], worst),
    note(`The commonest mistakes among ${count(classes.length)} classes.`),
  ];
}

export const confusionCard = (classes = []) =>
  classes.length > 0 && card("Confusion matrix", (classes.length > MAX_MATRIX_CLASSES ? commonest : matrix)(classes));
