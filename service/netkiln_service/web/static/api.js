// Calls the server's gRPC methods as JSON, with the key that this tab was given.

export const key = {
  get: () => sessionStorage.getItem("netkiln-key"),
  set: (secret) => sessionStorage.setItem("netkiln-key", secret),
  forget: () => sessionStorage.removeItem("netkiln-key"),
};

export const decodeBase64 = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

const apiError = ({ error, reason }) => Object.assign(new Error(error), { reason });

async function post(path, body, signal) {
  const headers = key.get() ? { Authorization: `Bearer ${key.get()}` } : {};
  const response = await fetch(`netkiln.v1.${path}`, { method: "POST", body, headers, signal }).catch((error) => {
    throw signal?.aborted ? error : apiError({ error: "The server cannot be reached.", reason: "UNREACHABLE" });
  });
  if (response.ok) return response;
  throw apiError(await response.json().catch(() => ({ error: `The server answered with status ${response.status}.` })));
}

export const call = async (method, request = {}, signal) =>
  (await post(method, JSON.stringify(request), signal)).json();

export async function upload(file) {
  const query = new URLSearchParams({ request: JSON.stringify({ name: file.name }) });
  return (await post(`Datasets/Upload?${query}`, file)).json();
}

export async function* stream(method, request, signal) {
  const reader = (await post(method, JSON.stringify(request), signal)).body
    .pipeThrough(new TextDecoderStream())
    .getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done;) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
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
