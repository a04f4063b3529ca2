import {Answer} from "./answer.js";
import {listModels, readCacheFill, streamChat} from "./api.js";
import {element} from "./markdown.js";

const byId = (id) => document.getElementById(id);
const key = () => byId("key").value.trim();

let turns = [];       // each with its question and its answer
let running = null;   // aborts the answer under way

function messages() {
  const system = byId("system").value.trim();
  const history = turns.flatMap(({question, answer}) => {
    // A question that got no answer is left out, since some templates insist that the roles alternate.
    if (answer && !answer.text && !answer.thoughts) return [];
    const reply = answer && {role: "assistant", content: answer.text, reasoning_content: answer.thoughts || null};
    return [{role: "user", content: question}, ...(reply ? [reply] : [])];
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
  const answer = (turn.answer = new Answer(answerLastTurn));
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

function send() {
  const question = byId("message").value.trim();
  if (!question || running) return;
  byId("message").value = "";
  fitMessage();
  turns.push({question});
  byId("turns").append(Object.assign(element("article", question), {className: "user", dir: "auto", ariaLabel: "You"}));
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

// Shows the server's models and its cache's fill.
async function refresh() {
  try {
    const [models, {used, capacity}] = await Promise.all([listModels(key()), readCacheFill(key())]);
    const chosen = byId("model").value;
    byId("model").replaceChildren(...models.map((id) => new Option(id, id, false, id === chosen)));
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
  if (event.key === "Escape" && !event.isComposing) running?.abort();
});
byId("clear").addEventListener("click", () => {
  running?.abort();
  turns = [];
  byId("turns").replaceChildren();
  byId("message").focus();
});
byId("show-settings").addEventListener("click", () => showSettings(byId("settings").hidden));
byId("key").addEventListener("change", refresh);
refresh();
