import {Answer} from "./answer.js";
import {listModels, readCacheFill, streamChat, transcribe} from "./api.js";
import {isImage, partOf, preview, Tray} from "./attachments.js";
import {element} from "./markdown.js";
import {record, speak} from "./sound.js";

const byId = (id) => document.getElementById(id);
const key = () => byId("key").value.trim();

let turns = [];       // each with its question and its answer
let running = null;   // aborts the answer under way
let sounding = null;  // the recording, transcription or speech under way, and its button
let features = new Set(["chat"]);
const tray = new Tray(byId("tray"));

function contentOf({question, attachments}) {
  if (attachments.length === 0) return question;
  const parts = attachments.map(partOf);
  return question ? [...parts, {type: "text", text: question}] : parts;
}

function messages() {
  const system = byId("system").value.trim();
  const history = turns.flatMap((turn) => {
    const {answer} = turn;
    // A question that got no answer is left out, since some templates insist that the roles alternate.
    if (answer && !answer.text && !answer.thoughts) return [];
    const reply = answer && {role: "assistant", content: answer.text, reasoning_content: answer.thoughts || null};
    return [{role: "user", content: contentOf(turn)}, ...(reply ? [reply] : [])];
  });
  return system ? [{role: "system", content: system}, ...history] : history;
}

// Makes a change, and keeps the end in view unless the reader has scrolled away from it.
function following(change) {
  const scroller = byId("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

async function answerLastTurn() {
  const turn = turns.at(-1);
  turn.answer?.node.remove();
  turn.answer = null;
  const number = (id) => (byId(id).value === "" ? null : Number(byId(id).value));
  const request = {
    model: byId("model").value || null,
    messages: messages(),
    temperature: number("temperature"),
    max_tokens: number("max-tokens"),
  };
  const answer = (turn.answer = new Answer(answerLastTurn, features.has("speech") && listen));
  byId("turns").append(answer.node);
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  byId("send").textContent = "Stop";
  byId("message").focus();
  running = new AbortController();

  let frame = 0;
  let failure = null;
  try {
    for await (const chunk of streamChat(request, key(), running.signal)) {
      following(() => answer.take(chunk));
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(() => following(() => answer.draw()));
    }
  } catch (error) {
    failure = error;
  }
  following(() => {
    answer.draw();
    answer.end(failure);
  });
  running = null;
  byId("send").textContent = "Send";
  await refresh();
}

function show(className, ariaLabel, ...content) {
  byId("turns").append(Object.assign(element("article", ...content), {className, dir: "auto", ariaLabel}));
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

// One at a time, so that the microphone never hears the answer. Pressing its button again stops it.
async function sound(button, status, work) {
  const stops = button && sounding?.button === button;
  sounding?.controller.abort();
  if (stops) return;
  const own = (sounding = {button, controller: new AbortController()});
  button?.setAttribute("aria-pressed", "true");
  byId("notice").textContent = "";
  byId("status").textContent = status;
  try {
    return await work(own.controller.signal);
  } catch (error) {
    if (error.name !== "AbortError") byId("notice").textContent = error.message;
  } finally {
    button?.setAttribute("aria-pressed", "false");
    if (sounding === own) [sounding, byId("status").textContent] = [null, ""];
  }
}

function listen(text, button) {
  sound(button, "", (signal) => speak(text, key(), signal));
}

// In a chat the words go into the message, where a misheard one can be mended.
async function hear(file) {
  const text = await sound(null, `Transcribing ${file.name}…`, (signal) => transcribe(file, key(), signal));
  if (text === undefined) return;
  if (!text) return (byId("status").textContent = "No speech was heard.");
  if (!features.has("chat")) {
    show("user", "You", file.name);
    return show("transcript", "Transcript", text);
  }
  byId("message").value = `${byId("message").value.trimEnd()} ${text}`.trimStart();
  fitMessage();
  byId("message").focus();
}

async function attach(files) {
  byId("notice").textContent = "";
  for (const file of [...files]) {
    if (features.has(isImage(file) ? "images" : "hearing")) {
      await tray.add(file).catch((error) => (byId("notice").textContent = error.message));
    } else if (!isImage(file) && features.has("transcription")) {
      await hear(file);
    } else {
      byId("notice").textContent = `This server cannot take ${file.name}.`;
    }
  }
}

function send() {
  const question = byId("message").value.trim();
  if ((!question && tray.empty) || running) return;
  byId("message").value = "";
  fitMessage();
  const attachments = tray.take();
  show("user", "You", ...(attachments.length > 0 ? [element("div", ...attachments.map(preview))] : []), question);
  if (!features.has("chat")) return listen(question, null);
  turns.push({question, attachments});
  answerLastTurn();
}

function fitMessage() {
  const message = byId("message");
  message.style.height = "auto";
  message.style.height = `${message.scrollHeight}px`;
}

function showSettings(shown) {
  byId("settings").hidden = !shown;
  byId("show-settings").ariaExpanded = String(shown);
}

function formatBytes(bytes) {
  const power = Math.max(1, Math.min(3, Math.floor(Math.log2(bytes) / 10)));
  return `${Number((bytes / 1024 ** power).toPrecision(3))} ${"KMG"[power - 1]}iB`;
}

// Offers only what the server can do.
function showFeatures() {
  const [chats, sees, speaks] = ["chat", "images", "speech"].map((name) => features.has(name));
  const hears = features.has("hearing") || features.has("transcription");
  byId("files").accept = [sees && "image/*", hears && "audio/*,video/*"].filter(Boolean).join();
  byId("attach").hidden = !sees && !hears;
  // Browsers lend the microphone only to pages from localhost or over HTTPS.
  byId("record").hidden = !hears || !navigator.mediaDevices;
  for (const id of ["fill", "about-cache"]) byId(id).hidden = !chats;
  for (const id of ["message", "send", "hint"]) byId(id).hidden = !chats && !speaks;
  if (!chats) byId("invitation").textContent = hears ? "Record or attach some speech" : "Type something to hear";
}

// Shows the server's models and its cache's fill.
async function refresh() {
  try {
    const [models, {used, capacity}] = await Promise.all([listModels(key()), readCacheFill(key())]);
    const chosen = byId("model").value;
    byId("model").replaceChildren(...models.map(({id}) => new Option(id, id, false, id === chosen)));
    features = new Set(models[0].features);
    showFeatures();
    byId("fill-text").textContent = `Cache ${formatBytes(used)} of ${formatBytes(capacity)}`;
    byId("fill-bar").style.width = used > 0 ? `max(3px, ${(100 * used) / capacity}%)` : "0";
    byId("notice").textContent = "";
  } catch (error) {
    const needsKey = error.status === 401;
    const advice = key() ? "The server does not know this API key." : "This server needs an API key.";
    byId("notice").textContent = needsKey ? advice : error.message;
    if (!needsKey) return;
    showSettings(true);
    byId("key").focus();
  }
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) running.abort();
  else send();
});
byId("message").addEventListener("input", fitMessage);
byId("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || event.isComposing) return;
  running?.abort();
  sounding?.controller.abort();
});
byId("attach").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", () => {
  attach(byId("files").files);
  byId("files").value = "";
});
byId("record").addEventListener("click", async () => {
  const file = await sound(byId("record"), "Recording. Press Record again when you are done.", record);
  if (file) await attach([file]);
});
document.addEventListener("paste", (event) => {
  // Office programs put a picture of the copied text beside it.
  const {files, types} = event.clipboardData;
  if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach(files);
});
for (const type of ["dragover", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    if (type === "drop") attach(event.dataTransfer.files);
  });
}
byId("clear").addEventListener("click", () => {
  running?.abort();
  sounding?.controller.abort();
  turns = [];
  tray.take();
  byId("turns").replaceChildren();
  byId("message").focus();
});
byId("show-settings").addEventListener("click", () => showSettings(byId("settings").hidden));
byId("key").addEventListener("change", refresh);
refresh();
