// A trial's calls, step by step, and the files that were sent.

import { badge, count, folded, h, plural } from "dom";
import { dollars, joined, oddEnding, seconds } from "format";
import { cell, plain, rendered } from "text";

const IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** `text` gives the text that a value stands for, since long ones are shared. */
export function fileView({ name, type, data }, text) {
  if (!type) return h("p", { class: "quiet" }, `A file that is not stored: ${name}`);
  const source = `data:${type};base64,${text(data)}`;
  return IMAGES.includes(type) ? h("img", { src: source, alt: name }) : h("p", {}, h("a", { href: source, download: "document.pdf" }, `Download ${name}`));
}

function turnView(turn, text) {
  const words = text(turn.text), title = turn.role === "tool" ? `result of ${turn.tool || "a tool"}` : turn.role;
  if (turn.role === "system") return folded("system prompt", () => plain(words));
  return h("div", { class: "turn" },
    h("p", { class: "caption" }, title),
    turn.files.map((file) => fileView(file, text)),
    text(turn.reasoning) && folded("reasoning", () => plain(text(turn.reasoning))),
    words && (turn.role === "assistant" ? rendered(words, turn.markdown) : cell(words)),
    turn.toolCalls.map((call) => h("div", { class: "tool-call" },
      "calls ", h("code", {}, call.name), cell(text(call.arguments)), text(call.result) && cell(text(call.result)))));
}

function stepView(step, place, text, isBlind) {
  const [read, written] = step.tokens ?? [];
  const figures = joined(step.model, seconds(step.latency), read != null && `${count(read)} in, ${count(written ?? 0)} out`, dollars(step.cost));
  return h("li", {},
    h("p", { class: "step-title" },
      h("strong", {}, step.metric ? `Judge of ${step.metric}` : `Step ${place + 1}`), !isBlind && h("small", {}, figures),
      oddEnding(step.ending) && badge(oddEnding(step.ending), "warning")),
    step.turns.filter((turn) => !(isBlind && (turn.role === "system" || (place === 0 && turn.role === "user")))).map((turn) => turnView(turn, text)),
    step.reply && turnView(step.reply, text),
    step.error && plain(step.error, "problem"));
}

/** Blind, it leaves out what would name the variant or the score: the judge, the model, the prompt and the cost. */
export function stepsView(steps, text, { isBlind = false } = {}) {
  const own = steps.filter((step) => !step.metric), judges = isBlind ? [] : steps.filter((step) => step.metric);
  const list = (some) => () => h("ol", { class: "steps" }, some.map((step, place) => stepView(step, place, text, isBlind)));
  const transcript = own.length > (isBlind ? 1 : 0) && folded(`Transcript, ${plural(own.length, "step")}`, list(own));
  if (own.length > 1) transcript.open = true;
  return [transcript, judges.length > 0 && folded(plural(judges.length, "call") + " to the judge", list(judges))];
}
