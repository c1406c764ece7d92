// Calls the server's gRPC methods as JSON over HTTP, with the API key that is stored for this browser tab.

export const key = {
  get: () => sessionStorage.getItem("netkiln-key"),
  set: (secret) => sessionStorage.setItem("netkiln-key", secret),
  forget: () => sessionStorage.removeItem("netkiln-key"),
};

export const decodeBase64 = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

const apiError = ({ error, reason }) => Object.assign(new Error(error), { reason });

async function post(path, body, signal) {
  const headers = key.get() ? { Authorization: `Bearer ${key.get()}` } : {};
  let response;
  try {
    response = await fetch(`netkiln.v1.${path}`, { method: "POST", body, headers, signal });
  } catch (error) {
    if (signal?.aborted) throw error;
    throw apiError({ error: "The server cannot be reached.", reason: "UNREACHABLE" });
  }
  if (response.ok) return response;
  const fallback = { error: `The server answered with status ${response.status}.` };
  throw apiError(await response.json().catch(() => fallback));
}

export const call = async (method, request = {}, signal) =>
  (await post(method, JSON.stringify(request), signal)).json();

export async function upload(file) {
  const query = new URLSearchParams({ request: JSON.stringify({ name: file.name }) });
  return (await post(`Datasets/Upload?${query}`, file)).json();
}

/** Yields the replies of a streaming method, which arrive as lines of JSON. A line with a `reason` is an error. */
export async function* stream(method, request, signal) {
  const response = await post(method, JSON.stringify(request), signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  while (true) {
    const { done, value: chunk } = await reader.read();
    if (done) return;
    const lines = (partialLine + chunk).split("\n");
    partialLine = lines.pop();
    for (const reply of lines.map((line) => JSON.parse(line))) {
      if (reply.reason) throw apiError(reply);
      yield reply;
    }
  }
}

export async function allVersions(name = "") {
  const versions = [];
  let page = {};
  do {
    page = await call("Models/List", { name, page_size: 1000, page_token: page.next_page_token });
    versions.push(...page.versions);
  } while (page.next_page_token);
  return versions;
}
