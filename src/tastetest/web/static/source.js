// Where the data comes from: the server, or the blocks of JSON in an offline file.

const block = (name) => [...document.querySelectorAll("script[data-name]")].find((each) => each.dataset.name === name);

export const settings = JSON.parse(block("settings").textContent);

const parsed = new Map();
const wholeFile = new Promise((resolve) =>
  document.readyState === "loading" ? document.addEventListener("DOMContentLoaded", resolve) : resolve());

async function fromFile(action, { runs }) {
  const name = runs ? action + JSON.stringify(runs) : action;
  // A block is complete once the next has begun, so the first screen need not wait for a large file's end.
  if (!block(name)?.nextElementSibling) await wholeFile;
  if (!block(name)) throw new Error("This file does not hold that. Open the runs with `tastetest view`.");
  if (!parsed.has(name)) parsed.set(name, JSON.parse(block(name).textContent));
  if (parsed.get(name).error) throw new Error(parsed.get(name).error);
  return parsed.get(name);
}

async function fromServer(action, question) {
  const options = { method: "POST", body: JSON.stringify(question), keepalive: action === "label" };
  const response = await fetch(action, options).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error("The server has stopped. Start `tastetest view` again, and open the address that it prints.");
  }
  if (response.ok) return response.json();
  throw new Error(response.status === 400 ? (await response.json()).error : "tastetest itself failed. Its terminal says why.");
}

export const ask = (action, question = {}) => (settings.served ? fromServer : fromFile)(action, question);

export const canOpen = (runs) =>
  settings.served || settings.selections.some((each) => JSON.stringify(each) === JSON.stringify(runs));
