// Uploads a file, shows what it holds, and starts training on it.

import { call, upload } from "./api.js";
import { el, show } from "./dom.js";
import { count } from "./format.js";
import { card, field, filePicker, form, gallery, heading, note, option, table, tag, warnings } from "./parts.js";

const TASKS = ["classify", "regress", "forecast", "rate", "generate", "transduce"];

function preview(part) {
  const size = part.rows ? `${count(part.rows)} rows` : `${count(part.characters)} characters`;
  const shape = part.row_shape.length > 0 && !part.columns.length && ` of ${part.row_shape.join(" × ")}`;
  const columnRow = (column) => [
    column.name,
    tag(column.role),
    count(column.distinct),
    count(column.missing),
    column.examples.join(", "),
  ];
  return card(
    part.name || "Preview",
    note(size, shape, part.classes.length > 0 && ` in ${count(part.classes.length)} classes`),
    part.preview.length > 0 &&
      gallery(part.preview.map(({ png, label }) => ({ png, alt: "An example", caption: label }))),
    part.columns.length > 0 &&
      table(["Column", "Holds", "Distinct", "Missing", "First values"], part.columns.slice(0, 200).map(columnRow)),
  );
}

function trainingForm(dataset, parts, attempt) {
  const names = [...new Set(parts.flatMap((part) => part.columns.map((column) => column.name)))];
  const stem = dataset.name
    .split(".")[0]
    .replace(/[^\w-]+/g, "-")
    .replace(/^[_-]+/, "")
    .slice(0, 63);
  const name = el("input", { required: true, value: stem || "model" });
  const target = el(
    "select",
    {},
    option("", "None"),
    names.map((columnName) => option(columnName)),
  );
  const task = el(
    "select",
    {},
    option("", "Chosen from the data"),
    TASKS.map((taskName) => option(taskName)),
  );
  const epochs = el("input", { type: "number", min: 1, placeholder: "Chosen from the data" });
  const promote = el("input", { type: "checkbox" });
  const button = el("button", { class: "primary" }, "Train");
  const lacksLabels = parts.some((part) => part.preview.length && !part.classes.length);
  let labels;

  const train = attempt(async () => {
    button.disabled = true;
    try {
      const spec = {
        target: target.value ? [target.value] : [],
        task: task.value || null,
        epochs: epochs.value || null,
      };
      const training = {
        name: name.value,
        dataset: dataset.id,
        labels: labels && (await upload(labels)).id,
        spec,
        promote: promote.checked,
      };
      const job = await call("Jobs/Create", { training });
      location.hash = `#/job/${job.id}`;
    } finally {
      button.disabled = false;
    }
  });
  return card(
    "Training",
    form(
      train,
      el(
        "div",
        { class: "fields" },
        field("Model name", name),
        names.length > 0 && field("Target", target),
        field("Task", task),
        field("Epochs", epochs),
      ),
      lacksLabels && filePicker("Choose or drop a file of labels", (file) => (labels = file)),
      el("div", { class: "row" }, button, el("label", {}, promote, " Make it the default version")),
    ),
  );
}

export async function newJobPage({ root, attempt }) {
  const details = el("div", { class: "stack" });
  let latestFile;
  const choose = attempt(async (file) => {
    latestFile = file;
    show(details, note(`Reading ${file.name}…`));
    const dataset = await upload(file).finally(() => {
      if (file === latestFile) show(details);
    });
    if (file !== latestFile) return; // The user chose another file during the upload.
    const parts = [...dataset.parts, ...dataset.tables];
    details.append(...warnings(dataset.warnings), trainingForm(dataset, parts, attempt), ...parts.map(preview));
  });
  const subtitle = "A table, a text, arrays of images, or an archive with a folder for each class.";
  root.append(heading("New job", subtitle), filePicker("Choose or drop a data file", choose), details);
}
