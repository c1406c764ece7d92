// A playground's call, written for the Python SDK and for grpcurl.

import { key } from "./api.js";
import { el } from "./dom.js";

const ADDRESS = `${location.hostname}:${document.documentElement.dataset.grpcPort}`;
const SECURE = location.protocol === "https:";
// Stands for a file's content while the request is quoted.
const FILE_PLACEHOLDER = `file-${Math.random()}`;

const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function pythonLiteral(value) {
  if (Array.isArray(value)) return `[${value.map(pythonLiteral).join(", ")}]`;
  if (value?.constructor === Object)
    return `{${Object.entries(value)
      .map((pair) => pair.map(pythonLiteral).join(": "))
      .join(", ")}}`;
  return (
    new Map([
      [null, "None"],
      [true, "True"],
      [false, "False"],
    ]).get(value) ?? JSON.stringify(value)
  );
}

function python(method, model, { file, argument, settings = {} }) {
  const keywords = Object.entries(settings).map(([name, value]) => `${name}=${pythonLiteral(value)}`);
  const args = [pythonLiteral(model), file ? `Path(${pythonLiteral(file.name)})` : pythonLiteral(argument), ...keywords].join(", ");
  const body =
    method === "Generate"
      ? `for piece in kiln.stream(${args}):\n    print(piece.text, end="")`
      : `print(kiln.predict(${args}))`;
  return `${file ? "from pathlib import Path\n" : ""}import netkiln\n\nkiln = netkiln.Client("${SECURE ? "tls://" : ""}${ADDRESS}")\n${body}`;
}

function grpcurl(method, request, { file }) {
  const json = shellQuote(JSON.stringify(request)).replace(FILE_PLACEHOLDER, () => `'"$(base64 -w0 < ${shellQuote(file.name)})"'`);
  const options = [!SECURE && "-plaintext", key.get() && '-H "Authorization: Bearer $NETKILN_API_KEY"', "-d @"].filter(
    Boolean,
  );
  return `printf %s ${json} |\n  grpcurl ${options.join(" ")} ${ADDRESS} \\\n  netkiln.v1.Predictions/${method}`;
}

export function snippets(method, requestWith, input) {
  const request = requestWith(FILE_PLACEHOLDER);
  const block = (name, code) =>
    el("figure", {}, el("figcaption", { class: "note" }, name), el("pre", { "aria-label": name, tabindex: 0 }, code));
  return [block("Python", python(method, request.model, input)), block("grpcurl", grpcurl(method, request, input))];
}
