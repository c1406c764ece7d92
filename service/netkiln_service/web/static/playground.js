// Sends the user's input to a model, and shows the answer beside code that makes the same call.

import { answer } from "./answers.js";
import { call, stream } from "./api.js";
import { el, show } from "./dom.js";
import { duration } from "./format.js";
import { inputFor, generatesText } from "./inputs.js";
import { card, note, problem, warnings } from "./parts.js";
import { snippets } from "./snippets.js";

const readAsBase64 = (file) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), {
      onload: () => resolve(reader.result.split(",").pop()),
      onerror: () => reject(reader.error),
    });
    reader.readAsDataURL(file);
  });

export function playground(page, model, manifest) {
  const method = generatesText(manifest) ? "Generate" : "Predict";
  const output = el("div", { class: "stack answer", "aria-live": "polite" }, note("The answer will appear here."));
  const code = el("div", { class: "stack" }, note("The same call in Python and with grpcurl will appear here."));
  let inFlight = new AbortController();

  async function generate(request, signal) {
    const text = el(
      "pre",
      { class: "generated" },
      manifest.input_form === "prompt" && el("span", { class: "note" }, request.prompt),
    );
    const stop = el("button", { onclick: () => inFlight.abort() }, "Stop");
    output.replaceChildren(text, stop);
    try {
      for await (const reply of stream("Predictions/Generate", request, signal)) {
        output.prepend(...warnings(reply.warnings));
        text.append(reply.text);
      }
      if (!text.textContent) show(output, note("The model wrote nothing."));
    } finally {
      stop.remove();
    }
  }

  async function predict(request, signal) {
    const start = performance.now();
    const reply = await call("Predictions/Predict", request, signal);
    const latencyNote = note(`Answered in ${duration((performance.now() - start) / 1000)}.`);
    show(output, warnings(reply.warnings), answer(reply), latencyNote);
  }

  /**
   * Aborts any call in flight and makes a new one. `readInput()` returns an object with:
   * - `fields(fileContent)`: builds the request's input fields, from the file in base64 if there is one.
   * - `file` or `argument`: the file to send, or else the input as the Python snippet passes it to the SDK.
   * - `settings`: optional generation settings, such as the temperature.
   */
  async function send(readInput) {
    inFlight.abort();
    inFlight = new AbortController();
    const signal = AbortSignal.any([inFlight.signal, page.signal]);
    try {
      const input = readInput();
      const request = (content) => ({ model, ...input.fields(content), ...input.settings });
      show(code, snippets(method, request, input));
      const fileContent = input.file ? await readAsBase64(input.file) : undefined;
      if (method === "Generate") await generate(request(fileContent), signal);
      else await predict(request(fileContent), signal);
    } catch (error) {
      if (!signal.aborted) show(output, problem(error.message));
    }
  }

  return card("Playground", el("div", { class: "playground" }, inputFor(manifest, send), output, code));
}
