// The server's routes. Paths are relative, so that the page also works under a proxy's prefix.

async function call(path, key, options = {}) {
  const isJson = typeof options.body === "string";
  const headers = {...(isJson && {"Content-Type": "application/json"}), ...(key && {Authorization: `Bearer ${key}`})};
  const response = await fetch(path, {...options, headers}).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached. Is it still running?");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const error = new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
  throw Object.assign(error, {status: response.status});
}

export async function listModels(key) {
  return (await (await call("v1/models", key)).json()).data;
}

export async function transcribe(file, key, signal) {
  const body = new FormData();
  body.append("file", file);
  return (await (await call("v1/audio/transcriptions", key, {method: "POST", body, signal})).json()).text;
}

// Yields samples of 16 bits.
export async function* streamSpeech(input, key, signal) {
  const body = JSON.stringify({input, response_format: "pcm"});
  const reader = (await call("v1/audio/speech", key, {method: "POST", body, signal})).body.getReader();
  let unread = new Uint8Array();
  for (;;) {
    const {value, done} = await reader.read();
    if (done) return;
    const bytes = new Uint8Array(unread.length + value.length);
    bytes.set(unread);
    bytes.set(value, unread.length);
    unread = bytes.slice(bytes.length & ~1);
    if (bytes.length > 1) yield new Int16Array(bytes.buffer, 0, bytes.length >> 1);
  }
}

export async function readCacheFill(key) {
  const text = await (await call("metrics", key)).text();
  const bytes = (name) => Number(text.match(new RegExp(`^reprise_cache_${name}_bytes (.+)$`, "m"))[1]);
  return {used: bytes("held") + bytes("cached"), capacity: bytes("capacity")};
}

// Yields the chunks of a chat completion.
export async function* streamChat(request, key, signal) {
  const body = JSON.stringify({...request, stream: true, stream_options: {include_usage: true}});
  const response = await call("v1/chat/completions", key, {method: "POST", body, signal});
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const {value, done} = await reader.read();
    if (done) throw new Error("The connection ended before the answer did.");
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
