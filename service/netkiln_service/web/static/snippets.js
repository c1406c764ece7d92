// A playground's call, written for the Python SDK and for grpcurl.

import { key } from "./api.js";
import { el } from "./dom.js";

const ADDRESS = `${location.hostname}:${document.documentElement.dataset.grpcPort}`;
const SECURE = location.protocol === "https:";
// Marks where a file's content goes in the request. After shell quoting, a command that reads the file replaces it.
const FILE_PLACEHOLDER = `file-${Math.random()}`;

const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function pythonLiteral(value) {
  if (Array.isArray(value)) return `[${value.map(pythonLiteral).join(", ")}]`;
  if (value?.constructor === Object) {
    const items = Object.entries(value).map(([name, item]) => `${pythonLiteral(name)}: ${pythonLiteral(item)}`);
    return `{${items.join(", ")}}`;
  }
  if (value === null) return "None";
  if (value === true) return "True";
  if (value === false) return "False";
  return JSON.stringify(value);
}

function python(method, model, { file, argument, settings = {} }) {
  const keywords = Object.entries(settings).map(([name, value]) => `${name}=${pythonLiteral(value)}`);
  const input = file ? `Path(${pythonLiteral(file.name)})` : pythonLiteral(argument);
  const args = [pythonLiteral(model), input, ...keywords].join(", ");
  const body =
    method === "Generate"
      ? `for piece in kiln.stream(${args}):\n    print(piece.text, end="")`
      : `print(kiln.predict(${args}))`;
  const imports = file ? "from pathlib import Path\nimport netkiln" : "import netkiln";
  const address = SECURE ? `tls://${ADDRESS}` : ADDRESS;
  return `${imports}\n\nkiln = netkiln.Client("${address}")\n${body}`;
}

function grpcurl(method, request, { file }) {
  // Closes the single quotes, has the shell encode the file, and opens them again.
  const encodeFile = () => `'"$(base64 -w0 < ${shellQuote(file.name)})"'`;
  const json = shellQuote(JSON.stringify(request)).replace(FILE_PLACEHOLDER, encodeFile);
  const options = [];
  if (!SECURE) options.push("-plaintext");
  if (key.get()) options.push('-H "Authorization: Bearer $NETKILN_API_KEY"');
  options.push("-d @");
  return `printf %s ${json} |\n  grpcurl ${options.join(" ")} ${ADDRESS} \\\n  netkiln.v1.Predictions/${method}`;
}

export function snippets(method, requestWith, input) {
  const request = requestWith(FILE_PLACEHOLDER);
  const block = (name, code) =>
    el("figure", {}, el("figcaption", { class: "note" }, name), el("pre", { "aria-label": name, tabindex: 0 }, code));
  return [block("Python", python(method, request.model, input)), block("grpcurl", grpcurl(method, request, input))];
}
