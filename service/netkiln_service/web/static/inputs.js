// The playground's input controls, one set for each form of input that a model can take.

import { el } from "./dom.js";
import { drawingPad } from "./drawing.js";
import { field, filePicker, form, option } from "./parts.js";

const submit = (text) => el("button", { class: "primary" }, text);
const asImage = (content) => ({ images: [content] });

/** Whether a model writes text token by token. */
export const generatesText = (manifest) => manifest.state_shape.length > 0;

function image({ image }, send) {
  const sendFile = (file) => send(() => ({ file, fields: asImage }));
  const pad = (image.drawing || image.channels === 1) && drawingPad(image, sendFile);
  const photo = el("canvas", { class: "photo", hidden: true, role: "img", "aria-label": "The chosen image" });
  async function choose(file) {
    sendFile(file);
    // The server reads more formats than a browser does, and says so if a file is no image.
    const bitmap = await createImageBitmap(file).catch(() => null);
    photo.hidden = !bitmap;
    if (!bitmap) return;
    photo.width = bitmap.width;
    photo.height = bitmap.height;
    photo.getContext("2d").drawImage(bitmap, 0, 0);
  }
  return el("div", { class: "stack" }, pad, filePicker("Choose or drop an image", choose), photo);
}

function media(manifest, send) {
  const { medium } = manifest;
  const fields = generatesText(manifest) ? (content) => ({ media: content }) : asImage;
  return filePicker(`Choose or drop a file: ${medium}`, (file) => send(() => ({ file, fields })));
}

const wholeTable = ({ columns }, send) =>
  filePicker(`Choose or drop a table of recent rows, with the columns ${columns.join(", ")}`, (file) =>
    send(() => ({ file, fields: (data) => ({ table: { name: file.name, data } }) })),
  );

function prompt({ input_form }, send) {
  const text = el("textarea", { rows: 4 });
  const settingInputs = {
    max_tokens: el("input", { type: "number", min: 1, placeholder: "default" }),
    temperature: el("input", { type: "number", min: 0, step: "any", placeholder: "default" }),
  };
  const readInput = () => ({
    argument: text.value,
    fields: () => ({ prompt: text.value }),
    settings: Object.fromEntries(
      Object.entries(settingInputs)
        .filter(([, input]) => input.value)
        .map(([name, input]) => [name, input.valueAsNumber]),
    ),
  });
  const settings = el(
    "div",
    { class: "fields" },
    field("Most tokens", settingInputs.max_tokens),
    field("Temperature", settingInputs.temperature),
  );
  const label = input_form === "prompt" ? "Prompt" : "Text";
  return form(() => send(readInput), field(label, text), settings, submit("Generate"));
}

function text(_, send) {
  const area = el("textarea", { rows: 4, required: true });
  return form(
    () => send(() => ({ argument: [area.value], fields: () => ({ texts: [area.value] }) })),
    field("Text", area),
    submit("Predict"),
  );
}

function row({ table, task }, send) {
  const controls = table.map(({ role }, index) =>
    el("input", {
      type: { number: "number", date: "date" }[role],
      step: "any",
      list: role === "category" && `values-${index}`,
    }),
  );
  const datalists = table.map(
    ({ role, values }, index) =>
      role === "category" &&
      el(
        "datalist",
        { id: `values-${index}` },
        values.slice(0, 500).map((value) => option(value)),
      ),
  );
  function valueOf({ type, value }) {
    if (value === "") return null;
    return type === "number" ? Number(value) : value;
  }
  function readInput() {
    // Empty cells are left out for a rating model, which recommends its top items if the row names no item.
    const cells = table
      .map(({ name }, index) => [name, valueOf(controls[index])])
      .filter(([, value]) => task !== "rate" || value !== null);
    const rows = [Object.fromEntries(cells)];
    return { argument: rows, fields: () => ({ rows }) };
  }
  return form(
    () => send(readInput),
    el(
      "div",
      { class: "fields" },
      table.map(({ name }, index) => field(name, controls[index])),
    ),
    datalists,
    submit("Predict"),
  );
}

function tensors({ inputs }, send) {
  const zeros = ([size, ...rest]) => (size === undefined ? 0 : Array(Math.abs(size)).fill(zeros(rest)));
  const shapeOf = (value) => (Array.isArray(value) ? [value.length, ...shapeOf(value[0])] : []);
  const areas = inputs.map(({ shape }) => el("textarea", { rows: 4 }, JSON.stringify(zeros(shape))));
  function readInput() {
    const arrays = inputs.map(({ name }, index) => [name, JSON.parse(areas[index].value)]);
    const tensors = arrays.map(([name, array]) => ({ name, shape: shapeOf(array), values: [array].flat(Infinity) }));
    return { argument: Object.fromEntries(arrays), fields: () => ({ tensors }) };
  }
  const fields = inputs.map(({ name, datatype, shape }, index) =>
    field(`${name}: ${datatype} [${shape.join(", ")}], as JSON`, areas[index]),
  );
  return form(() => send(readInput), fields, submit("Predict"));
}

// The controls for each input form of a manifest.
const CONTROLS = { images: image, media, prompt, rows: row, tensors, texts: text, whole_table: wholeTable };

export function inputFor(manifest, send) {
  const generatesFromText = manifest.input_form === "texts" && generatesText(manifest);
  const buildControls = generatesFromText ? prompt : CONTROLS[manifest.input_form];
  return buildControls(manifest, send);
}
