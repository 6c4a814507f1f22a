// Requests to the server. Paths are relative, so that the console works under a proxy's prefix.

const KEY = "inferd.key";

export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => (value ? sessionStorage.setItem(KEY, value) : sessionStorage.removeItem(KEY)),
};

export function modelPath(id, version) {
  const path = `models/${encodeURIComponent(id)}`;
  return version ? `${path}/versions/${encodeURIComponent(version)}` : path;
}

/** Resolves to the finished XMLHttpRequest, which unlike `fetch` reports an upload's progress. */
export function request(method, path, { body, type, signal, onprogress } = {}) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open(method, path);
    call.setRequestHeader("Accept", "application/json");
    if (type) call.setRequestHeader("Content-Type", type);
    if (key.get()) {
      // A header is bytes, and the server's keys are UTF-8.
      const utf8 = String.fromCharCode(...new TextEncoder().encode(key.get()));
      call.setRequestHeader("Authorization", `Bearer ${utf8}`);
    }
    if (onprogress) call.upload.onprogress = onprogress;
    call.onload = () => (call.status < 400 ? resolve(call) : reject(refusal(call)));
    call.onerror = () => reject(new Error("The server does not answer."));
    call.onabort = () => reject(signal.reason);
    signal?.addEventListener("abort", () => call.abort());
    call.send(body);
  });
}

export async function get(path) {
  return JSON.parse((await request("GET", path)).responseText);
}

function refusal(call) {
  // One that a proxy wrote is not in the server's format.
  const isOurs = call.getResponseHeader("Content-Type") === "application/json";
  const { error, code } = isOurs ? JSON.parse(call.responseText) : {};
  const message = error ?? `The reply was ${call.status} ${call.statusText}.`;
  return Object.assign(new Error(message), { status: call.status, code });
}
