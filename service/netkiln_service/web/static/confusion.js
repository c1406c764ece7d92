// Which labels a classifier takes for which.

import { el } from "./dom.js";
import { count, percent } from "./format.js";
import { card, note, scrolling, table } from "./parts.js";

const MAX_MATRIX_CLASSES = 20;

function matrix(classes) {
  const cell = (trueClass, { label }) => {
    const rows = Object.hasOwn(trueClass.confusion, label) ? trueClass.confusion[label] : 0;
    const strength = rows && 0.2 + (0.8 * rows) / trueClass.rows;
    return el(
      "td",
      { class: label === trueClass.label ? "right" : "wrong", "--strength": strength },
      rows ? count(rows) : "",
    );
  };
  const head = (label, scope) => el("th", { scope, title: label }, label);
  const row = (trueClass) =>
    el(
      "tr",
      {},
      head(trueClass.label, "row"),
      classes.map((predicted) => cell(trueClass, predicted)),
      el("td", {}, trueClass.rows ? percent(trueClass.recall) : ""),
    );
  const headerRow = el(
    "tr",
    {},
    el("td"),
    classes.map(({ label }) => head(label, "col")),
    head("recall", "col"),
  );
  return [
    scrolling(el("table", { class: "matrix" }, headerRow, classes.map(row))),
    note("Rows are true labels, and columns are predicted ones."),
  ];
}

function commonestMistakes(classes) {
  const wrong = classes.flatMap(({ label, confusion }) =>
    Object.entries(confusion)
      .filter(([predicted]) => predicted !== label)
      .map(([predicted, rows]) => [label, predicted, rows]),
  );
  const worst = wrong.sort((a, b) => b[2] - a[2]).slice(0, 12);
  return [
    table(["True label", "Predicted", "Rows"], worst),
    note(`The commonest mistakes among ${count(classes.length)} classes.`),
  ];
}

export const confusionCard = (classes = []) =>
  classes.length > 0 && card("Confusion matrix", (classes.length > MAX_MATRIX_CLASSES ? commonestMistakes : matrix)(classes));
