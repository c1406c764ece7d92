// A classifier's confusion matrix, or its commonest mistakes if there are too many classes for a matrix.

import { el } from "./dom.js";
import { count, percent } from "./format.js";
import { card, note, scrolling, table } from "./parts.js";

const MAX_MATRIX_CLASSES = 20;

function matrix(classes) {
  const cell = (trueClass, { label }) => {
    const rows = Object.hasOwn(trueClass.confusion, label) ? trueClass.confusion[label] : 0;
    const strength = rows ? 0.2 + (0.8 * rows) / trueClass.rows : 0;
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
  const mistakes = classes.flatMap(({ label, confusion }) =>
    Object.entries(confusion)
      .filter(([predicted]) => predicted !== label)
      .map(([predicted, rows]) => ({ label, predicted, rows })),
  );
  const commonest = mistakes.sort((a, b) => b.rows - a.rows).slice(0, 12);
  const tableRows = commonest.map(({ label, predicted, rows }) => [label, predicted, rows]);
  return [
    table(["True label", "Predicted", "Rows"], tableRows),
    note(`The commonest mistakes among ${count(classes.length)} classes.`),
  ];
}

export function confusionCard(classes = []) {
  if (!classes.length) return null;
  return card("Confusion matrix", classes.length > MAX_MATRIX_CLASSES ? commonestMistakes(classes) : matrix(classes));
}
