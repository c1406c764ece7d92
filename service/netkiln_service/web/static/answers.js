// Renders a prediction in the form that suits its task: a label, ratings, a forecast, numbers or raw tensors.

import { decodeBase64 } from "./api.js";
import { chart } from "./chart.js";
import { el } from "./dom.js";
import { number, percent } from "./format.js";
import { bar, figures, note, problem, table } from "./parts.js";

const TYPED_ARRAYS = {
  BOOL: Uint8Array,
  UINT8: Uint8Array,
  UINT16: Uint16Array,
  UINT32: Uint32Array,
  UINT64: BigUint64Array,
  INT8: Int8Array,
  INT16: Int16Array,
  INT32: Int32Array,
  INT64: BigInt64Array,
  FP16: globalThis.Float16Array,
  FP32: Float32Array,
  FP64: Float64Array,
};
const MAX_SHOWN = 100;

function firstValues(values) {
  const text = [...values.slice(0, MAX_SHOWN)].map((value) => number(Number(value))).join("  ");
  return values.length > MAX_SHOWN ? `${text} …` : text;
}

function tensor({ name, datatype, shape, data }) {
  const { buffer } = decodeBase64(data);
  const ArrayType = TYPED_ARRAYS[datatype];
  const text = ArrayType ? firstValues(new ArrayType(buffer)) : `In base64: ${data.slice(0, 1000)}`;
  return [note(`${name}: ${datatype} [${shape.join(", ")}]`), el("pre", {}, text)];
}

function classification(classes, { label, probabilities }) {
  const likeliest = classes
    .map((name, index) => ({ name, probability: probabilities[index] }))
    .sort((a, b) => b.probability - a.probability)
    .slice(0, 6);
  const row = ({ name, probability }) =>
    el("li", {}, el("span", {}, name), bar(probability), el("span", {}, percent(probability)));
  return [el("output", { class: "verdict" }, label), el("ul", { class: "chances" }, likeliest.map(row))];
}

function forecast(targets, predictions) {
  const lines = [...Map.groupBy(predictions, (step) => step.series)].slice(0, 6).map(([series, steps]) => ({
    name: series || targets[0],
    points: steps.map((step, index) => [index + 1, step.values[0]]),
  }));
  const rows = predictions
    .slice(0, MAX_SHOWN)
    .map((step) => [`${step.series} ${step.time}`, ...step.values.map(number)]);
  return [chart("Forecast", "steps ahead", lines), table(["Time", ...targets], rows)];
}

export function answer({ classes, targets, predictions, tensors }) {
  const [first] = predictions;
  if (!first) return tensors.map(tensor);
  if (first.error) return problem(first.error);
  if (first.probabilities.length) return classification(classes, first);
  if (first.items.length)
    return table(
      ["Item", "Rating"],
      first.items.map(({ item, value }) => [item, number(value)]),
    );
  if (first.time || predictions.length > 1) return forecast(targets, predictions);
  return figures(first.values.map((value, index) => [targets[index], number(value)]));
}
