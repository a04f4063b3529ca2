import {renderMarkdown} from "./markdown.js";

const count = (number) => number.toLocaleString("en");

// One answer on the page, with what the cache did for its prompt.
export class Answer {
  text = "";
  thoughts = "";
  #cutOff = false;

  constructor(onRetry, onListen) {
    this.node = document.getElementById("answer").content.firstElementChild.cloneNode(true);
    this.node.ariaBusy = "true";
    this.#part(".retry").addEventListener("click", onRetry);
    this.#part(".listen").hidden = !onListen;
    this.#part(".listen").addEventListener("click", (event) => onListen(this.text, event.target));
  }

  take(chunk) {
    const [choice] = chunk.choices;
    this.text += choice?.delta?.content ?? "";
    this.thoughts += choice?.delta?.reasoning_content ?? "";
    this.#cutOff ||= choice?.finish_reason === "length";
    if (chunk.usage) this.#report(chunk);
  }

  draw() {
    this.#part(".thoughts").hidden = !this.thoughts.trim();
    this.#part(".thoughts div").textContent = this.thoughts.trim();
    this.#part(".text").replaceChildren(...renderMarkdown(this.text));
  }

  end(error) {
    this.node.ariaBusy = "false";
    if (error?.name === "AbortError") this.#part(".speed").textContent = "Stopped";
    else if (error) this.#part(".error").textContent = error.message;
  }

  #report({usage, cache, timing}) {
    const disk = cache.source === "disk" ? " from disk" : "";
    this.#part(".bar").hidden = false;
    this.#part(".bar > span").style.width = `${(100 * cache.reused_tokens) / usage.prompt_tokens}%`;
    this.#part(".reuse").textContent =
      `${count(cache.reused_tokens)} reused${disk}, ${count(cache.computed_tokens)} computed`;
    this.#part(".reason").textContent = `Why not more: ${cache.reason}`;

    const tokens = usage.completion_tokens;
    const rate = tokens > 1 && timing.generation_ms > 0 ? (1000 * (tokens - 1)) / timing.generation_ms : 0;
    this.#part(".speed").textContent = [
      `${count(tokens)} ${tokens === 1 ? "token" : "tokens"}${rate ? ` at ${count(Number(rate.toPrecision(3)))}/s` : ""}`,
      `first in ${count(Math.ceil(timing.time_to_first_token_ms))} ms`,
      ...(this.#cutOff ? ["cut off at the limit"] : []),
    ].join(", ");
  }

  #part(selector) {
    return this.node.querySelector(selector);
  }
}
