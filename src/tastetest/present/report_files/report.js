"use strict";
const PAGE = 30;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
let searchable, matches = [], shown = 0;

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

function addCase([label, group, inputs, runs, flags]) {
  const card = add(byId("cases"), "article", "", "card case");
  card.tabIndex = -1;
  const title = add(card, "h3", label);
  add(title, "small", group);
  for (const flag of flags) add(title, "span", flag, "badge " + flag);
  inputs.forEach((text, place) => {
    const line = add(card, "p", "", "text");
    add(line, "small", data.inputs[place] + ": ");
    line.append(text);
  });
  const answers = add(card, "div", "", "answers");
  runs.forEach((trials, place) => {
    const column = add(answers, "div");
    add(column, "h4", data.runs[place]);
    if (!trials.length) add(column, "p", "This case is missing from the run.", "error");
    for (const [answer, error, ...scores] of trials) {
      if (answer) add(column, "p", answer, "text");
      if (error) add(column, "p", error, "error");
      data.metrics.forEach((metric, index) => {
        const line = add(column, "p");
        const score = scores[2 * index].replace(/^\d+\.\d{4,}$/, (long) => +Number(long).toPrecision(4));
        add(line, "strong", `${metric}: ${score || "unscored"} `);
        add(line, "small", scores[2 * index + 1]);
      });
    }
  });
  return card;
}

function showMore() {
  const cards = matches.slice(shown, shown + PAGE).map(addCase);
  shown += cards.length;
  byId("more").hidden = shown === matches.length;
  const count = (number) => number.toLocaleString("en");
  byId("count").textContent = `${count(matches.length)} of ${count(data.cases.length)} cases match; ${count(shown)} shown.`;
  return cards[0];
}

function filter() {
  const text = byId("search").value.trim().toLowerCase(), flag = byId("flag").value, group = byId("group").value;
  if (text) searchable ??= data.cases.map((each) => each.slice(0, 4).flat(3).join("\n").toLowerCase());
  matches = data.cases.filter((each, place) =>
    (!flag || each[4].includes(flag)) && (!group || each[1] === group) && (!text || searchable[place].includes(text)));
  shown = 0;
  byId("cases").replaceChildren();
  showMore();
}

for (const id of ["search", "flag", "group"]) byId(id).addEventListener("input", filter);
byId("more").addEventListener("click", () => showMore().focus());
filter();
