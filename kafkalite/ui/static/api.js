// Calls the server. The link's secret moves to this tab's storage, so that a projected address bar hides it.

const SILENCE_MS = 5000; // the server says something every 2 s, so a longer silence means that it is suspended

function keepSecret() {
  if (!location.hash) return;
  sessionStorage.setItem("secret", encodeURIComponent(location.hash.slice(1)));
  history.replaceState(history.state, "", location.pathname + location.search);
}
keepSecret();
addEventListener("hashchange", keepSecret);

export const hasSecret = () => sessionStorage.getItem("secret") !== null;

/** The server does not take this tab's secret. */
export class Locked extends Error {}

function silent() {
  throw new Error("The page's server does not answer");
}

async function request(path, query, options) {
  const given = Object.entries(query).filter(([, value]) => value !== false && value != null);
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("secret")}` };
  const response = await fetch(`api/${path}?${new URLSearchParams(given)}`, { headers, ...options }).catch(silent);
  if (!response.ok) throw new (response.status === 401 ? Locked : Error)(await response.text());
  return response;
}

export const get = async (path, query, signal) => (await request(path, query, { signal })).json().catch(silent);
export const post = async (path, body) => (await request(path, {}, { method: "POST", body: JSON.stringify(body) })).json();

/** Like `get`, for a question that the server answers within its 2 s whatever the cluster does. */
export const getPromptly = (path, query, signal) => get(path, query, AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MS)]));

/** Yields each line of JSON in the answer as it arrives. A line with `error` is thrown. */
export async function* stream(path, body, signal) {
  const response = await request(path, {}, { method: "POST", body: JSON.stringify(body), signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece; !(piece = await reader.read().catch(silent)).done; ) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop();
    for (const message of lines.map((line) => JSON.parse(line))) {
      if (message.error) throw new Error(message.error);
      yield message;
    }
  }
}
