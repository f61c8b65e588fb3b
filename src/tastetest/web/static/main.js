// The start: show the screen that the address names.

import { caseScreen } from "case";
import { casesScreen } from "cases";
import { button, h, replace } from "dom";
import { bindKeys, showKeys } from "keys";
import { queueScreen } from "queue";
import { address, currentRoute, remember } from "route";
import { runsScreen } from "runs";
import { select } from "selection";
import { settings } from "source";
import { verdictScreen } from "verdict";

// Each gives { title, build }, and may give `shown` and `forPrint`. Only `build` may touch the page.
const SCREENS = new Map([["runs", runsScreen], ["verdict", verdictScreen], ["cases", casesScreen], ["case", caseScreen]]);
if (settings.served) SCREENS.set("queue", queueScreen);

const main = document.getElementById("screen");
let turn = 0, screen = null, selection = null;

function drawTabs(name, open) {
  const tab = (target, text) => h("a", {
    href: address(target, target === "runs" && open.length < 2 ? [] : open), "aria-current": target === (name === "case" ? "cases" : name) && "page",
  }, text);
  replace(document.getElementById("top"),
    h("span", { class: "brand" }, "tastetest"),
    h("nav", { "aria-label": "Screens" },
      tab("runs", "Runs"), open.length > 0 && [tab("verdict", "Verdict"), tab("cases", "Cases"), settings.served && tab("queue", "Blind queue")]),
    button("Keys", "?", showKeys));
}

const isValid = (route) => SCREENS.has(route.screen) && (route.screen === "runs" || route.runs.length > 0);

function validRoute() {
  const route = currentRoute();
  if (isValid(route)) return route;
  remember(address(settings.start.length ? "verdict" : "runs", settings.start));
  return currentRoute();
}

async function show() {
  const own = ++turn, isStart = !isValid(currentRoute()), route = validRoute();
  document.activeElement.blur(); // which saves a note that is being written
  drawTabs(route.screen, route.runs.length ? route.runs : settings.start);
  bindKeys([]);
  if (selection) selection.labels.onChange = () => {};
  const waiting = setTimeout(() => own === turn && replace(main, h("p", { class: "quiet", role: "status" }, "Reading the runs…")), 150);
  let next, opened = null;
  try {
    opened = route.screen === "runs" ? null : await select(route.runs);
    if (isStart && own === turn && opened?.verdict.metrics.length === 0) { // with no scores there is no verdict yet
      clearTimeout(waiting);
      remember(address("cases", route.runs));
      return show();
    }
    next = await SCREENS.get(route.screen)(route, opened);
  } catch (error) {
    next = { title: "Problem", build: () => h("section", { class: "card conclusion error" }, h("h1", {}, "This cannot be shown"), h("p", {}, error.message)) };
  }
  clearTimeout(waiting);
  if (own !== turn) return;
  [screen, selection] = [next, opened];
  document.title = `${screen.title} · tastetest`;
  main.className = `${route.screen}-screen`;
  replace(main, screen.build());
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  screen.shown?.();
}

let unfolded = [];

addEventListener("beforeprint", () => {
  screen?.forPrint?.(true);
  unfolded = [];
  for (let details; (details = main.querySelector("details:not([open])"));) {
    details.unfold();
    details.open = true;
    unfolded.push(details);
  }
});
addEventListener("afterprint", () => {
  screen?.forPrint?.(false);
  for (const details of unfolded) details.open = false;
});
addEventListener("focus", () => settings.served && selection?.labels.refresh().catch(() => {}));
addEventListener("pagehide", () => document.activeElement.blur());
addEventListener("ticked", (event) => drawTabs("runs", event.detail));
addEventListener("hashchange", show);
history.scrollRestoration = "manual"; // a screen is drawn too late for the browser to find its place
show();
